# An account that logs in with a key and may read the logs. Deleting this config removes it.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-account
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    passwd:
      users:
        - name: oncall
          shouldExist: true
          shell: /bin/bash
          groups: [adm]
          sshAuthorizedKeys:
            - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKv8Cedoz/abYdY5/UPqkUS2Wqs2iuxrIGTHFmU8Cj3M oncall@example.com
