# Prometheus rules. `cargo xtask generate` makes a PrometheusRule of them.
# Each rule aggregates the replicas away, so that a change of leader does not restart its `for`.
groups:
  - name: refit
    rules:
      - alert: RefitHasNoLeader
        expr: absent(refit_agent_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No Refit agent holds the Lease, so no config is rolled out.
          description: Read `kubectl -n refit-system logs deploy/refit-agent`.
      - alert: RefitAgentFailing
        expr: sum(rate(refit_agent_sync_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The Refit agent keeps failing to publish configs.
          description: The cause is in `kubectl describe co machine-config`.
      - alert: RefitRenderDegraded
        expr: max by (pool) (refit_pool_condition{condition="RenderDegraded"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The sources of pool {{ $labels.pool }} do not render, so it takes no changes.
          description: "`refit status {{ $labels.pool }}` names the object and the field."
      - alert: RefitNodesDegraded
        expr: max by (pool) (mco_degraded_machine_count) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Nodes of pool {{ $labels.pool }} refused their config or rolled it back.
          description: "`refit status {{ $labels.pool }}` gives the cause. Fix or delete the source."
      - alert: RefitUndoFailed
        expr: max by (pool) (refit_pool_phase_nodes{phase="UndoFailed"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A node of pool {{ $labels.pool }} is still unhealthy after its rollback.
          description: It stays cordoned and holds budget until someone repairs it.
      - alert: RefitDrainBlocked
        expr: max by (node) (mcc_drain_err) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The drain of node {{ $labels.node }} has been blocked for an hour.
          description: "`refit status` names the pod and the PodDisruptionBudget."
      - alert: RefitUpdateStuck
        expr: |
          sum by (pool) (refit_pool_phase_nodes{phase!~"Draining|UndoFailed"}) > 0
          unless on (pool) changes(mco_updated_machine_count[1h]) > 0
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} has had nodes in an update for an hour, and none has finished.
          description: "`refit status {{ $labels.pool }}` names them. One may not have come back from its reboot."
      - alert: RefitNodeExcluded
        expr: max by (node) (mcc_pool_alert) == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Node {{ $labels.node }} is left out of a pool that selects it.
          description: The pool's condition `NodesExcluded` says why.
      - alert: RefitDrift
        expr: max by (pool) (refit_pool_condition{condition="Drifted"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Managed files on nodes of pool {{ $labels.pool }} differ from their config.
          description: The pool's condition `Drifted` names node and path.
