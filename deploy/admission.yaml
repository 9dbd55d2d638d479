# Keeps each side of the node protocol to its own annotations. A test holds the
# two lists of keys to those in proto/src/node/keys.rs.
#
# One policy serves both identities, because the API server converts the Node
# once for each policy, on every kubelet's status report.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refit-nodes}
spec:
  failurePolicy: Fail
  # The defaults are spelt out, or a server-side apply would see a conflict in this atomic field.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        # A write to the status can carry annotations too.
        resources: [nodes, nodes/status]
        scope: "*"
  matchConditions:
    - name: daemon-or-kubelet
      expression: >-
        request.userInfo.username == 'system:serviceaccount:refit-system:refit-daemon'
        || request.userInfo.username.startsWith('system:node:')
  variables:
    - name: isPod
      expression: "!request.userInfo.username.startsWith('system:node:')"
    - name: agentKeys
      expression: >-
        ['machineconfiguration.openshift.io/desiredConfig',
        'refit/desired-template-hash', 'refit/template-values',
        'machineconfiguration.openshift.io/lastAppliedDrain',
        'refit/pool', 'refit/attempt', 'refit/cordoned', 'refit/protected',
        'refit/protected-from-karpenter', 'refit/rebooted',
        'refit/cure', 'refit/first', 'refit/go-back',
        'refit/excluded-from-load-balancers', 'refit/excluded-from-remediation',
        'refit/paused', 'refit/repair', 'refit/check']
    - name: daemonKeys
      expression: >-
        ['machineconfiguration.openshift.io/currentConfig', 'refit/current-template-hash',
        'machineconfiguration.openshift.io/state',
        'machineconfiguration.openshift.io/reason',
        'machineconfiguration.openshift.io/desiredDrain',
        'refit/ended', 'refit/phase', 'refit/phase-detail', 'refit/drift', 'refit/reboot-required',
        'refit/unhealthy', 'refit/notes', 'refit/features', 'refit/repaired', 'refit/checked']
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: changed
      expression: >-
        variables.after.filter(k, !(k in variables.before) || variables.before[k] != variables.after[k])
        + variables.before.filter(k, !(k in variables.after))
  validations:
    - expression: >-
        !variables.isPod || object.metadata.name in
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      reason: Forbidden
      message: a Refit daemon may change only the Node that its pod runs on
    - expression: >-
        !variables.isPod || (oldObject != null
        && variables.changed.all(k, k in variables.daemonKeys)
        && object.?spec == oldObject.?spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences)
      reason: Forbidden
      message: a Refit daemon may change only the daemon's annotations
    - expression: "!variables.changed.exists(k, k in variables.agentKeys)"
      reason: Forbidden
      message: a node may not change the annotations of Refit's agent
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refit-nodes}
spec:
  policyName: refit-nodes
  validationActions: [Deny]
