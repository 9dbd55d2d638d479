//! A plan as data. This is what `-o json` prints: add fields, and change none.

use refit_proto::{
    plan::{ChangeKind, Disruption, Effect, Preview, SoftwareEffect, Subject},
    problem::Problem,
    secret::SecretRef,
};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Report {
    pub pools: Vec<PoolPlan>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    #[default]
    Unchanged,
    /// It gets a new target, or new members.
    Changed,
    /// Its sources do not render, so it keeps its target.
    Refused,
    Deleted,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolPlan {
    pub name: String,
    pub outcome: Outcome,
    /// The present target.
    pub from: Option<String>,
    /// The target afterwards.
    pub to: Option<String>,
    /// The cost for the most disrupted group of nodes.
    #[serde(flatten)]
    pub cost: Cost,
    /// How many nodes would update.
    pub node_count: usize,
    /// Their names, in the order in which they would go.
    pub nodes: Vec<String>,
    /// How many of them at once.
    pub max_unavailable: usize,
    /// Whether one node goes alone before that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub one_node_first: bool,
    /// Between the two targets.
    pub changes: Vec<ChangeReport>,
    /// With `--node`: the output of the templates that `changes` do not show whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<ChangeReport>,
    /// The Secrets that the target refers to.
    #[serde(skip)]
    pub secrets: Vec<SecretRef>,
    /// Whether a refusal holds for one node alone.
    #[serde(skip)]
    pub is_for_node: bool,
    pub groups: Vec<Group>,
    pub blocking_budgets: Vec<BlockingBudget>,
    /// What else affects the rollout.
    pub notes: Vec<String>,
}

/// What an update takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    pub action: Disruption,
    /// One of `causes`.
    pub forced_by: Option<String>,
    /// Every change that makes the action necessary.
    pub causes: Vec<Cause>,
    pub steps: Vec<String>,
    /// Whether dpkg may run, and with it the scripts of packages.
    #[serde(skip)]
    pub runs_package_scripts: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Cause {
    pub change: String,
    /// Why it reboots, and how to avoid that.
    pub reason: Option<String>,
}

impl Cost {
    pub fn of(preview: &Preview) -> Self {
        let plan = &preview.plan;
        let action = plan.disruption();
        let cause = plan.forced_by().filter(|_| action != Disruption::None);
        let causes = plan.forcing().map(|change| Cause {
            change: change.subject.to_string(),
            reason: preview.reboot_reasons.get(&change.subject).cloned(),
        });
        let drain = plan.drains().then(|| "drain".to_owned());
        let rest = plan.actions().into_iter().map(|step| step.to_string());
        Self {
            action,
            forced_by: cause.map(|change| change.subject.to_string()),
            causes: causes.collect(),
            steps: drain.into_iter().chain(rest).collect(),
            runs_package_scripts: preview.software.iter().any(|(subject, software)| {
                !matches!(subject, Subject::Path(_)) && software.effect != Effect::Keep
            }),
        }
    }
}

/// The nodes that start from one config.
#[derive(Debug, Serialize)]
pub struct Group {
    pub from: Option<String>,
    #[serde(flatten)]
    pub cost: Cost,
    pub nodes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ChangeReport {
    #[serde(flatten)]
    pub subject: Subject,
    /// What becomes of the entry.
    pub kind: ChangeKind,
    /// What becomes of the package or the node program.
    #[serde(flatten)]
    pub software: Option<SoftwareEffect>,
    pub action: Disruption,
    /// Whether secrets were left out of `diff`.
    pub hidden: bool,
    /// Lines that start with `+`, `-`, a space, `@@`, or `#` for a remark.
    pub diff: Vec<String>,
}

impl ChangeReport {
    /// What an update does to the subject.
    pub fn verb(&self) -> &'static str {
        self.software
            .map_or(self.kind.verb(), |software| software.effect.verb())
    }
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct BlockingBudget {
    pub namespace: String,
    pub name: String,
    pub reason: &'static str,
    pub pods: Vec<HeldPod>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HeldPod {
    pub name: String,
    pub node: String,
}
