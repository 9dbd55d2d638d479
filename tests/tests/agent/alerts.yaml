# For `promtool test rules`.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: a healthy cluster is silent through a rollout and a change of leader
    interval: 1m
    input_series:
      - {series: 'refit_agent_leader{pod="a"}', values: 1x30 0x150}
      - {series: 'refit_agent_leader{pod="b"}', values: 0x31 1x150}
      - {series: 'refit_agent_sync_errors_total{pod="a"}', values: 0x110 1x70}
      - {series: 'refit_pool_condition{pool="worker",condition="Updating"}', values: 1x180}
      - {series: 'refit_pool_condition{pool="worker",condition="RenderDegraded"}', values: 0x180}
      - {series: 'refit_pool_phase_nodes{pool="worker",phase="Rebooting"}', values: 1x180}
      - {series: 'mco_updated_machine_count{pool="worker"}', values: 0+1x180}
      - {series: 'mco_degraded_machine_count{pool="worker"}', values: 0x180}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 2h, exp_samples: []}
  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'refit_agent_leader{pod="a"}', values: 0x180}
      - {series: 'refit_agent_sync_errors_total{pod="a"}', values: 0+1x180}
      - {series: 'refit_pool_condition{pool="a",condition="RenderDegraded"}', values: 1x180}
      - {series: 'refit_pool_condition{pool="b",condition="Drifted"}', values: 1x180}
      - {series: 'mco_degraded_machine_count{pool="c"}', values: 1x180}
      - {series: 'refit_pool_phase_nodes{pool="d",phase="UndoFailed"}', values: 1x180}
      - {series: 'refit_pool_phase_nodes{pool="e",phase="Rebooting"}', values: 1x180}
      - {series: 'mco_updated_machine_count{pool="e"}', values: 3x180}
      - {series: 'mcc_drain_err{node="f",pod="a"}', values: 1x90 stale}
      - {series: 'mcc_drain_err{node="f",pod="b"}', values: _x91 1x90}
      - {series: 'mcc_pool_alert{node="g"}', values: 1x180}
    promql_expr_test:
      - expr: count by (alertname, pool, node) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="RefitHasNoLeader"}', value: 1}
          - {labels: '{alertname="RefitAgentFailing"}', value: 1}
          - {labels: '{alertname="RefitRenderDegraded",pool="a"}', value: 1}
          - {labels: '{alertname="RefitDrift",pool="b"}', value: 1}
          - {labels: '{alertname="RefitNodesDegraded",pool="c"}', value: 1}
          - {labels: '{alertname="RefitUndoFailed",pool="d"}', value: 1}
          - {labels: '{alertname="RefitUpdateStuck",pool="e"}', value: 1}
          - {labels: '{alertname="RefitDrainBlocked",node="f"}', value: 1}
          - {labels: '{alertname="RefitNodeExcluded",node="g"}', value: 1}
