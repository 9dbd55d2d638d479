# Kernel parameters. They are applied at once, and one that is removed gets its
# old value back.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-sysctls
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  files:
    - path: /etc/sysctl.d/50-workloads.conf
      text: |
        fs.inotify.max_user_instances = 1024
        fs.inotify.max_user_watches = 524288
        vm.max_map_count = 262144
