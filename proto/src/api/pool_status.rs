//! A pool's status. It is also the rollout's memory: a new leader goes on from it.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{Condition, PoolConfiguration, SOURCE_SEPARATOR, SourceRef, schema::is_default};
use crate::named_enum::named_enum;

/// The types of a pool's conditions.
pub mod pool_condition {
    /// Every member is ready on the target.
    pub const UPDATED: &str = "Updated";
    /// Neither updated nor paused.
    pub const UPDATING: &str = "Updating";
    /// A member refused its config, rolled back or fell silent.
    pub const NODE_DEGRADED: &str = "NodeDegraded";
    /// The pool's sources do not render.
    pub const RENDER_DEGRADED: &str = "RenderDegraded";
    /// One of the two above holds, or the rollout has halted.
    pub const DEGRADED: &str = "Degraded";
    /// Something holds the rollout up.
    pub const WAITING: &str = "Waiting";
    /// A node that the pool selects is not its member.
    pub const NODES_EXCLUDED: &str = "NodesExcluded";
    /// A managed path differs from a member's config.
    pub const DRIFTED: &str = "Drifted";
    /// `maxUnavailable` comes to zero, and acts as 1.
    pub const BUDGET_ADJUSTED: &str = "BudgetAdjusted";
    /// `refit undo` holds some of the pool's sources.
    pub const PINNED: &str = "Pinned";
    /// The target has a change that `refit undo` had taken back.
    pub const UNDONE_CHANGE_RETURNED: &str = "UndoneChangeReturned";
    /// `refit start` is in effect.
    pub const STARTED: &str = "Started";
    /// `refit abort` is in effect.
    pub const ABORTED: &str = "Aborted";
    /// A check fails on a member after its trial.
    pub const CHECKS_FAILING: &str = "ChecksFailing";
    /// The reason of [`CHECKS_FAILING`] while the config may be to blame.
    pub const FAILED_AFTER_TRIAL: &str = "FailedAfterTrial";
    /// A member is paused.
    pub const NODES_PAUSED: &str = "NodesPaused";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineConfigPoolStatus {
    /// The generation of the spec that this status is about.
    #[serde(default)]
    pub observed_generation: i64,
    /// The last target that all members ran, but for paused ones.
    #[serde(default, skip_serializing_if = "PoolConfiguration::is_empty")]
    pub configuration: PoolConfiguration,
    /// A later target that reached all members but those that are down. Dropping its software takes no version back.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub nearly_completed: String,
    /// The members.
    #[serde(default)]
    pub machine_count: u32,
    /// The members that are done on the target.
    #[serde(default)]
    pub updated_machine_count: u32,
    /// The members that are updated and healthy.
    #[serde(default)]
    pub ready_machine_count: u32,
    /// The members that are unhealthy, or neither done nor failing.
    #[serde(default)]
    pub unavailable_machine_count: u32,
    /// The members whose state is `Degraded` or `Unreconcilable`, or that fell silent in an update. A paused one counts only if its undo failed.
    #[serde(default)]
    pub degraded_machine_count: u32,
    /// `Updated`, `Updating`, `NodeDegraded`, `RenderDegraded`, `Degraded`, `Waiting`, `NodesExcluded`, `Drifted`, `ChecksFailing`, `BudgetAdjusted`, `Pinned`, `UndoneChangeReturned`, `Started`, `Aborted`, `NodesPaused`, and for GitOps tools `Ready`, `Reconciling` and `Stalled`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// How far the target has come.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: RolloutStatus,
    /// The nodes on which the target failed. They stay here until a retry or a new target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_target: Option<FailedTarget>,
    /// Up to ten of the members' notes on their last updates, the most widespread first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Note>,
    /// The last ten targets that a node ran, and the last five others, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    /// Accepted in exported manifests, and never written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "anything")]
    pub cert_expirys: Option<serde_json::Value>,
    /// Accepted in exported manifests, and never written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "anything")]
    pub pool_synchronizers_status: Option<serde_json::Value>,
}

/// What some nodes found that stopped no update.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    /// The finding, and its remedy.
    pub message: String,
    /// Up to three of the nodes.
    pub nodes: Vec<String>,
    /// How many there are.
    pub node_count: u32,
}

fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
}

