# Upgrades the workers' kubelet. Upgrade the control plane first: see docs/upgrades.md.
# Once all workers have it, deleting this config leaves them on this version.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-kubelet
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  files:
    - path: /usr/bin/kubelet
      mode: "0755"
      download:
        - arch: amd64
          url: https://dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet
          # Put in what the same URL gives with .sha256 at its end.
          sha256: "0000000000000000000000000000000000000000000000000000000000000000"
