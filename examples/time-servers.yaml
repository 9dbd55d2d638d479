# The nodes' time servers, for chrony on Debian and Ubuntu. On Fedora and RHEL,
# write the whole of /etc/chrony.conf. It restarts chrony, with no drain.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-time-servers
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  files:
    - path: /etc/chrony/conf.d/50-time-servers.conf
      text: |
        server ntp1.example.com iburst prefer
        server ntp2.example.com iburst prefer
