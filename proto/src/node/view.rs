//! A Node's annotations as typed values.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::{CheckReport, Features, keys, with_template_hash};
use crate::{api::CheckId, named_enum::named_enum};

named_enum!(
    /// Upstream's `state`.
    State { Done, Working, Degraded, Unreconcilable }
);
named_enum!(
    /// Where an update stands.
    Phase {
        Draining, Applying, Rebooting, Verifying, RollingBack, Uncordoning,
        /// The old config is back, and the node is still not healthy.
        UndoFailed,
        /// Before the drain, with the node unchanged.
        Downloading,
        /// On its old config and uncordoned, until an outage ends and it tries the update again.
        Waiting,
    }
);

named_enum!(
    /// The agent's permission for a node to go back from a config that it suspects in its watch.
    GoBack {
        /// As the experiment that shows whether the config is to blame.
        Experiment,
        /// Because going back has helped another node.
        Follow,
    }
);

impl GoBack {
    /// For people to read.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Experiment => "may go back, to find out whether its config is to blame",
            Self::Follow => "may go back, since its config has failed on another node",
        }
    }
}

named_enum!(
    /// Why a node is unavailable, and so may take a new target outside its pool's budget.
    Unavailability {
        /// One of the Node's conditions, which may pass by itself.
        Condition,
        /// Its undo or its soak failed, or it fell silent.
        Failure,
    }
);

/// A reason to act on a config that the node has been given before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "camelCase")]
pub enum Attempt {
    #[display("retry-{_0}")]
    Retry(String),
    /// Drain and reboot, even if the config changes nothing.
    #[display("reboot-{_0}")]
    Reboot(String),
}

impl Attempt {
    fn parse(text: &str) -> Self {
        match text.strip_prefix("reboot-") {
            Some(token) => Self::Reboot(token.to_owned()),
            None => Self::Retry(text.strip_prefix("retry-").unwrap_or(text).to_owned()),
        }
    }
}

/// One piece of work for a node. The daemon acts on each once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// With its [`template_hash`](super::template_hash), if it has templates.
    pub config: String,
    pub attempt: Option<Attempt>,
}

impl Assignment {
    /// The first attempt at a config.
    pub fn to(config: impl Into<String>) -> Self {
        Self {
            config: config.into(),
            attempt: None,
        }
    }

    pub fn is_reboot(&self) -> bool {
        matches!(self.attempt, Some(Attempt::Reboot(_)))
    }

    fn parse(text: &str) -> Self {
        match text.split_once('/') {
            Some((config, attempt)) => Self {
                config: config.to_owned(),
                attempt: Some(Attempt::parse(attempt)),
            },
            None => Self::to(text),
        }
    }
}

impl fmt::Display for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.attempt {
            Some(attempt) => write!(f, "{}/{attempt}", self.config),
            None => f.write_str(&self.config),
        }
    }
}

/// What a daemon can ask of the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    Drain,
    Uncordon,
}

/// A value of `desiredDrain` or `lastAppliedDrain`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DrainRequest {
    pub verb: Drain,
    pub config: String,
}

impl DrainRequest {
    fn parse(text: &str) -> Option<Self> {
        let (verb, config) = match text.split_once('-')? {
            ("drain", config) => (Drain::Drain, config),
            ("uncordon", config) => (Drain::Uncordon, config),
            _ => return None,
        };
        let config = config.to_owned();
        Some(Self { verb, config })
    }
}

impl fmt::Display for DrainRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.verb {
            Drain::Drain => write!(f, "drain-{}", self.config),
            Drain::Uncordon => write!(f, "uncordon-{}", self.config),
        }
    }
}

/// A node's pool, and a hash that changes when the daemon must reread its policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolStamp {
    pub name: String,
    pub policy: String,
}

/// How an assignment ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "camelCase")]
pub enum Outcome {
    Done,
    /// Nothing was touched.
    Refused {
        reason: String,
    },
    /// The node runs its old config, and is healthy.
    RolledBack {
        reason: String,
    },
    /// The node is not healthy even on its old config.
    UndoFailed {
        reason: String,
    },
}

/// What a node's watch has found since its update. Each text is `CHECK: DETAIL`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "camelCase")]
pub enum Unhealthy {
    /// A check fails, and may yet pass.
    #[display("Failing: {_0}")]
    Failing(String),
    /// The failure has lasted, and the node asks for a [`GoBack`].
    #[display("Suspect: {_0}")]
    Suspect(String),
    /// The check still fails, and it failed on the earlier config too.
    #[display("Excused: {_0}")]
    Excused(String),
    /// The failure has lasted, its cause is on the node, and the node has nothing to go back to.
    #[display("Failed: {_0}")]
    Failed(String),
    /// The node has gone back for good, because the failure came and went with the config.
    #[display("Blamed: {_0}")]
    Blamed(String),
}

