apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/kubernetes/manifests
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
authorization: {mode: Webhook}
clusterDNS: [198.51.100.10]
clusterDomain: cluster.local
# A container node's cgroup controllers are read-only.
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
failSwapOn: false
imageGCHighThresholdPercent: 100
