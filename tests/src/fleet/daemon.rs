//! The daemon's side of the node protocol, with no host behind it.

use std::{sync::Arc, time::Duration};

use refit_proto::{
    node::{
        Assignment, Drain, DrainRequest, NodeView, Outcome, Patch, Phase, Progress, Transition,
    },
    render::changes_nothing,
};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use super::Shared;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// What a simulated daemon does with its work. By default it drains, and then succeeds at once.
#[derive(Clone, Debug, Default)]
pub struct Behaviour {
    /// It stops in the middle of each update, where a real node reboots.
    pub held: bool,
    /// It writes nothing.
    pub cut_off: bool,
    /// It asks for no drain.
    pub live: bool,
    /// How each update that changes something ends, if not well.
    pub failure: Option<Outcome>,
}

/// All that one daemon knows.
#[derive(Clone, Debug, Default)]
pub(super) struct Knowledge {
    pub version: u64,
    pub view: NodeView,
    pub behaviour: Behaviour,
}

pub(super) struct Daemon {
    pub name: String,
    pub shared: Arc<Shared>,
    pub knowledge: watch::Sender<Knowledge>,
}

impl Daemon {
    pub async fn run(self) {
        let mut current = None;
        loop {
            let has_work =
                |view: &NodeView| matches!(view.progress(), Progress::Busy | Progress::Unannounced);
            let view = self.until(|known| has_work(&known.view)).await.view;
            current = view.current.clone().or(current);
            let Some(assignment) = view.assignment.filter(|_| view.state.is_some()) else {
                let current = current.clone();
                self.write(&[Transition::Announce { current }]).await;
                continue;
            };
            let Some(outcome) = self.update(current.as_deref(), &assignment).await else {
                continue;
            };
            if outcome == Outcome::Done {
                current = Some(assignment.config.clone());
            }
            let current = current.clone();
            self.write(&[Transition::End {
                assignment,
                outcome,
                current,
            }])
            .await;
        }
    }

    /// `None` if the assignment was withdrawn first.
    async fn update(&self, current: Option<&str>, assignment: &Assignment) -> Option<Outcome> {
        if !assignment.is_reboot() && changes_nothing(current, &assignment.config) {
            return Some(Outcome::Done);
        }
        let request = |verb| DrainRequest {
            verb,
            config: assignment.config.clone(),
        };
        let (drain, uncordon) = (request(Drain::Drain), request(Drain::Uncordon));
        let drains = !self.knowledge.borrow().behaviour.live;
        let mut start = vec![Transition::Work(if drains {
            Phase::Draining
        } else {
            Phase::Applying
        })];
        start.extend(drains.then(|| Transition::Request(drain.clone())));
        self.write(&start).await;

        let withdrawn = |known: &Knowledge| known.view.assignment.as_ref() != Some(assignment);
        let drained =
            |known: &Knowledge| !drains || known.view.last_applied_drain.as_ref() == Some(&drain);
        let known = self
            .until(|known| withdrawn(known) || (drained(known) && !known.behaviour.held))
            .await;
        let outcome =
            (!withdrawn(&known)).then(|| known.behaviour.failure.unwrap_or(Outcome::Done));
        if drains && !matches!(outcome, Some(Outcome::UndoFailed { .. })) {
            self.write(&[
                Transition::Work(Phase::Uncordoning),
                Transition::Request(uncordon),
            ])
            .await;
            self.until(|known| known.view.pending_drain().is_none())
                .await;
        }
        outcome
    }

    async fn until(&self, ready: impl Fn(&Knowledge) -> bool) -> Knowledge {
        let mut changes = self.knowledge.subscribe();
        let known = changes
            .wait_for(|known| !known.behaviour.cut_off && ready(known))
            .await;
        known.map(|known| known.clone()).unwrap_or_default()
    }

    async fn write(&self, transitions: &[Transition]) {
        loop {
            let view = self.until(|_| true).await.view;
            let annotations: Patch = transitions
                .iter()
                .flat_map(|step| step.patch(&view))
                .collect();
            let patch = json!({"metadata": {"annotations": annotations}});
            match self.shared.patch(&self.name, &patch).await {
                Ok(written) => return written.tell(&self.knowledge),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }
}
