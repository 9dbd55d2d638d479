# Limits what probe-rbac.yaml grants: a node may start its own probe pod, and nothing else.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refit-probe}
spec:
  failurePolicy: Fail
  # The defaults are spelt out, or a server-side apply would see a conflict in this atomic field.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: refit-probe}
    objectSelector: {}
    resourceRules:
      - apiGroups: [batch]
        apiVersions: [v1]
        operations: [CREATE, DELETE]
        resources: [jobs]
        scope: "*"
  matchConditions:
    - name: kubelet
      expression: "'system:nodes' in request.userInfo.groups"
  variables:
    - name: job
      expression: "request.operation == 'DELETE' ? oldObject : object"
    - name: pod
      expression: variables.job.spec.template.spec
  validations:
    - expression: "'system:node:' + variables.pod.?nodeName.orValue('') == request.userInfo.username"
      reason: Forbidden
      message: a node may create and delete only probes that run on itself
    - expression: >-
        request.operation == 'DELETE' || (
        variables.job.spec.parallelism == 1 && variables.job.spec.?completions.orValue(0) == 1
        && variables.job.spec.?backoffLimit.orValue(1) == 0
        && !variables.job.spec.?manualSelector.orValue(false)
        && !variables.job.spec.template.?metadata.?annotations.hasValue()
        && variables.job.spec.template.?metadata.?labels.orValue({}).all(key, key in [
        'controller-uid', 'job-name',
        'batch.kubernetes.io/controller-uid', 'batch.kubernetes.io/job-name'])
        && !has(variables.pod.initContainers) && !has(variables.pod.volumes)
        && !has(variables.pod.imagePullSecrets) && !has(variables.pod.resourceClaims)
        && !has(variables.pod.serviceAccountName) && !has(variables.pod.priorityClassName)
        && !has(variables.pod.affinity) && !has(variables.pod.runtimeClassName)
        && !has(variables.job.metadata.finalizers)
        && !variables.job.spec.template.?metadata.?finalizers.hasValue()
        && !variables.pod.?automountServiceAccountToken.orValue(true)
        && variables.pod.containers.size() == 1
        && variables.pod.containers.all(c, c.imagePullPolicy == 'Never'
        && !has(c.command) && !has(c.args) && !has(c.env) && !has(c.envFrom)
        && !has(c.lifecycle) && !has(c.startupProbe) && !has(c.readinessProbe)
        && !has(c.livenessProbe)))
      reason: Forbidden
      message: a probe is one container with no command, volume, credentials or image to pull
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refit-probe}
spec:
  policyName: refit-probe
  validationActions: [Deny]
