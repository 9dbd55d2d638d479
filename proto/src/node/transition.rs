//! Every write of the protocol.

use std::collections::BTreeMap;

use super::{
    Assignment, CheckReport, DrainRequest, Feature, Features, GoBack, Outcome, Phase, PoolStamp,
    State, Unavailability, Unhealthy, config_name, keys, template_hash,
};
use crate::text;

/// Upstream's limit on `reason`.
const REASON_LIMIT: usize = 2000;

/// Annotations to set, or with `None` to remove: serialised, a JSON merge patch.
pub type Patch = BTreeMap<&'static str, Option<String>>;

/// One write of the protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transition {
    /// Daemon: it has started, on this config or on the empty one.
    Announce { current: Option<String> },
    /// Agent: the node's pool or its policy changed.
    Policy(Option<PoolStamp>),
    /// Agent: new work, or with `None` the end of a first assignment.
    Assign(Option<Assignment>),
    /// Agent, after `Assign` and in the same write: the node was already unavailable.
    WasUnavailable(Unavailability),
    /// Agent, after `Assign` and in the same write: the values for the config's templates, as JSON.
    TemplateValues(String),
    /// Agent, after `Assign` and in the same write: the node is the first of its rollout.
    First,
    /// Agent: the node may go back from the config that it suspects, or no longer.
    GoBack(Option<GoBack>),
    /// Daemon: an update is in progress.
    Work(Phase),
    /// Daemon: it needs a drain, or needs one no more.
    Request(DrainRequest),
    /// Agent: it set or removed its own cordon.
    Cordon(bool),
    /// Agent: it set or removed its own mark against scale-down.
    Protect(bool),
    /// Agent: it set or removed its own mark against Karpenter.
    ProtectFromKarpenter(bool),
    /// Agent: it set or removed its own label against load balancers.
    ExcludeFromLoadBalancers(bool),
    /// Agent: it set or removed its own label against fencing.
    ExcludeFromRemediation(bool),
    /// Agent: it assigned the reboot that was asked for with this token, or withdrew it.
    Rebooted(Option<String>),
    /// Agent: it carried out the request. `None` withdraws the confirmation.
    Fulfil(Option<DrainRequest>),
    /// Daemon: the assignment is over, and the node runs `current`.
    End {
        assignment: Assignment,
        outcome: Outcome,
        current: Option<String>,
    },
    /// Daemon: what has drifted.
    Drift(Option<String>),
    /// Daemon: whether the node wants a reboot.
    RebootRequired(Option<String>),
    /// Daemon: what its watch has found.
    Unhealthy(Option<Unhealthy>),
    /// Daemon: what it can apply.
    Features(Vec<Feature>),
    /// Daemon: what the user should know of the last update.
    Notes(Vec<String>),
    /// Daemon: what it is fetching or waiting for.
    PhaseDetail(Option<String>),
    /// Daemon: it carried out the repair that was asked for with this token.
    Repaired(String),
    /// Daemon: its answer to `refit check`.
    Checked(CheckReport),
    /// A person: the node is to stay on its config, or no longer.
    Pause(bool),
}

fn shown<T: ToString>(value: Option<T>) -> Option<String> {
    value.map(|value| value.to_string())
}

fn flag(is_set: bool) -> Option<String> {
    shown(is_set.then_some(true))
}

fn bounded(message: &str) -> String {
    text::truncate(&text::printable(message), REASON_LIMIT)
}

fn report(state: State, phase: Option<Phase>, reason: Option<&str>) -> Patch {
    Patch::from([
        (keys::STATE, shown(Some(state))),
        (keys::PHASE, shown(phase)),
        (keys::REASON, reason.map(bounded)),
    ])
}

fn running(config: Option<&str>) -> Patch {
    Patch::from([
        (keys::CURRENT_CONFIG, shown(config.map(config_name))),
        (
            keys::CURRENT_TEMPLATE_HASH,
            shown(config.and_then(template_hash)),
        ),
    ])
}

