# `refit install` needs none of these. kubectl looks up every kind before it
# applies anything, so one `kubectl apply` cannot hold both a CRD and objects of
# its kind. This Job creates those objects where they are missing.
apiVersion: v1
kind: ServiceAccount
metadata: {name: refit-setup, namespace: refit-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-setup}
rules:
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [controllerconfigs, machineconfigpools]
    verbs: [create]
  - apiGroups: [config.openshift.io]
    resources: [clusteroperators]
    verbs: [create]
  - apiGroups: [config.openshift.io]
    resources: [clusteroperators/status]
    resourceNames: [machine-config]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-setup}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-setup}
subjects:
  - {kind: ServiceAccount, name: refit-setup, namespace: refit-system}
---
apiVersion: batch/v1
kind: Job
metadata: {name: refit-setup, namespace: refit-system}
spec:
  template:
    metadata:
      labels: {app.kubernetes.io/name: refit, app.kubernetes.io/component: setup}
    spec:
      serviceAccountName: refit-setup
      restartPolicy: OnFailure
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: refit/unconfigured, operator: Exists, effect: NoSchedule}
      containers:
        - name: setup
          image: localhost/refit:dev
          imagePullPolicy: IfNotPresent
          command: [/usr/bin/refit, install, --defaults-only]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
