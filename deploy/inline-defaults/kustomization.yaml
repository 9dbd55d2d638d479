# For Argo CD and Flux, which apply CRDs first: the ControllerConfig and the
# default pools, in place of the Job that creates them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [defaults.yaml]
patches:
  - target: {name: refit-setup}
    patch: '{"$patch": "delete", "apiVersion": "v1", "kind": "Any", "metadata": {"name": "any"}}'
