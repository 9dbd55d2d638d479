# 128 MiB of huge pages, which even a small guest can spare. Each node is drained,
# and boots once on trial with these arguments before they become its default.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-huge-pages
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  kernelArguments:
    - hugepagesz=2M
    - hugepages=64
