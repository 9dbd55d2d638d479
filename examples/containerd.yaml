# containerd's metrics, as a block at the end of each node's own config. It restarts
# containerd under the running pods. If that config has a [metrics] table already,
# containerd fails, and the node undoes the change: give the whole file then.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-containerd
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  files:
    - path: /etc/containerd/config.toml
      block: metrics
      text: |
        [metrics]
        address = "127.0.0.1:1338"
