# A service with its script and its settings. It starts on the running node. A
# change to any of the three restarts it, and deleting this config stops it.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-service
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  files:
    - path: /usr/local/bin/disk-alarm
      mode: "0755"
      text: |
        #!/bin/sh
        . /etc/disk-alarm.conf
        while true; do
            used=$(df --output=pcent /var | tr -dc 0-9)
            [ "$used" -lt "$LIMIT" ] || echo "/var is $used% full"
            sleep 60
        done
    - path: /etc/disk-alarm.conf
      text: |
        LIMIT=80
      onChange:
        restart: [disk-alarm.service]
  units:
    - name: disk-alarm.service
      enabled: true
      text: |
        [Unit]
        Description=Log when /var fills up

        [Service]
        ExecStart=/usr/local/bin/disk-alarm

        [Install]
        WantedBy=multi-user.target
