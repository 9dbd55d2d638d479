# A value from each node's label. Without the default, a node that lacks the label would get nothing.
#
#   kubectl label node node-1 example.com/rack=r7
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-rack
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  files:
    - path: /etc/motd.d/rack
      template: |
        {{ node.name }} ({{ node.address }}) is in rack {{ node.labels["example.com/rack"] | default("unknown") }}.
