# A kubelet may not create pods, so the guard creates a Job. probe-admission.yaml says which.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit-probe, namespace: refit-probe}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit-probe, namespace: refit-probe}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-probe}
subjects:
  - {kind: Group, name: "system:nodes", apiGroup: rbac.authorization.k8s.io}
---
# The agent tries to reach a node through its probe pod, and writes the result on that pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit-witness, namespace: refit-probe}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit-witness, namespace: refit-probe}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-witness}
subjects:
  - {kind: ServiceAccount, name: refit-agent, namespace: refit-system}
