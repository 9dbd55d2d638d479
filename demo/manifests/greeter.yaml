apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-greeter
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  config:
    ignition: {version: 3.4.0}
    storage:
      files:
        - {path: /etc/greeting, mode: 0644, contents: {source: "data:,hello"}}
    systemd:
      units:
        - name: greeter.service
          enabled: true
          contents: |
            [Service]
            Type=oneshot
            RemainAfterExit=yes
            ExecStart=cp /etc/greeting /run/greeting
            [Install]
            WantedBy=multi-user.target