impl Transition {
    /// The annotations to write.
    pub fn patch(&self) -> Patch {
        let one = |key, value| Patch::from([(key, value)]);
        match self {
            Self::Announce { current } => {
                let mut patch = report(State::Done, None, None);
                patch.extend(running(current.as_deref()));
                patch
            }
            Self::Policy(stamp) => one(
                keys::POOL,
                stamp.as_ref().map(|s| format!("{}/{}", s.name, s.policy)),
            ),
            Self::Assign(assignment) => {
                let assignment = assignment.as_ref();
                let attempt = assignment.and_then(|a| a.attempt.as_ref());
                let config = assignment.map(|a| a.config.as_str());
                Patch::from([
                    (keys::DESIRED_CONFIG, shown(config.map(config_name))),
                    (
                        keys::DESIRED_TEMPLATE_HASH,
                        shown(config.and_then(template_hash)),
                    ),
                    (keys::TEMPLATE_VALUES, None),
                    (keys::ATTEMPT, shown(attempt)),
                    (keys::WAS_UNAVAILABLE, None),
                    (keys::FIRST, None),
                    (keys::GO_BACK, None),
                ])
            }
            Self::TemplateValues(json) => one(keys::TEMPLATE_VALUES, Some(json.clone())),
            Self::First => one(keys::FIRST, flag(true)),
            Self::GoBack(permission) => one(keys::GO_BACK, shown(*permission)),
            Self::Checked(report) => one(keys::CHECKED, serde_json::to_string(report).ok()),
            Self::WasUnavailable(cause) => one(keys::WAS_UNAVAILABLE, shown(Some(cause))),
            Self::ExcludeFromLoadBalancers(set) => {
                one(keys::EXCLUDED_FROM_LOAD_BALANCERS, flag(*set))
            }
            Self::ExcludeFromRemediation(set) => one(keys::EXCLUDED_FROM_REMEDIATION, flag(*set)),
            Self::Work(phase) => report(State::Working, Some(*phase), None),
            Self::Request(request) => one(keys::DESIRED_DRAIN, shown(Some(request))),
            Self::Cordon(set) => one(keys::CORDONED, flag(*set)),
            Self::Protect(set) => [keys::SCALE_DOWN_DISABLED, keys::PROTECTED]
                .map(|key| (key, flag(*set)))
                .into(),
            Self::ProtectFromKarpenter(set) => {
                [keys::DO_NOT_DISRUPT, keys::PROTECTED_FROM_KARPENTER]
                    .map(|key| (key, flag(*set)))
                    .into()
            }
            Self::Rebooted(token) => one(keys::REBOOTED, token.clone()),
            Self::Fulfil(request) => one(keys::LAST_APPLIED_DRAIN, shown(request.as_ref())),
            Self::End {
                assignment,
                outcome,
                current,
            } => {
                let mut patch = match outcome {
                    Outcome::Done => report(State::Done, None, None),
                    Outcome::Refused { reason } => {
                        report(State::Unreconcilable, None, Some(reason))
                    }
                    Outcome::RolledBack { reason } => report(State::Degraded, None, Some(reason)),
                    Outcome::UndoFailed { reason } => {
                        report(State::Degraded, Some(Phase::UndoFailed), Some(reason))
                    }
                };
                patch.extend(running(current.as_deref()));
                patch.insert(keys::ENDED, shown(Some(assignment)));
                patch
            }
            Self::PhaseDetail(text) => one(keys::PHASE_DETAIL, text.as_deref().map(bounded)),
            Self::Repaired(token) => one(keys::REPAIRED, Some(token.clone())),
            Self::Pause(set) => one(keys::PAUSED, flag(*set)),
            Self::Drift(paths) => one(keys::DRIFT, paths.as_deref().map(bounded)),
            Self::RebootRequired(token) => one(keys::REBOOT_REQUIRED, token.clone()),
            Self::Unhealthy(found) => {
                let text = shown(found.as_ref());
                one(keys::UNHEALTHY, text.as_deref().map(bounded))
            }
            Self::Notes(notes) => {
                let lines: Vec<_> = notes.iter().map(|note| text::printable(note)).collect();
                let all = text::truncate(&lines.join("\n"), REASON_LIMIT);
                one(keys::NOTES, Some(all).filter(|all| !all.is_empty()))
            }
            Self::Features(features) => one(keys::FEATURES, shown(Some(Features::of(features)))),
        }
    }

    /// The label that the same write sets, or with `None` removes.
    pub fn label(&self) -> Option<(&'static str, Option<String>)> {
        let (key, set) = match self {
            Self::ExcludeFromLoadBalancers(set) => (keys::EXCLUDE_FROM_LOAD_BALANCERS_LABEL, set),
            Self::ExcludeFromRemediation(set) => (keys::EXCLUDE_FROM_REMEDIATION_LABEL, set),
            _ => return None,
        };
        Some((key, flag(*set)))
    }

    /// Makes the write on annotations in memory, as the API server would.
    pub fn apply(&self, annotations: &mut BTreeMap<String, String>) {
        for (key, value) in self.patch() {
            match value {
                Some(value) => annotations.insert(key.to_owned(), value),
                None => annotations.remove(key),
            };
        }
    }
}
