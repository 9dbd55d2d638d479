//! Drives an update through its steps. Each step is in the journal before it
//! is taken and may be taken twice, so the process can die anywhere.

mod begin;
mod effects;
mod verify;

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result};
use refit_proto::node::{Assignment, Outcome, Phase};

use super::{Host, Order, Request, files, sysctls};
use crate::{
    health::Judge,
    machine::Machine,
    sentinel,
    store::{Current, Ended, Journal, Moment, Script, Step, Undo, Update},
};

/// When to advance again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Now,
    /// After this long, or on a new request.
    After(Duration),
    /// On a new request.
    Idle,
}

pub struct Engine<'a, M> {
    pub host: Host<'a, M>,
    journal: Journal,
    script: Option<Rc<Script>>,
    /// Whether the journal knows of this start of the process.
    resumed: bool,
    /// Whether `refitd run` has reached the cluster in this boot.
    heard: bool,
    /// The assignment that can go on only after a drain.
    draining: Option<Assignment>,
    step: StepMemory,
}

/// What a step remembers between tries, and can do without after a restart.
#[derive(Default)]
struct StepMemory {
    judge: Option<Judge>,
    errors: u32,
    reboot_asked: Option<Moment>,
    /// What the user should know of the last findings.
    notes: Vec<String>,
}

