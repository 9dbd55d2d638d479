# A pool for GPU nodes, with everything of worker's and its own on top. A node
# joins with `kubectl label node NAME node-role.kubernetes.io/gpu=`, and is then
# drained and rebooted.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: gpu
  labels:
    pools.operator.machineconfiguration.openshift.io/gpu: ""
spec:
  machineConfigSelector:
    matchExpressions:
      - key: machineconfiguration.openshift.io/role
        operator: In
        values: [worker, gpu]
  nodeSelector:
    matchLabels:
      node-role.kubernetes.io/gpu: ""
  maxUnavailable: 1
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 60-gpu-kernel
  labels:
    machineconfiguration.openshift.io/role: gpu
spec:
  kernelArguments:
    - modprobe.blacklist=nouveau
    - iommu=pt
---
apiVersion: machineconfiguration.openshift.io/v1
kind: KubeletConfig
metadata:
  name: gpu-topology
spec:
  machineConfigPoolSelector:
    matchLabels:
      pools.operator.machineconfiguration.openshift.io/gpu: ""
  kubeletConfig:
    topologyManagerPolicy: best-effort
