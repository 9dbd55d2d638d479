//! The first page of a report: what is wrong, and what is missing from it.

use std::collections::BTreeSet;

use kube::{ResourceExt, api::DynamicObject};
use refit_proto::{
    api::{Condition, ConditionStatus},
    node::{NodeView, Progress},
    text::printable,
};
use serde::Deserialize;

use super::redact;

/// Lines in each section. The objects themselves hold the rest.
const LINE_LIMIT: usize = 100;

pub struct Summary {
    server_version: String,
    findings: Vec<String>,
}

impl Summary {
    pub fn new(server_version: String) -> Self {
        Self {
            server_version,
            findings: Vec::new(),
        }
    }

    /// Notes what the objects say is wrong with them.
    pub fn add(&mut self, objects: &[DynamicObject]) {
        self.findings.extend(objects.iter().flat_map(findings));
    }

    /// Notes findings that tend to cause all the others.
    pub fn put_first(&mut self, findings: Vec<String>) {
        self.findings.splice(0..0, findings);
    }

    pub fn text(&self, skipped: &[String]) -> String {
        let (own, server) = (env!("CARGO_PKG_VERSION"), printable(&self.server_version));
        let mut text = format!("refit {own}, Kubernetes {server}\n");
        text += &match self.findings.as_slice() {
            [] => "\nNothing that was collected reports a fault.\n".to_owned(),
            findings => section("What is wrong", findings),
        };
        if !skipped.is_empty() {
            text += &section("Not collected", skipped);
        }
        text
    }
}

fn section(title: &str, lines: &[String]) -> String {
    let mut seen = BTreeSet::new();
    let mut lines = lines.iter().filter(|line| seen.insert(*line));
    let mut text = format!("\n{title}:\n");
    for line in lines.by_ref().take(LINE_LIMIT) {
        text += &format!("- {}\n", printable(&redact::text(line)));
    }
    match lines.count() {
        0 => text,
        rest => format!("{text}- and {rest} more\n"),
    }
}

fn findings(object: &DynamicObject) -> Vec<String> {
    let kind = object
        .types
        .as_ref()
        .map_or("", |types| types.kind.as_str());
    let conditions = Vec::<Condition>::deserialize(&object.data["status"]["conditions"]);
    let conditions = conditions.unwrap_or_default();
    let bad = conditions.iter().filter(|c| is_bad(kind, c));
    let mut found: Vec<_> = bad
        .map(|c| format!("{}={:?}: {}", c.kind, c.status, c.message))
        .collect();
    match kind {
        "ClusterOperator" if conditions.is_empty() => {
            found.push("its operator has never reported".to_owned());
        }
        "Node" => found.extend(node_findings(&NodeView::read(object.annotations()))),
        _ => {}
    }
    let name = object.name_any();
    found
        .iter()
        .map(|line| format!("{kind} {name}: {line}"))
        .collect()
}

fn is_bad(kind: &str, condition: &Condition) -> bool {
    let holds = condition.status == ConditionStatus::True;
    match (kind, condition.kind.as_str()) {
        ("ClusterOperator", "Available") | ("Node", "Ready") => !holds,
        ("ClusterOperator", "Degraded" | "Disabled") => holds,
        // These only sum up the others.
        (
            "MachineConfigPool",
            "Degraded" | "Updated" | "Updating" | "Ready" | "Reconciling" | "Stalled",
        ) => false,
        ("MachineConfigPool", _) | ("KubeletConfig" | "ContainerRuntimeConfig", "Failure") => holds,
        _ => false,
    }
}

fn node_findings(node: &NodeView) -> impl Iterator<Item = String> {
    let reason = node.reason.as_deref().unwrap_or("it gave no reason");
    let progress = match node.progress() {
        Progress::Idle | Progress::Busy => None,
        Progress::Unannounced => Some("no daemon has announced itself".to_owned()),
        Progress::Failed => Some(format!("its update failed: {reason}")),
        Progress::UndoFailed => Some(format!("it is unhealthy even after a rollback: {reason}")),
    };
    let drift = node.drift.as_ref().map(|paths| format!("drift in {paths}"));
    progress.into_iter().chain(drift)
}

#[cfg(test)]
mod tests {
    use refit_proto::node::keys;
    use serde_json::json;

    use super::*;

    #[test]
    fn faults_are_listed_and_health_is_not() {
        let objects = json!([
            {"apiVersion": "v1", "kind": "ClusterOperator", "metadata": {"name": "new"}},
            {"apiVersion": "v1", "kind": "MachineConfigPool", "metadata": {"name": "fine"},
             "status": {"conditions": [{"type": "Ready", "status": "True"}]}},
            {"apiVersion": "v1", "kind": "Node",
             "metadata": {"name": "well", "annotations": {keys::STATE: "Done"}},
             "status": {"conditions": [{"type": "Ready", "status": "True"}]}},
            {"apiVersion": "v1", "kind": "Node",
             "metadata": {"name": "ill", "annotations": {keys::STATE: "Degraded", keys::REASON: "a\nb"}},
             "status": {"conditions": [{"type": "Ready", "status": "Unknown", "message": "silent"}]}},
        ]);
        let mut summary = Summary::new("v1".to_owned());
        summary.add(&Vec::deserialize(objects).unwrap());
        summary.put_first(vec!["no image".to_owned()]);
        let text = summary.text(&["pods: forbidden".to_owned()]);
        assert_eq!(
            text.lines().skip(2).collect::<Vec<_>>(),
            [
                "What is wrong:",
                "- no image",
                "- ClusterOperator new: its operator has never reported",
                "- Node ill: Ready=Unknown: silent",
                "- Node ill: its update failed: a\\nb",
                "",
                "Not collected:",
                "- pods: forbidden",
            ]
        );
    }
}
