//! The default pools, and what a pool's labels and selectors imply.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::ResourceExt;

use crate::{
    api::{
        MachineConfigPool, MachineConfigPoolSpec, is_empty_selector,
        names::{BUILT_IN_LABEL, MASTER, POOL_LABEL_PREFIX, ROLE_LABEL, WORKER},
        selects,
    },
    field::Report,
};

type Labels = BTreeMap<String, String>;

const NODE_ROLE_PREFIX: &str = "node-role.kubernetes.io/";

fn requiring(key: &str, operator: &str, values: &[&str]) -> Option<LabelSelector> {
    let values = values.iter().map(|value| (*value).to_owned());
    let requirement = LabelSelectorRequirement {
        key: key.to_owned(),
        operator: operator.to_owned(),
        values: Some(values.collect::<Vec<_>>()).filter(|values| !values.is_empty()),
    };
    Some(LabelSelector {
        match_expressions: Some(vec![requirement]),
        match_labels: None,
    })
}

fn pool(
    name: &str,
    machine_config_selector: Option<LabelSelector>,
    node_selector: Option<LabelSelector>,
) -> MachineConfigPool {
    let spec = MachineConfigPoolSpec {
        machine_config_selector,
        node_selector,
        ..MachineConfigPoolSpec::default()
    };
    let mut pool = MachineConfigPool::new(name, spec);
    let label = format!("{POOL_LABEL_PREFIX}{name}");
    pool.labels_mut().insert(label, String::new());
    pool
}

fn built_in(role: &str, control_plane: &str) -> MachineConfigPool {
    let configs = LabelSelector {
        match_labels: Some(role_labels(role)),
        match_expressions: None,
    };
    let label = format!("{NODE_ROLE_PREFIX}control-plane");
    let mut pool = pool(role, Some(configs), requiring(&label, control_plane, &[]));
    let labels = pool.labels_mut();
    labels.insert(BUILT_IN_LABEL.to_owned(), String::new());
    pool
}

/// `master`, of the control plane's nodes, and `worker`, of all others.
pub fn default_pools() -> [MachineConfigPool; 2] {
    [built_in(MASTER, "Exists"), built_in(WORKER, "DoesNotExist")]
}

/// The pool that people usually write for a role: `worker`'s configs, and its own on top.
pub fn conventional_pool(role: &str) -> MachineConfigPool {
    let configs = requiring(ROLE_LABEL, "In", &[WORKER, role]);
    let nodes = requiring(&format!("{NODE_ROLE_PREFIX}{role}"), "Exists", &[]);
    pool(role, configs, nodes)
}

pub fn role_labels(role: &str) -> Labels {
    [(ROLE_LABEL.to_owned(), role.to_owned())].into()
}

/// Whose templates the pool gets.
pub fn template_role(pool: &MachineConfigPool) -> &'static str {
    let label = pool.labels().get(ROLE_LABEL);
    match label.map_or(pool.name(), String::as_str) {
        MASTER => MASTER,
        _ => WORKER,
    }
}

/// The labels of `worker`, if this is another pool that selects `worker`'s configs.
pub fn inherited_labels(pool: &MachineConfigPool, all: &[&MachineConfigPool]) -> Option<Labels> {
    let selector = pool.spec.machine_config_selector.as_ref();
    if pool.name() == WORKER || !selects(selector, &role_labels(WORKER)) {
        return None;
    }
    let [_, default] = default_pools();
    let worker = all.iter().find(|pool| pool.name() == WORKER);
    Some(worker.copied().unwrap_or(&default).labels().clone())
}

/// Whether the selector can match anything. If not, the report says why.
pub fn check_selector(selector: Option<&LabelSelector>, field: &str, report: &Report) -> bool {
    let mut valid = !is_empty_selector(selector);
    if !valid {
        let remedy = "give matchLabels or matchExpressions";
        report.error(
            field,
            "the selector is empty, so it selects nothing",
            remedy,
        );
    }
    let expressions = selector.and_then(|selector| selector.match_expressions.as_ref());
    for (index, expression) in expressions.into_iter().flatten().enumerate() {
        let has_values = expression.values.iter().flatten().next().is_some();
        let (message, remedy) = match (expression.operator.as_str(), has_values) {
            ("In" | "NotIn", true) | ("Exists" | "DoesNotExist", false) => continue,
            ("In" | "NotIn", false) => ("this operator needs values", "list at least one"),
            ("Exists" | "DoesNotExist", true) => ("this operator takes no values", "remove them"),
            _ => ("unknown operator", "use In, NotIn, Exists or DoesNotExist"),
        };
        let path = format!("{field}.matchExpressions[{index}].operator");
        report.error(&path, message, remedy);
        valid = false;
    }
    valid
}
