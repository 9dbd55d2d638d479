//! One node's drain, from the cordon until its pods are gone.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use refit_proto::{
    api::{DrainPolicy, OnTimeout},
    node::DrainRequest,
    rollout::DrainReport,
    text,
};
use tokio::{task::AbortHandle, time::Instant};

use super::{
    evict::{PodsToEvict, Tried},
    failure::Failure,
};
use crate::{backoff::pause_after, events::Events};

/// How many nodes have their pods listed or evicted at one moment. A drain
/// that waits takes no place among them.
pub const CONCURRENCY: usize = 16;

/// Dropping it stops its evictions.
#[derive(Debug)]
pub struct Drain {
    pub request: DrainRequest,
    pub report: DrainReport,
    pub to_evict: PodsToEvict,
    pub step: Step,
    /// Whether the last try was refused, or failed.
    pub blocked: bool,
    began: Instant,
    /// Since a pod was last told to go.
    tries: u32,
    warned_blocked: bool,
    warned_timed_out: bool,
}

#[derive(Debug)]
pub enum Step {
    Due(Instant),
    Trying(AbortHandle),
    Done,
}

impl Drain {
    pub fn new(request: DrainRequest) -> Self {
        Self {
            request,
            report: DrainReport {
                since: Timestamp::now(),
                blocker: None,
            },
            to_evict: PodsToEvict::default(),
            step: Step::Due(Instant::now()),
            blocked: false,
            began: Instant::now(),
            tries: 0,
            warned_blocked: false,
            warned_timed_out: false,
        }
    }

    /// Whether `onTimeout` says `action`, and its time has come.
    pub fn timed_out_with(&self, action: OnTimeout, policy: DrainPolicy) -> bool {
        let taken = Timestamp::now().duration_since(self.report.since);
        policy.on_timeout == action
            && taken.is_positive()
            && taken.unsigned_abs() >= policy.time_limit()
    }

    /// When load balancers have had their time to let go of the node, if that is yet to come.
    pub fn delayed_until(&self, policy: DrainPolicy) -> Option<Instant> {
        let end = self.began.checked_add(policy.delay())?;
        (Instant::now() < end).then_some(end)
    }

    /// Records the result of an attempt, with an Event for what is new.
    pub fn note(
        &mut self,
        result: Result<Tried, Failure>,
        policy: DrainPolicy,
        node: &ObjectReference,
        events: &Events,
    ) {
        let (name, timeout) = (node.name.as_deref().unwrap_or_default(), policy.timeout());
        self.tries += 1;
        match result {
            Ok(tried) => {
                if !tried.forced.is_empty() {
                    let pods = text::some_of(&tried.forced, 10);
                    let message = format!(
                        "{name} was not drained in {timeout}; deleted {pods}, overriding any PodDisruptionBudget"
                    );
                    events.warning(node.clone(), "DrainForced", message);
                }
                if tried.blocker.is_none() && !tried.left.is_empty() {
                    let pods = text::some_of(&tried.left, 10);
                    let message = format!(
                        "{name} cannot end {pods}, so its drain goes on, and a reboot ends what still runs"
                    );
                    events.warning(node.clone(), "DrainIncomplete", message);
                }
                if tried.advanced {
                    self.tries = 1;
                }
                self.blocked = tried.refused;
                self.to_evict = tried.to_evict;
                self.report.blocker = tried.blocker;
            }
            Err(failure) => {
                self.blocked = true;
                self.report.blocker = Some(format!("the API server failed: {}", failure.message));
            }
        }
        let Some(blocker) = &self.report.blocker else {
            self.step = Step::Done;
            return;
        };
        self.step = Step::Due(Instant::now() + pause_after(self.tries));
        if self.blocked && !self.warned_blocked {
            self.warned_blocked = true;
            events.warning(
                node.clone(),
                "DrainBlocked",
                format!("draining {name}: {blocker}"),
            );
        }
        if self.timed_out_with(OnTimeout::Wait, policy) && !self.warned_timed_out {
            self.warned_timed_out = true;
            let message =
                format!("{name} was not drained in {timeout}, and is still waiting: {blocker}");
            events.warning(node.clone(), "DrainTimedOut", message);
        }
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        if let Step::Trying(task) = &self.step {
            task.abort();
        }
    }
}
