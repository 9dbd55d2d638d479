# SSH keys for an account that the nodes already have. Nothing restarts.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-worker-ssh-keys
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    passwd:
      users:
        - name: ubuntu
          sshAuthorizedKeys:
            # Put your own here. The private half of this one was thrown away.
            - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKv8Cedoz/abYdY5/UPqkUS2Wqs2iuxrIGTHFmU8Cj3M admin@example.com
