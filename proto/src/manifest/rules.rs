//! What a schema cannot say: the CRDs' CEL rules, and objects that nothing reads.

use jiff::Timestamp;

use super::Object;
use crate::{
    api::{
        MACHINE_CONFIGURATION, MachineConfigPoolSpec, NodeCount, NodeDisruptionPolicy,
        PolicyActionType, PolicyActions, names::CONTROLLER_CONFIG,
    },
    field::Report,
    render::check_selector,
};

pub fn check(object: &Object, report: &Report) {
    let only = |name: &str| {
        if report.object().name != name {
            let message = format!("only the one named {name} is read");
            report.error("metadata.name", message, "rename it");
        }
    };
    match object {
        Object::Pool(pool) => check_pool(&pool.spec, report),
        Object::Controller(_) => only(CONTROLLER_CONFIG),
        Object::Configuration(configuration) => {
            only(MACHINE_CONFIGURATION);
            check_policy(&configuration.spec.node_disruption_policy, report);
        }
        Object::MachineConfig(_) | Object::Kubelet(_) | Object::Runtime(_) => {}
    }
}

fn check_pool(spec: &MachineConfigPoolSpec, report: &Report) {
    let exactly_one = |field: &str, given: [bool; 3], of: &str| {
        if given.into_iter().filter(|given| *given).count() != 1 {
            report.error(
                field,
                "this needs exactly one kind",
                format!("set one of {of}"),
            );
        }
    };
    if spec
        .node_selector
        .as_ref()
        .is_some_and(|s| *s != Default::default())
    {
        check_selector(spec.node_selector.as_ref(), "spec.nodeSelector", report);
    } else {
        let message = "the selector is empty, so the pool has no nodes";
        report.warn(
            "spec.nodeSelector",
            message,
            "give matchLabels or matchExpressions",
        );
    }
    if matches!(
        spec.max_unavailable,
        Some(NodeCount::Nodes(0) | NodeCount::Percent(0))
    ) {
        report.warn(
            "spec.maxUnavailable",
            "0 acts as 1",
            "to stop updates, set `paused: true`",
        );
    }
    if spec.pinned_image_sets.iter().flatten().next().is_some() {
        report.error(
            "spec.pinnedImageSets",
            "Refit does not pin images",
            "remove the field",
        );
    }
    for (index, window) in spec.rollout.windows.iter().enumerate() {
        if let Err(reason) = window.opening(Timestamp::UNIX_EPOCH) {
            report.error(
                &format!("spec.rollout.windows[{index}]"),
                "not a usable window",
                reason,
            );
        }
    }
    for (index, gate) in spec.rollout.gates.iter().enumerate() {
        let field = format!("spec.rollout.gates[{index}]");
        let given = [
            gate.workload.is_some(),
            gate.prometheus.is_some(),
            gate.pods.is_some(),
        ];
        exactly_one(&field, given, "workload, prometheus and pods");
        if let Some(pods) = &gate.pods {
            check_selector(
                Some(&pods.selector),
                &format!("{field}.pods.selector"),
                report,
            );
        }
    }
    for (index, check) in spec.rollout.trial.checks.iter().enumerate() {
        let field = format!("spec.rollout.trial.checks[{index}]");
        let given = [
            check.unit.is_some(),
            check.command.is_some(),
            check.url.is_some(),
        ];
        exactly_one(&field, given, "unit, command and url");
    }
}

fn check_policy(policy: &NodeDisruptionPolicy, report: &Report) {
    const FIELD: &str = "spec.nodeDisruptionPolicy";
    for (index, rule) in policy.files.iter().enumerate() {
        let field = format!("{FIELD}.files[{index}]");
        if !rule.path.starts_with('/') || rule.path.contains('*') {
            let remedy = "give the absolute path of a file or a directory, with no globs";
            report.warn(&format!("{field}.path"), "this matches no file", remedy);
        }
        check_actions(&field, &rule.actions, report);
    }
    for (index, rule) in policy.units.iter().enumerate() {
        check_actions(&format!("{FIELD}.units[{index}]"), &rule.actions, report);
    }
    if let Some(rule) = &policy.sshkey {
        check_actions(&format!("{FIELD}.sshkey"), &rule.actions, report);
    }
}

fn check_actions(rule: &str, PolicyActions(actions): &PolicyActions, report: &Report) {
    use PolicyActionType::{None, Reboot, Reload, Restart};
    for (index, action) in actions.iter().enumerate() {
        let field = format!("{rule}.actions[{index}]");
        if actions.len() > 1 && matches!(action.kind, Reboot | None) {
            let message = format!("{:?} must stand alone", action.kind);
            report.error(&field, message, "remove it, or the other actions");
        }
        if action.reload.is_some() != (action.kind == Reload)
            || action.restart.is_some() != (action.kind == Restart)
        {
            report.error(
                &field,
                "the service does not go with the type",
                "set reload.serviceName for Reload and restart.serviceName for Restart, and for no other type",
            );
        }
    }
}
