# Written by `cargo xtask generate`. Do not edit.
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  labels:
    app.kubernetes.io/name: refit
  name: refit
  namespace: refit-system
spec:
  groups:
  - name: refit
    rules:
    - alert: RefitHasNoLeader
      annotations:
        description: Read `kubectl -n refit-system logs deploy/refit-agent`.
        summary: No Refit agent holds the Lease, so no config is rolled out.
      expr: absent(refit_agent_leader == 1)
      for: 10m
      labels:
        severity: warning
    - alert: RefitAgentFailing
      annotations:
        description: The cause is in `kubectl describe co machine-config`.
        summary: The Refit agent keeps failing to publish configs.
      expr: sum(rate(refit_agent_sync_errors_total[5m])) > 0
      for: 15m
      labels:
        severity: warning
    - alert: RefitRenderDegraded
      annotations:
        description: "`refit status {{ $labels.pool }}` names the object and the field."
        summary: The sources of pool {{ $labels.pool }} do not render, so it takes no changes.
      expr: max by (pool) (refit_pool_condition{condition="RenderDegraded"}) == 1
      for: 10m
      labels:
        severity: warning
    - alert: RefitNodesDegraded
      annotations:
        description: "`refit status {{ $labels.pool }}` gives the cause. Fix or delete the source."
        summary: Nodes of pool {{ $labels.pool }} refused their config or rolled it back.
      expr: max by (pool) (mco_degraded_machine_count) > 0
      for: 5m
      labels:
        severity: warning
    - alert: RefitUndoFailed
      annotations:
        description: It stays cordoned and holds budget until someone repairs it.
        summary: A node of pool {{ $labels.pool }} is still unhealthy after its rollback.
      expr: max by (pool) (refit_pool_phase_nodes{phase="UndoFailed"}) > 0
      for: 1m
      labels:
        severity: critical
    - alert: RefitDrainBlocked
      annotations:
        description: "`refit status` names the pod and the PodDisruptionBudget."
        summary: The drain of node {{ $labels.node }} has been blocked for an hour.
      expr: max by (node) (mcc_drain_err) == 1
      for: 1h
      labels:
        severity: warning
    - alert: RefitUpdateStuck
      annotations:
        description: "`refit status {{ $labels.pool }}` names them. One may not have come back from its reboot."
        summary: >-
          Pool {{ $labels.pool }} has had nodes in an update for an hour, and none has
          finished.
      expr: |
        sum by (pool) (refit_pool_phase_nodes{phase!~"Draining|UndoFailed"}) > 0
        unless on (pool) changes(mco_updated_machine_count[1h]) > 0
      for: 1h
      labels:
        severity: critical
    - alert: RefitNodeExcluded
      annotations:
        description: The pool's condition `NodesExcluded` says why.
        summary: Node {{ $labels.node }} is left out of a pool that selects it.
      expr: max by (node) (mcc_pool_alert) == 1
      for: 30m
      labels:
        severity: info
    - alert: RefitDrift
      annotations:
        description: The pool's condition `Drifted` names node and path.
        summary: Managed files on nodes of pool {{ $labels.pool }} differ from their config.
      expr: max by (pool) (refit_pool_condition{condition="Drifted"}) == 1
      for: 30m
      labels:
        severity: warning
