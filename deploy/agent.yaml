apiVersion: apps/v1
kind: Deployment
metadata: {name: refit-agent, namespace: refit-system}
spec:
  # One holds the Lease; the other takes over while the first one's node reboots.
  # Each needs a node of its own, for its port. On a cluster of one node, set this to 1.
  replicas: 2
  # Replacing one at a time keeps the two apart; a surge would put two on one node.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: refit, app.kubernetes.io/component: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: refit, app.kubernetes.io/component: agent}
    spec:
      serviceAccountName: refit-agent
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      # It must be able to send the fix for a config that broke the pod network.
      hostNetwork: true
      # Only Prometheus gates look up names. The API server is reached by its address.
      dnsPolicy: ClusterFirstWithHostNet
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        # Only the agent lifts these two, so it must be able to start under them.
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
        - {key: refit/unconfigured, operator: Exists, effect: NoSchedule}
        # A config can put every node under one of these.
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/memory-pressure, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/pid-pressure, operator: Exists, effect: NoSchedule}
      # Preferences only: a cluster may have one node, or none in its control plane. Where it
      # has some, `refit install`, the chart and the component `control-plane` require them.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: refit, app.kubernetes.io/component: agent}
      containers:
        - name: agent
          image: localhost/refit:dev
          imagePullPolicy: IfNotPresent
          command: [/usr/bin/refit-agent, --listen, "[::]:8798"]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
          # The daemon has 8797 on the same host.
          ports:
            - {name: metrics, containerPort: 8798}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
