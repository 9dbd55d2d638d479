# A mirror for Docker Hub. containerd reads this file at each pull, so nothing
# restarts. Its own config must set config_path = "/etc/containerd/certs.d".
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-registry-mirror
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  files:
    - path: /etc/containerd/certs.d/docker.io/hosts.toml
      text: |
        server = "https://registry-1.docker.io"

        [host."https://mirror.example.com"]
        capabilities = ["pull", "resolve"]
