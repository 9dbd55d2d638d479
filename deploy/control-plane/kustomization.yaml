# Keeps the agent on the control plane. Use it only where control-plane nodes can run pods.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: agent.yaml
