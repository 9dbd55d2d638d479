# A daily job. The timer starts at once, and only the timer runs the job.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-timer
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  units:
    - name: trim-journal.service
      text: |
        [Unit]
        Description=Remove old journal files

        [Service]
        Type=oneshot
        ExecStart=journalctl --vacuum-time=14d
    - name: trim-journal.timer
      enabled: true
      text: |
        [Timer]
        OnCalendar=daily
        RandomizedDelaySec=1h

        [Install]
        WantedBy=timers.target