impl Unhealthy {
    fn parse(text: &str) -> Option<Self> {
        match text.split_once(": ")? {
            ("Failing", why) => Some(Self::Failing(why.to_owned())),
            ("Suspect", why) => Some(Self::Suspect(why.to_owned())),
            ("Excused", why) => Some(Self::Excused(why.to_owned())),
            ("Failed", why) => Some(Self::Failed(why.to_owned())),
            ("Blamed", why) => Some(Self::Blamed(why.to_owned())),
            _ => None,
        }
    }

    pub fn text(&self) -> &str {
        let (Self::Failing(why)
        | Self::Suspect(why)
        | Self::Excused(why)
        | Self::Failed(why)
        | Self::Blamed(why)) = self;
        why
    }

    /// Whether the node has yet to find out if its config is to blame.
    pub fn is_undecided(&self) -> bool {
        matches!(self, Self::Failing(_) | Self::Suspect(_))
    }

    /// What another node reports if it has the same fault: the check with its unit or registry,
    /// but without a pod's name. `None` for a fault that no two nodes share through an outage.
    pub fn shared_fault(&self) -> Option<&str> {
        match self.check() {
            Some(CheckId::Kubelet | CheckId::Runtime) => None,
            Some(CheckId::Pods) => Some(CheckId::Pods.label()),
            _ => self.text().split(": ").next(),
        }
    }

    /// The kind of check that fails, whichever unit, pod or registry it fails for.
    pub fn check(&self) -> Option<CheckId> {
        let ids = CheckId::ALL.iter().copied();
        ids.filter(|id| self.text().starts_with(id.label()))
            .max_by_key(|id| id.label().len())
    }
}

/// Where a node stands with its assignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// No daemon has written a state.
    Unannounced,
    /// It has no assignment, or has finished it.
    Idle,
    /// From the assignment until the daemon reports its end.
    Busy,
    /// It refused or rolled back its assignment, and runs its old config.
    Failed,
    /// It could not get back to health.
    UndoFailed,
}

/// The protocol's annotations of one Node. An empty or malformed one reads as absent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeView {
    pub assignment: Option<Assignment>,
    pub pool: Option<PoolStamp>,
    pub last_applied_drain: Option<DrainRequest>,
    pub cordoned_by_refit: bool,
    pub scale_down_disabled: bool,
    pub protected_by_refit: bool,
    /// Whether anyone has set Karpenter's annotation, to any value.
    pub has_karpenter_mark: bool,
    pub karpenter_marked_by_refit: bool,
    pub excluded_from_load_balancers: bool,
    pub excluded_from_remediation: bool,
    pub was_unavailable: Option<Unavailability>,
    pub rebooted: Option<String>,
    pub current: Option<String>,
    pub state: Option<State>,
    pub reason: Option<String>,
    pub desired_drain: Option<DrainRequest>,
    pub ended: Option<Assignment>,
    pub phase: Option<Phase>,
    /// What it is fetching or waiting for.
    pub phase_detail: Option<String>,
    pub drift: Option<String>,
    pub reboot_required: Option<String>,
    pub unhealthy: Option<Unhealthy>,
    /// One a line.
    pub notes: Option<String>,
    /// What its daemon can apply.
    pub features: Features,
    pub paused: bool,
    /// The token of a repair that is asked for, and has not been carried out.
    pub pending_repair: Option<String>,
    /// Whether its assignment was the first of a rollout, for which the node makes every check.
    pub is_first: bool,
    pub go_back: Option<GoBack>,
    /// The token of a `refit check` that the node has not answered.
    pub pending_check: Option<String>,
}

