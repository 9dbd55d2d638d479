image:
  repository: localhost/refit
  tag: dev
  # In place of the tag, such as sha256:….
  digest: ""
  pullPolicy: IfNotPresent
# Secrets in refit-system, each as {name: NAME}.
imagePullSecrets: []

agent:
  # Each needs a node of its own. On a cluster of one node, set this to 1.
  replicas: 2
  # The agent is root on every node, so it belongs on the control plane. `auto` keeps it there
  # if such a node can run it, with at most one replica for each. Argo CD and `helm template`
  # cannot see the nodes: there `auto` means false, so set true and `replicas` yourself.
  controlPlaneOnly: auto
  # Flags of refit-agent.
  args: []
  # Laid over the built-in requests.
  resources: {}
  # Added to the built-in ones, which the agent needs to send a fix to a broken cluster.
  tolerations: []

daemon:
  # Laid over the built-in requests.
  resources: {}
  # If there are any, they replace the built-in one, which tolerates every taint.
  tolerations: []

# Turn this off if the cluster has the ClusterOperator CRD from elsewhere.
clusterOperatorCRD: true

# These two need the Prometheus Operator. `labels` are for its selectors.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
