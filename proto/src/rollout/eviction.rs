//! Which pods a drain evicts, and which budgets have a say. The agent's drain
//! and the CLI's preview of it both go by these.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::policy::v1::PodDisruptionBudget, apimachinery::pkg::apis::meta::v1::OwnerReference,
};

use crate::api::{is_empty_selector, names, selects};

/// The annotation of a static pod's copy in the API server.
pub const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// As much of a pod as tells whether a drain leaves it.
pub struct PodInfo<'a> {
    pub namespace: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub owners: &'a [OwnerReference],
    pub is_mirror: bool,
}

impl PodInfo<'_> {
    /// Pods that belong to the node stay, and Refit's own: the agent may be draining its own node.
    pub fn stays(&self) -> bool {
        let (key, value) = names::APP_LABEL;
        let is_refits = self.namespace == names::NAMESPACE
            && self.labels.get(key).is_some_and(|name| name == value)
            || self.namespace == names::PROBE_NAMESPACE;
        let mut controllers = self.owners.iter().filter(|o| o.controller == Some(true));
        self.is_mirror || is_refits || controllers.any(|owner| owner.kind == "DaemonSet")
    }
}

/// Whether the budget applies to a pod of its namespace. Unlike a pool's, its
/// empty selector matches every pod.
pub fn covers(budget: &PodDisruptionBudget, labels: &BTreeMap<String, String>) -> bool {
    let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    selector.is_some() && (is_empty_selector(selector) || selects(selector, labels))
}
