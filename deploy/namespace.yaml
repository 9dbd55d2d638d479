apiVersion: v1
kind: Namespace
metadata:
  name: refit-system
  labels:
    # The daemon's pod is privileged.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
---
# Where nodes start their probe pods during a trial.
apiVersion: v1
kind: Namespace
metadata:
  name: refit-probe
  labels:
    pod-security.kubernetes.io/enforce: restricted
