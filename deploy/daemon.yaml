apiVersion: apps/v1
kind: DaemonSet
metadata: {name: refit-daemon, namespace: refit-system}
spec:
  # The pod has no probe, since it may be standing by for a host service. This
  # keeps an image that crashes from replacing every daemon.
  minReadySeconds: 3
  # Replacing a pod interrupts nothing: updates are run by the guard, on the host.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  selector:
    matchLabels: {app.kubernetes.io/name: refit, app.kubernetes.io/component: daemon}
  template:
    metadata:
      labels: {app.kubernetes.io/name: refit, app.kubernetes.io/component: daemon}
    spec:
      serviceAccountName: refit-daemon
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {operator: Exists}
      hostNetwork: true
      hostPID: true
      containers:
        - name: daemon
          image: localhost/refit:dev
          imagePullPolicy: IfNotPresent
          command:
            - /usr/bin/refitd
            - run
            - --host-root=/host
            - --node-name=$(NODE_NAME)
            - --listen=[::]:8797
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
          ports:
            - {name: metrics, containerPort: 8797}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
