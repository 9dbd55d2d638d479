//! What the agent serves on `/metrics`. Only the leader reports on pools and nodes.

use refit_proto::api::{ConditionStatus, MachineConfigPool};
use refit_support::metrics::{Counter, Gauge, Labelled, Registry};

use crate::cache::Cache;

#[derive(Debug)]
pub struct Metrics {
    pub leader: Gauge,
    pub sync_errors: Counter,
    pub drain_errors: Labelled<Gauge, 1>,
    pub pool_alerts: Labelled<Gauge, 1>,
    pub rollbacks: Labelled<Counter, 1>,
    pub phases: Labelled<Gauge, 2>,
    /// All, updated, degraded and unavailable members.
    counts: [Labelled<Gauge, 1>; 4],
    conditions: Labelled<Gauge, 2>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        registry
            .labelled::<Gauge, 1>(
                "refit_agent_info",
                ["version"],
                "Always 1; the label has the agent's version",
            )
            .with([crate::VERSION])
            .set(1);
        Self {
            leader: registry.single("refit_agent_leader", "1 while this replica holds the Lease"),
            sync_errors: registry.single(
                "refit_agent_sync_errors",
                "Times that the API server failed or refused the work of publishing configs",
            ),
            counts: [
                ("mco_machine_count", "Members of the pool"),
                (
                    "mco_updated_machine_count",
                    "Members that run the pool's target",
                ),
                (
                    "mco_degraded_machine_count",
                    "Members whose last update failed",
                ),
                (
                    "mco_unavailable_machine_count",
                    "Members that are unhealthy or updating",
                ),
            ]
            .map(|(name, help)| registry.labelled(name, ["pool"], help)),
            conditions: registry.labelled(
                "refit_pool_condition",
                ["pool", "condition"],
                "1 while that condition of the pool is true, else 0",
            ),
            phases: registry.labelled(
                "refit_pool_phase_nodes",
                ["pool", "phase"],
                "Members in that phase of an update",
            ),
            rollbacks: registry.labelled(
                "refit_pool_rollbacks",
                ["pool"],
                "Updates that members of the pool rolled back",
            ),
            drain_errors: registry.labelled(
                "mcc_drain_err",
                ["node"],
                "1 while the node's drain is blocked",
            ),
            pool_alerts: registry.labelled(
                "mcc_pool_alert",
                ["node"],
                "1 while the node is left out of a pool that selects it",
            ),
        }
    }

    /// Mirrors the pools' status for as long as it is polled.
    pub async fn follow(&self, mut pools: Cache<MachineConfigPool>) {
        loop {
            self.clear_pools();
            for pool in pools.borrow_and_update().objects.values() {
                self.record(pool);
            }
            if pools.changed().await.is_err() {
                return;
            }
        }
    }

    fn record(&self, pool: &MachineConfigPool) {
        let Some(status) = &pool.status else { return };
        let counts = [
            status.machine_count,
            status.updated_machine_count,
            status.degraded_machine_count,
            status.unavailable_machine_count,
        ];
        for (metric, count) in self.counts.iter().zip(counts) {
            metric.with([pool.name()]).set(count.into());
        }
        for condition in &status.conditions {
            let holds = condition.status == ConditionStatus::True;
            self.conditions
                .with([pool.name(), &condition.kind])
                .set(holds.into());
        }
    }

    fn clear_pools(&self) {
        self.counts.iter().for_each(Labelled::clear);
        self.conditions.clear();
    }

    /// Withdraws what only a leader knows, so that a standby serves nothing stale.
    pub fn step_down(&self) {
        self.leader.set(0);
        self.clear_pools();
        self.phases.clear();
        self.drain_errors.clear();
        self.pool_alerts.clear();
    }
}
