//! A pool's `spec.rollout`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, NodeCount, RebootWhen, Trial, Window, schema::is_default};

const OBJECT_NAME: &str = r"^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$";

/// When and in which order nodes are updated, and how an update is checked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// How many nodes run the target by the end of each wave: numbers, or percentages, rounded up. The rest of the pool follows the last. With no waves, one node goes first, and the others follow when it has passed its trial.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub waves: Vec<NodeCount>,
    /// How long a wave must stay healthy before the next starts. Default `0s`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<Duration>,
    /// Pools that must finish a change that they share with this one, before it starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(pattern(OBJECT_NAME)))]
    pub after: Vec<String>,
    /// How many nodes may fail before the rollout halts. Default 0.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1000))]
    pub max_failures: u32,
    /// Updates start only inside one of these. With none, at any time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// Takes out no node while one of another `topology.kubernetes.io/zone` is out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub one_zone_at_a_time: bool,
    /// A node label. Nodes go in the order of its values: numbers, then text, then those without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9][-A-Za-z0-9_.]{0,62}$"))]
    pub order_by: Option<String>,
    /// What must hold before a node is taken out. A gate that cannot be read is closed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub gates: Vec<Gate>,
    /// What to do about a drain that does not end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: DrainPolicy,
    /// When a node asks for a reboot that no config calls for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reboot_when: Option<RebootWhen>,
    /// How a node decides that an update is good.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trial: Trial,
}

impl Rollout {
    /// How long a wave must stay healthy. Zero if the pool has no soak.
    pub fn soak_time(&self) -> std::time::Duration {
        self.soak.map(|soak| soak.0).unwrap_or_default()
    }
}

/// One gate. Set exactly one of `workload`, `prometheus` and `pods`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.workload), has(self.prometheus), has(self.pods)].filter(given, given).size() == 1",
    "message": "set exactly one of workload, prometheus and pods",
}]))]
pub struct Gate {
    /// What the pool's status calls the gate. Default: what it looks at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub name: Option<String>,
    /// Holds the next node while this workload is not fully ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<WorkloadGate>,
    /// Holds the next node while this query returns anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prometheus: Option<PrometheusGate>,
    /// Holds each node that runs one of these pods. The others go ahead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodGate>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, derive_more::Display)]
#[display("{kind:?} {namespace}/{name}")]
pub struct WorkloadGate {
    /// `Deployment`, `StatefulSet` or `DaemonSet`.
    pub kind: WorkloadKind,
    /// Its namespace.
    #[schemars(pattern(OBJECT_NAME))]
    pub namespace: String,
    /// Its name.
    #[schemars(pattern(OBJECT_NAME))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PrometheusGate {
    /// Where the agent reaches Prometheus, without `/api/v1/query`.
    #[schemars(pattern(r"^https?://[^\s/?#@]+(/[^\s?#]*)?$"))]
    pub url: String,
    /// An instant query.
    #[schemars(length(min = 1, max = 4096))]
    pub query: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.selector.matchLabels) && self.selector.matchLabels.size() > 0 || has(self.selector.matchExpressions) && self.selector.matchExpressions.size() > 0",
    "message": "the selector is empty; name the pods' labels",
}]))]
pub struct PodGate {
    /// Where to look. Default: in every namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(OBJECT_NAME))]
    pub namespace: Option<String>,
    /// The pods' labels. Pods that have finished do not count.
    pub selector: LabelSelector,
}

/// What to do about a drain that does not end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainPolicy {
    /// How long a drain may take. Default `1h`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// `Wait` (the default) warns and goes on trying. `Skip` uncordons the node and comes back to it last. `Force` deletes the pods, whatever their PodDisruptionBudgets say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_timeout: OnTimeout,
    /// Takes the node out of external load balancers, and waits this long before the first eviction. Default: the node stays in them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_balancer_delay: Option<Duration>,
}

impl DrainPolicy {
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(60 * 60))
    }

    /// How long after the cordon the evictions start.
    pub fn delay(&self) -> std::time::Duration {
        self.load_balancer_delay
            .map(|delay| delay.0)
            .unwrap_or_default()
    }

    /// How long after the cordon `onTimeout` applies.
    pub fn time_limit(&self) -> std::time::Duration {
        self.delay().saturating_add(self.timeout().0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnTimeout {
    #[default]
    Wait,
    Skip,
    Force,
}
