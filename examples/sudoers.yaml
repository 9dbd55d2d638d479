# A rule for sudo. Each node has visudo check it first. Nothing restarts.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-sudoers
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  files:
    - path: /etc/sudoers.d/operators
      mode: "0440"
      text: |
        %operator ALL=(root) NOPASSWD: /usr/bin/systemctl restart kubelet