impl<'a, M: Machine> Engine<'a, M> {
    /// The caller holds the store's lock.
    pub fn open(host: Host<'a, M>) -> Result<Self> {
        host.store.settle()?;
        Ok(Self {
            journal: host.store.journal()?,
            host,
            script: None,
            resumed: false,
            heard: false,
            draining: None,
            step: StepMemory::default(),
        })
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// What the node is at work on.
    pub fn activity(&self) -> Option<(&Assignment, Phase)> {
        let update = self
            .journal
            .update
            .as_ref()
            .filter(|_| self.journal.is_busy());
        self.draining
            .as_ref()
            .map(|waiting| (waiting, Phase::Draining))
            .or(update.map(|update| (&update.assignment, update.phase())))
    }

    /// Whether the next call waits for nothing that systemd has yet to start.
    pub fn is_self_sufficient(&self) -> bool {
        let update = self.journal.update.as_ref();
        update.is_some_and(|update| !self.resumed || update.step == Step::Switch)
    }

    /// Takes one step. After an error, call it again.
    pub async fn advance(&mut self, request: &Request) -> Result<Next> {
        self.draining = None;
        self.heard = !request.node.is_empty();
        if !self.resumed {
            self.resume()?;
            return Ok(Next::Now);
        }
        let open = |order: &&Order| {
            let last = self.journal.last.as_ref();
            last.is_none_or(|last| last.assignment != order.assignment)
        };
        let order = request.order.as_ref().filter(open);
        if let Some(order) = order.filter(|_| !self.journal.is_busy()) {
            return self.begin(request, order).await;
        }
        let Some(update) = self.journal.update.clone() else {
            return Ok(Next::Idle);
        };
        let (script, order) = (self.script(&update)?, request.order.as_ref());
        let stepped = self.take_step(update.clone(), &script, order).await;
        match stepped {
            Err(error) if update.undo.is_none() && self.journal.update.is_some() => {
                tracing::warn!("undoing the update to {}: {error:#}", update.assignment);
                self.record(update.failed(format!("{error:#}"), self.now()))
            }
            stepped => stepped,
        }
    }

    async fn take_step(
        &mut self,
        update: Update,
        script: &Script,
        order: Option<&Order>,
    ) -> Result<Next> {
        let other = order.filter(|order| order.assignment != update.assignment);
        let can_turn = update.step != Step::Commit && self.step.reboot_asked.is_none();
        if let Some(other) = other.filter(|_| update.undo.is_none() && can_turn) {
            return self.put_off(update, format!("{} took its place", other.assignment));
        }
        let (Some(machine), Some(trial)) = (self.host.machine, &script.trial) else {
            return self.step_offline(update, script);
        };
        // Something may have uncordoned the node since the drain.
        let disrupts = update.step == Step::Act
            || update.step == Step::Reboot && can_turn && !script.stops_kubelet();
        if disrupts && script.drains && update.undo.is_none() && order.is_some_and(|o| !o.drained) {
            // Untried files do not stay in place for a drain that may never come.
            let Some(left) = trial.timeout.0.checked_sub(self.now().since(&update.since)) else {
                return self.put_off(update, "the node is drained no more".into());
            };
            self.draining = Some(update.assignment);
            return Ok(Next::After(left + Duration::from_millis(1)));
        }
        match update.step {
            Step::Switch => self.switch(machine, update, script).await,
            Step::Act => self.act(machine, update, script, trial).await,
            Step::Reboot => self.reboot(machine, update, trial).await,
            Step::Verify => self.verify(machine, update, script, trial).await,
            Step::Commit => self.commit(machine, update, script).await,
            Step::AwaitServer | Step::GivenUp => {
                self.watch(machine, update, script, trial, other).await
            }
        }
    }

    /// Undoes an update that has not failed.
    fn put_off(&mut self, update: Update, reason: String) -> Result<Next> {
        tracing::info!("undoing the update to {}: {reason}", update.assignment);
        let undo = Undo {
            reason,
            superseded: true,
            ..Undo::default()
        };
        self.record(update.undone(undo, self.now()))
    }

    fn resume(&mut self) -> Result<()> {
        match (self.journal.update.clone(), self.host.machine) {
            (None, _) => self.sweep(),
            (Some(_), None) => {}
            (Some(update), Some(machine)) => {
                let (script, directory) = (self.script(&update)?, &self.host.store.directory);
                let mut update = update.resumed(&script, self.now());
                if files::thaw(self.host.tree(), machine, [&**directory])? && update.undo.is_none()
                {
                    let reason = format!("boot: it left {directory} read-only");
                    update = update.failed(reason, self.now());
                }
                self.record(update)?;
            }
        }
        self.resumed = true;
        Ok(())
    }

    fn now(&self) -> Moment {
        self.host.machine.map(M::now).unwrap_or_default()
    }

    fn script(&mut self, update: &Update) -> Result<Rc<Script>> {
        let script = match self.script.take() {
            Some(script) => script,
            None => Rc::new(self.host.store.value(&update.script)?),
        };
        Ok(self.script.insert(script).clone())
    }

    /// Nothing is done on the word of a change until it is on the disk.
    pub fn amend(&mut self, change: impl FnOnce(&mut Journal)) -> Result<()> {
        let (store, mut journal) = (self.host.store, self.journal.clone());
        change(&mut journal);
        let saved = store.save(&journal).or_else(|error| {
            tracing::warn!("{error:#}; freeing the reserve");
            store.release()?;
            store.save(&journal)
        });
        saved.context("cannot keep the journal")?;
        self.journal = journal;
        Ok(())
    }

    fn record(&mut self, update: Update) -> Result<Next> {
        let way = update.undo.as_ref().map_or("update", |_| "undo");
        tracing::info!(config = %update.assignment, "{way}: {:?}", update.step);
        self.amend(|journal| journal.update = Some(update))?;
        self.step = StepMemory::default();
        Ok(Next::Now)
    }

    fn go_to(&mut self, update: Update, step: Step) -> Result<Next> {
        self.record(update.at(step, self.now()))
    }

    /// Commits the update, or closes its undo.
    fn end(&mut self, update: Update, script: &Script) -> Result<Next> {
        let asked = script.reboot_when.as_deref().filter(|_| script.reboots());
        let answered = asked.map(|path| sentinel::token(self.host.tree(), path));
        let mut notes = [&script.notes[..], &self.step.notes].concat();
        if let Some(machine) = self.host.machine.filter(|_| update.undo.is_none()) {
            notes.extend(sysctls::unmet(machine, self.host.tree(), script));
        }
        let (assignment, given_up) = (update.assignment, update.step == Step::GivenUp);
        let ending = update.undo.as_ref().map_or("kept", |_| "undone");
        tracing::info!(config = %assignment, "the update is {ending}");
        self.amend(|journal| {
            journal.update = None;
            let current = journal.current.as_ref();
            let arrived = current.is_some_and(|c| c.name == assignment.config);
            let outcome = match update.undo {
                None => {
                    let (name, record) = (assignment.config.clone(), script.record.clone());
                    journal.current = Some(Current { name, record });
                    Outcome::Done
                }
                Some(_) if given_up && arrived && !assignment.is_reboot() => Outcome::Done,
                Some(undo) if undo.superseded && !given_up => return,
                Some(Undo { reason, .. }) => {
                    journal.rollbacks += u64::from(!given_up);
                    Outcome::RolledBack { reason }
                }
            };
            if let Some(token) = answered {
                journal.answered_reboot = token;
            }
            journal.last = Some(Ended {
                assignment,
                outcome,
                notes,
            });
        })?;
        (self.script, self.step) = (None, StepMemory::default());
        self.sweep();
        Ok(Next::Now)
    }

    fn sweep(&self) {
        if let Err(error) = self.host.store.sweep(&self.journal) {
            tracing::warn!("cannot tidy the state directory: {error:#}");
        }
    }
}
