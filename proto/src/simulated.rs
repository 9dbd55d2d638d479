//! The daemon's side of the protocol with no host behind it, for tests and benchmarks.
//!
//! [`Daemon::step`] reads a node's annotations and returns the next write. The
//! caller makes that write, in memory or on an API server, and calls it again.

use crate::{
    api::CheckId,
    node::{
        Assignment, CheckReport, CheckResult, CheckState, Drain, DrainRequest, NodeView, Outcome,
        Phase, Progress, Transition,
    },
    render::changes_nothing,
};

/// What an update needs on a simulated host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Disruption {
    /// No drain.
    None,
    /// A drain. The update then ends with no further phase.
    #[default]
    Drain,
    /// A drain, and then the phase `Rebooting`.
    Reboot,
}

/// What the daemon knows beyond the annotations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Host {
    pub disruption: Disruption,
    /// Whether an update that has started makes no progress.
    pub stalled: bool,
    /// Whether pods can be scheduled here. If so, a finished drain does not count.
    pub schedulable: bool,
}

/// One node's daemon.
#[derive(Clone, Debug, Default)]
pub struct Daemon {
    stage: Stage,
    /// The config that the host runs, which outlasts the annotation.
    current: Option<String>,
}

#[derive(Clone, Debug, Default)]
enum Stage {
    #[default]
    Idle,
    Draining(Assignment),
    Applying {
        work: Assignment,
        drained: bool,
    },
    /// There is no outcome if the assignment was withdrawn.
    Uncordoning(Assignment, Option<Outcome>),
}

/// Whether the assignment changes or reboots a node that runs `current`.
pub fn disrupts(current: Option<&str>, work: &Assignment) -> bool {
    work.is_reboot() || !changes_nothing(current, &work.config)
}

fn request(verb: Drain, work: &Assignment) -> DrainRequest {
    let config = work.config.clone();
    DrainRequest { verb, config }
}

/// The answer to `refit check`. A simulated host has no registry.
fn checked(token: String) -> Transition {
    let result = |&name: &CheckId| {
        let (state, detail) = match name {
            CheckId::ImagePull => (CheckState::Unavailable, "the node has no images"),
            _ => (CheckState::Protects, ""),
        };
        CheckResult {
            name,
            state,
            detail: detail.to_owned(),
        }
    };
    let checks = CheckId::ALL.iter().map(result).collect();
    Transition::Checked(CheckReport { token, checks })
}

impl Daemon {
    /// Whether no update is in progress.
    pub fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Idle)
    }

    /// Takes the next step and returns what it writes, which may be nothing.
    /// `None` means that it waits. `outcome` says how an update would end now.
    pub fn step(
        &mut self,
        view: &NodeView,
        host: Host,
        outcome: impl FnOnce(&Assignment) -> Outcome,
    ) -> Option<Vec<Transition>> {
        let withdrawn = |work: &Assignment| view.assignment.as_ref() != Some(work);
        let (stage, write) = match self.stage.clone() {
            Stage::Idle => self.start(view, host.disruption)?,
            Stage::Draining(work) if withdrawn(&work) => self.finish(work, true, None),
            Stage::Applying { work, drained } if withdrawn(&work) => {
                self.finish(work, drained, None)
            }
            Stage::Draining(_) | Stage::Applying { .. } if host.stalled => return None,
            Stage::Draining(work) => {
                let drained = view.last_applied_drain == Some(request(Drain::Drain, &work));
                if !drained || host.schedulable {
                    return None;
                }
                let reboots = host.disruption == Disruption::Reboot;
                let write = reboots.then_some(Transition::Work(Phase::Rebooting));
                (
                    Stage::Applying { work, drained },
                    write.into_iter().collect(),
                )
            }
            Stage::Applying { work, drained } => {
                let outcome = outcome(&work);
                self.finish(work, drained, Some(outcome))
            }
            Stage::Uncordoning(..) if view.pending_drain().is_some() => return None,
            Stage::Uncordoning(work, outcome) => self.end(work, outcome),
        };
        self.stage = stage;
        Some(write)
    }

    fn start(
        &mut self,
        view: &NodeView,
        disruption: Disruption,
    ) -> Option<(Stage, Vec<Transition>)> {
        self.current = view.current.clone().or(self.current.take());
        Some(match (view.progress(), view.assignment.clone()) {
            (Progress::Idle | Progress::Failed | Progress::UndoFailed, _) => {
                (Stage::Idle, vec![checked(view.pending_check.clone()?)])
            }
            (Progress::Unannounced, _) | (Progress::Busy, None) => {
                let current = self.current.clone();
                (Stage::Idle, vec![Transition::Announce { current }])
            }
            (Progress::Busy, Some(work)) if !disrupts(self.current.as_deref(), &work) => {
                self.end(work, Some(Outcome::Done))
            }
            (Progress::Busy, Some(work)) if disruption == Disruption::None => {
                let stage = Stage::Applying {
                    work,
                    drained: false,
                };
                (stage, vec![Transition::Work(Phase::Applying)])
            }
            (Progress::Busy, Some(work)) => {
                let drain = Transition::Request(request(Drain::Drain, &work));
                (
                    Stage::Draining(work),
                    vec![Transition::Work(Phase::Draining), drain],
                )
            }
        })
    }

    /// A node that asked for a drain asks for the uncordon first, unless its undo failed.
    fn finish(
        &mut self,
        work: Assignment,
        asked_for_drain: bool,
        outcome: Option<Outcome>,
    ) -> (Stage, Vec<Transition>) {
        if !asked_for_drain || matches!(outcome, Some(Outcome::UndoFailed { .. })) {
            return self.end(work, outcome);
        }
        let uncordon = Transition::Request(request(Drain::Uncordon, &work));
        let write = vec![Transition::Work(Phase::Uncordoning), uncordon];
        (Stage::Uncordoning(work, outcome), write)
    }

    fn end(
        &mut self,
        assignment: Assignment,
        outcome: Option<Outcome>,
    ) -> (Stage, Vec<Transition>) {
        if outcome == Some(Outcome::Done) {
            self.current = Some(assignment.config.clone());
        }
        let current = self.current.clone();
        let end = outcome.map(|outcome| Transition::End {
            assignment,
            outcome,
            current,
        });
        (Stage::Idle, end.into_iter().collect())
    }
}
