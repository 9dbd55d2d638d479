apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: refit
  namespace: refit-system
  labels: {app.kubernetes.io/name: refit}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: refit}
  podMetricsEndpoints:
    # The agent's metrics name the node that they are about, so only a daemon's get that label.
    - port: metrics
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component, __meta_kubernetes_pod_node_name]
          regex: daemon;(.+)
          targetLabel: node
