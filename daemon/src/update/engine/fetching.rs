//! Fetching once for each assignment, and waiting for a server that does not deliver.

use std::{rc::Rc, time::Duration};

use anyhow::Result;
use refit_proto::node::Assignment;

use super::{Engine, Next};
use crate::{
    mailbox::{Order, Origin, Policy, Resolved},
    platform::packages,
    store::Moment,
    sys::{self, progress},
    update::{
        Effects, Fetched,
        fetch::{Terms, fetch},
    },
};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// An assignment whose download has failed, and will be tried again for as long as it stands.
pub(super) struct Outage {
    pub assignment: Assignment,
    pub detail: String,
    since: Moment,
    pause: Duration,
}

impl<M: Effects> Engine<'_, M> {
    /// `None` in an outage. After the drain this needs no network, unless the node's packages have changed meanwhile.
    pub(super) async fn fetch(
        &mut self,
        order: &Order,
        policy: &Policy,
        resolved: &Resolved,
    ) -> Result<Option<Rc<Fetched>>> {
        let (assignment, outage) = (order.assignment.clone(), self.outage.take());
        if let Some((_, fetched)) = self
            .fetched
            .as_ref()
            .filter(|(fetched_for, _)| *fetched_for == assignment)
        {
            let is_stale = match fetched.packages.based_on.as_ref().zip(self.host.machine) {
                Some((then, machine)) => {
                    packages::installed(self.host.store, machine).await? != *then
                }
                None => false,
            };
            if !is_stale {
                return Ok(Some(fetched.clone()));
            }
        }
        let is_local = order.origin == Origin::Local;
        let terms = Terms {
            repairs_packages: is_local
                || assignment.is_reboot() && self.journal.repair_awaits_reboot,
            withdrawn: &policy.withdrawn,
        };
        let fetched = fetch(&self.host, &self.journal, resolved, terms).await;
        progress::reset();
        match fetched {
            Ok(fetched) => Ok(Some(
                self.fetched
                    .insert((assignment, Rc::new(fetched)))
                    .1
                    .clone(),
            )),
            Err(error) if !sys::is_unavailable(&error) => Err(error),
            // Someone is waiting for the answer, and no agent would call the attempts off.
            Err(error) if is_local => Err(anyhow::anyhow!("{error:#}")),
            Err(error) => {
                let detail = self.redact(&format!("{error:#}; trying again"));
                tracing::warn!("{detail}");
                let earlier = outage.filter(|earlier| earlier.assignment == assignment);
                let pause =
                    earlier.map_or(FIRST_PAUSE, |earlier| LONGEST_PAUSE.min(earlier.pause * 2));
                self.outage = Some(Outage {
                    assignment,
                    detail,
                    since: self.now(),
                    pause,
                });
                Ok(None)
            }
        }
    }

    /// How long the order must still wait. Removes the downloads of a withdrawn order.
    pub(super) fn pause_for(&mut self, order: Option<&Order>) -> Option<Duration> {
        let is_other =
            |assignment: &Assignment| order.is_none_or(|order| order.assignment != *assignment);
        let had_outage = self
            .outage
            .take_if(|outage| is_other(&outage.assignment))
            .is_some();
        if order.is_none() && (had_outage || self.fetched.is_some()) {
            self.collect_garbage(false);
        }
        let outage = self.outage.as_ref()?;
        outage
            .pause
            .checked_sub(self.now().since(&outage.since))
            .filter(|left| !left.is_zero())
    }
}

impl Next {
    pub(super) fn at_most(self, time: Duration) -> Self {
        match self {
            Self::Now => self,
            Self::After(own) => Self::After(own.min(time)),
            Self::Idle => Self::After(time),
        }
    }
}
