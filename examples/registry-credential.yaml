# The credential with which the kubelet pulls from a private registry. Create the Secret first:
#
#   kubectl -n refit-system create secret docker-registry registry \
#     --docker-server=registry.example.com --docker-username=nodes --docker-password="$TOKEN"
#
# A new password in the Secret rolls out by itself. The kubelet rereads the file within five minutes.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-registry-credential
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  files:
    - path: /var/lib/kubelet/config.json
      secret: {name: registry, key: .dockerconfigjson}
