# Some lines in /etc/hosts. The rest of the file stays the node's own.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-hosts
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  files:
    - path: /etc/hosts
      block: registry
      text: |
        192.0.2.10 registry.example.com
