# The objects of `refit manifests`, as a base. docs/gitops.md has an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/name: refit}
resources:
  - namespace.yaml
  - crds/clusteroperators.yaml
  - crds/containerruntimeconfigs.yaml
  - crds/controllerconfigs.yaml
  - crds/kubeletconfigs.yaml
  - crds/machineconfignodes.yaml
  - crds/machineconfigpoolhistories.yaml
  - crds/machineconfigpools.yaml
  - crds/machineconfigs.yaml
  - crds/machineconfigurations.yaml
  - crds/sourcerevisions.yaml
  - admission.yaml
  - probe-admission.yaml
  - rbac.yaml
  - probe-rbac.yaml
  - setup.yaml
  - agent.yaml
  - daemon.yaml
patches:
  # A Job's image cannot be changed, so the Job must be gone before an upgrade.
  - target: {kind: Job, name: refit-setup}
    patch: '[{"op": "add", "path": "/spec/ttlSecondsAfterFinished", "value": 0}]'