impl NodeView {
    pub fn read(annotations: &BTreeMap<String, String>) -> Self {
        let get = |key| {
            let value = annotations.get(key).map(String::as_str);
            value.filter(|value| !value.is_empty())
        };
        let owned = |key| get(key).map(str::to_owned);
        let config = |key, hash| get(key).map(|name| with_template_hash(name, get(hash)));
        Self {
            assignment: config(keys::DESIRED_CONFIG, keys::DESIRED_TEMPLATE_HASH).map(|config| {
                Assignment {
                    config,
                    attempt: get(keys::ATTEMPT).map(Attempt::parse),
                }
            }),
            pool: get(keys::POOL).map(|text| {
                let (name, policy) = text.split_once('/').unwrap_or((text, ""));
                PoolStamp {
                    name: name.to_owned(),
                    policy: policy.to_owned(),
                }
            }),
            last_applied_drain: get(keys::LAST_APPLIED_DRAIN).and_then(DrainRequest::parse),
            cordoned_by_refit: get(keys::CORDONED).is_some(),
            scale_down_disabled: get(keys::SCALE_DOWN_DISABLED) == Some("true"),
            protected_by_refit: get(keys::PROTECTED).is_some(),
            has_karpenter_mark: annotations.contains_key(keys::DO_NOT_DISRUPT),
            karpenter_marked_by_refit: get(keys::PROTECTED_FROM_KARPENTER).is_some(),
            excluded_from_load_balancers: get(keys::EXCLUDED_FROM_LOAD_BALANCERS).is_some(),
            excluded_from_remediation: get(keys::EXCLUDED_FROM_REMEDIATION).is_some(),
            was_unavailable: get(keys::WAS_UNAVAILABLE).and_then(Unavailability::parse),
            rebooted: owned(keys::REBOOTED),
            current: config(keys::CURRENT_CONFIG, keys::CURRENT_TEMPLATE_HASH),
            state: get(keys::STATE).and_then(State::parse),
            reason: owned(keys::REASON),
            desired_drain: get(keys::DESIRED_DRAIN).and_then(DrainRequest::parse),
            ended: get(keys::ENDED).map(Assignment::parse),
            phase: get(keys::PHASE).and_then(Phase::parse),
            phase_detail: owned(keys::PHASE_DETAIL),
            drift: owned(keys::DRIFT),
            reboot_required: owned(keys::REBOOT_REQUIRED),
            unhealthy: get(keys::UNHEALTHY).and_then(Unhealthy::parse),
            notes: owned(keys::NOTES),
            features: Features::read(get(keys::FEATURES)),
            paused: get(keys::PAUSED) == Some("true"),
            pending_repair: owned(keys::REPAIR).filter(|token| get(keys::REPAIRED) != Some(token)),
            is_first: get(keys::FIRST).is_some(),
            go_back: get(keys::GO_BACK).and_then(GoBack::parse),
            pending_check: owned(keys::CHECK).filter(|token| {
                CheckReport::read(annotations).is_none_or(|report| report.token != *token)
            }),
        }
    }

    /// The rendered config that the node is to run.
    pub fn desired(&self) -> Option<&str> {
        self.assignment.as_ref().map(|a| a.config.as_str())
    }

    /// The rendered config that the node runs, without the hash of its templates' output.
    pub fn current_name(&self) -> Option<&str> {
        self.current.as_deref().map(super::config_name)
    }

    /// The drain or uncordon that the agent has yet to carry out.
    pub fn pending_drain(&self) -> Option<&DrainRequest> {
        let request = self.desired_drain.as_ref();
        request.filter(|request| self.last_applied_drain.as_ref() != Some(request))
    }

    /// `state` alone cannot tell a failure of this assignment from the failure
    /// of the one before, which the node shows until its daemon wakes up.
    pub fn progress(&self) -> Progress {
        let Some(state) = self.state else {
            return Progress::Unannounced;
        };
        let answered = match (&self.assignment, &self.ended) {
            (None, _) => true,
            (Some(assignment), Some(ended)) => assignment == ended,
            (Some(_), None) => state == State::Done,
        };
        let arrived = self.assignment.is_none() || self.desired() == self.current.as_deref();
        match state {
            State::Done if answered && arrived => Progress::Idle,
            State::Done | State::Working => Progress::Busy,
            _ if !answered => Progress::Busy,
            _ if self.phase == Some(Phase::UndoFailed) => Progress::UndoFailed,
            _ => Progress::Failed,
        }
    }

    /// Whether it is going back in its watch, or returning, on an assignment that it has ended.
    pub fn is_going_back(&self) -> bool {
        self.state == Some(State::Working)
            && self.assignment.is_some()
            && self.assignment == self.ended
            && (self.go_back.is_some() || self.unhealthy.is_some())
    }

    /// Whether its watch has taken it back from the config that it was last given.
    pub fn blames_config(&self) -> bool {
        matches!(self.unhealthy, Some(Unhealthy::Blamed(_)))
    }

    /// What its watch says about the config that it was last given, until it has gone back for good.
    pub fn watch_report(&self) -> Option<&Unhealthy> {
        let report = self.unhealthy.as_ref().filter(|_| !self.blames_config())?;
        (self.progress() == Progress::Idle || self.is_going_back()).then_some(report)
    }

    /// Its permission to go back, while it still has a use for that.
    pub fn go_back_in_use(&self) -> Option<GoBack> {
        self.go_back.filter(|_| {
            self.state == Some(State::Working)
                || self.watch_report().is_some_and(Unhealthy::is_undecided)
        })
    }
}