/// How far a pool's target has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The target that this is about.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target: String,
    /// When the agent first saw it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<MicroTime>,
    /// The last `refit retry` that the agent has acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_retry: Option<String>,
    /// How many members may be out at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: u32,
    /// How many members have yet to start an update or a reboot, and are not paused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pending_count: u32,
    /// How many of those run the target, and wait only for a reboot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pending_reboot_count: u32,
    /// How many members are updating or rebooting.
    #[serde(default, skip_serializing_if = "is_default")]
    pub active_count: u32,
    /// Up to twenty of the members that are updating or rebooting.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub active_nodes: Vec<ActiveNode>,
    /// What holds the rollout up, most important first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting_for: Vec<Wait>,
    /// An estimate of the work that is left, soaks included, windows and gates not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<u32>,
    /// The present wave, while waves limit the rollout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wave: Option<WaveStatus>,
    /// The members whose drain timed out under `Skip`, in the order of their next turns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped_nodes: Vec<String>,
    /// The members that are out and did not answer when it was their turn to try the target, in the order of their next turns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unanswered_nodes: Vec<String>,
    /// The Nodes that were deleted in their update since a node last passed. After one, the next node goes alone. Two halt the rollout.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost_nodes: Vec<String>,
    /// The checks for which going back did not help a member. No other node goes back to test them until a minute after the end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<Outage>,
}

/// A check that fails whatever the config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outage {
    /// The check as a node reports it, such as `image pull registry.example.com`.
    pub check: String,
    /// When the last member stopped reporting it as excused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ActiveNode {
    /// The node.
    pub name: String,
    /// Its `refit/phase`; `Assigned` before its daemon starts, and `Working` if that names none.
    pub phase: String,
    /// How far its download has got, or what it is waiting for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// When the agent first saw it in that phase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// Since when the agent has waited for its next report. Absent until its daemon starts, and while it downloads, is drained or waits for an outage to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaited_since: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaveStatus {
    /// Which wave, from 1.
    pub number: u32,
    /// How many members run the target at its end.
    pub size: u32,
    /// Since when all of them have been updated and healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soaking_since: Option<MicroTime>,
    /// Members that were on the target and unhealthy before the first wave, and so say nothing about it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_nodes: Vec<String>,
}

named_enum!(
    /// Why a pool waits. [`Wait::reason`] stores it as text, because a program
    /// must be able to read the reasons that later releases add.
    #[non_exhaustive]
    WaitReason {
        Render, Disabled, Halted, Paused, Settling, Drain, Window, Soak, Gate, Budget, Zone,
        ControlPlane, Unhealthy, MissingFeature, NoDaemon, Write, Failed, Nodes,
        /// The agent has not seen the latest change. Only `refit status` reports this.
        Agent,
        Canary, After, FailedElsewhere, MissingValue, NodePaused, Labels, Watch,
    }
);

/// One thing that holds a rollout up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Wait {
    /// `Render`, `Disabled`, `Halted`, `Paused`, `Settling`, `Drain`, `Window`, `Soak`, `Gate`, `Budget`, `Zone`, `ControlPlane`, `Unhealthy`, `MissingFeature`, `NoDaemon`, `Write`, `Failed`, `Nodes`, `Canary`, `After`, `FailedElsewhere`, `MissingValue`, `NodePaused`, `Labels` or `Watch`.
    pub reason: String,
    /// Which window, gate, pod, budget or node.
    pub message: String,
    /// When the wait ends, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

impl Wait {
    /// The reason, unless it is one that only a later release knows.
    pub fn known_reason(&self) -> Option<WaitReason> {
        WaitReason::parse(&self.reason)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedTarget {
    /// The rendered config.
    pub name: String,
    /// Whether more nodes failed than `maxFailures` allows, or two in a row were lost, so that no more get the target.
    pub halted: bool,
    /// The failures, oldest first.
    pub nodes: Vec<FailedNode>,
    /// The source or Secret at fault, as `KIND/NAME`, where that can be known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub source: Option<SourceRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedNode {
    /// The node.
    pub name: String,
    /// Why it failed.
    pub reason: String,
    /// Whether it failed by not reporting back. If it returns, its own report replaces this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub silent: bool,
    /// Whether it failed because its Node was deleted in its update.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: bool,
    /// The hash of its templates' output that failed. With other values, the node gets another try.
    #[serde(
        default,
        rename = "templateHash",
        skip_serializing_if = "Option::is_none"
    )]
    pub template_hash: Option<String>,
}

/// One of a pool's targets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    /// The rendered config.
    pub name: String,
    /// The MachineConfigs that it was rendered from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    /// Their names in one string, in place of `sources`. The agent keeps them so, to save memory.
    #[serde(skip)]
    pub packed_sources: Option<Arc<str>>,
    /// Whether it was replaced before any node ran it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub never_ran: bool,
    /// When it became the target.
    pub started_at: Time,
    /// When its rollout ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Time>,
    /// `InProgress`, `Completed`, `Failed`, `Superseded` by a newer target, or `Undone`.
    pub outcome: RolloutOutcome,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl HistoryEntry {
    pub fn source_names(&self) -> impl Iterator<Item = &str> {
        let plain = self.sources.iter().map(String::as_str);
        plain.chain(
            self.packed_sources
                .iter()
                .flat_map(|packed| packed.split(SOURCE_SEPARATOR)),
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutOutcome {
    InProgress,
    Completed,
    Failed,
    Superseded,
    Undone,
}
