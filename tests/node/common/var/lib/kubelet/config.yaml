apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/kubernetes/manifests
# Nothing outside the lab's network can reach this kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# A container node's cgroup controllers are read-only.
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
failSwapOn: false
imageGCHighThresholdPercent: 100
resolvConf: ""
