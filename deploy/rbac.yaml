# Who may do what. docs/security.md says why.
apiVersion: v1
kind: ServiceAccount
metadata: {name: refit-agent, namespace: refit-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: refit-daemon, namespace: refit-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-agent}
rules:
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigs]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  # A pool's target, and the ControllerConfig's finalizer.
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigpools, controllerconfigs]
    verbs: [get, list, watch, patch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [kubeletconfigs, containerruntimeconfigs]
    verbs: [get, list, watch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources:
      - machineconfigs/status
      - machineconfigpools/status
      - controllerconfigs/status
      - kubeletconfigs/status
      - containerruntimeconfigs/status
    verbs: [update, patch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfignodes]
    verbs: [get, create, update]
  # What `refit history` and `refit undo` work from.
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigpoolhistories]
    verbs: [get, create, update]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [sourcerevisions]
    verbs: [get, list, create, delete]
  - apiGroups: [operator.openshift.io]
    resources: [machineconfigurations]
    verbs: [get, list, watch]
  # RBAC cannot limit `create` to a name.
  - apiGroups: [config.openshift.io]
    resources: [clusteroperators]
    verbs: [create]
  - apiGroups: [config.openshift.io]
    resources: [clusteroperators, clusteroperators/status]
    resourceNames: [machine-config]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Drains. `delete` is for `onTimeout: Force`.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # Gates.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-agent}
subjects:
  - {kind: ServiceAccount, name: refit-agent, namespace: refit-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit-agent, namespace: refit-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [refit-agent]
    verbs: [get, list, watch, update]
  # The Secrets that configs name, and their copies.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, delete, deletecollection]
  # Each pool's right to its copies. With no `escalate` or `bind`, the agent can grant only what it has.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [list, watch, create, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit-agent, namespace: refit-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-agent}
subjects:
  - {kind: ServiceAccount, name: refit-agent, namespace: refit-system}
---
# Events about cluster-scoped objects live in `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit-events, namespace: default}
rules:
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit-events, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-events}
subjects:
  - {kind: ServiceAccount, name: refit-agent, namespace: refit-system}
  - {kind: ServiceAccount, name: refit-daemon, namespace: refit-system}
---
# What a daemon reads, by name only. As a host service it has the kubelet's identity.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-config-reader}
rules:
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigs, machineconfigpools]
    verbs: [get]
  - apiGroups: [operator.openshift.io]
    resources: [machineconfigurations]
    resourceNames: [cluster]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-config-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-config-reader}
subjects:
  - {kind: ServiceAccount, name: refit-daemon, namespace: refit-system}
  - {kind: Group, name: "system:nodes", apiGroup: rbac.authorization.k8s.io}
---
# admission.yaml narrows `patch` to the pod's own Node and the daemon's annotations.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-daemon}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-daemon}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-daemon}
subjects:
  - {kind: ServiceAccount, name: refit-daemon, namespace: refit-system}
