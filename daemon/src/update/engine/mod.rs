//! Drives an update through its states. Each state is in the journal before its
//! work begins, and that work may be done twice, so the process can die anywhere.

mod activate;
mod begin;
mod boot_check;
mod check;
mod end;
mod experiment;
mod failed_boot;
mod fallback;
mod fetching;
mod going_back;
mod repair;
mod secrets;
mod tasks;
mod unrestored;
mod verify;
mod watch;
mod write;

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use anyhow::{Context, Result};
use refit_proto::{
    node::{Assignment, CheckReport, Phase},
    text,
};

use super::{Fetched, Host, Redactor};
use crate::{
    disk::Digest,
    health::{Checker, Evaluator, workloads::Amounts},
    mailbox::{Order, Request},
    operation::{Direction, Kind, Node},
    store::{
        Cause, Journal, Moment, Restored, State, Step, Transaction, Trial, UndoReboot, Update,
    },
    update::Effects,
};

const POLL: Duration = Duration::from_secs(1);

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
    /// Whether a save has failed, so that the journal on the disk may differ from the one in memory.
    unsaved: bool,
    transaction: Option<Rc<Transaction>>,
    /// Whether the journal knows of this start of the process.
    resumed: bool,
    /// Whether `refitd run` has reached the cluster in this boot.
    sync_is_up: bool,
    /// The assignment that can go on only after a drain.
    draining: Option<Assignment>,
    /// The request whose order was last found to need a drain.
    needs_drain: Option<Request>,
    /// The assignment whose preparation keeps meeting transient errors, and since when.
    retrying: Option<(Assignment, Moment)>,
    /// What the store holds for an assignment that has not begun.
    fetched: Option<(Assignment, Rc<Fetched>)>,
    outage: Option<fetching::Outage>,
    /// What the pods took when the node first asked to be drained for an assignment.
    usage_before_drain: Option<(Assignment, Amounts)>,
    boot_check: Option<boot_check::BootCheck>,
    watching: Option<watch::Watching>,
    checked: Option<CheckReport>,
    /// The token of the last repair whose packages have been handled.
    repaired: Option<String>,
    redactor: Redactor,
    scratch: Scratch,
}

/// What a state remembers between attempts, and can do without after a restart.
#[derive(Default)]
struct Scratch {
    evaluator: Option<Evaluator>,
    checker: Checker,
    errors: u32,
    reboot_asked: Option<Moment>,
    /// When the findings last looked like an outage.
    outage_seen: Option<Moment>,
    /// Whether the units that the boot left out have been started.
    tried_units: bool,
    /// Whether a kubelet and a runtime that were down have been started.
    tried_kubelet: bool,
    /// What the user should know of the last findings.
    notes: Vec<String>,
    /// The checks that have long held up the trial, each with what it found at first.
    awaited: BTreeMap<String, String>,
}

/// An update in progress on a running node.
struct Run<'r, M> {
    machine: &'r M,
    update: Update,
    transaction: &'r Transaction,
    trial: &'r Trial,
}

impl<'a, M: Effects> Engine<'a, M> {
    /// The caller holds the store's lock.
    pub fn open(host: Host<'a, M>) -> Result<Self> {
        // First, so that a store of a later format is refused untouched.
        let journal = host.store.journal()?;
        host.store.initialize()?;
        Ok(Self {
            host,
            repaired: journal.repaired.clone(),
            journal,
            unsaved: false,
            transaction: None,
            resumed: false,
            sync_is_up: false,
            draining: None,
            needs_drain: None,
            retrying: None,
            fetched: None,
            outage: None,
            usage_before_drain: None,
            boot_check: None,
            watching: None,
            checked: None,
            redactor: Redactor::default(),
            scratch: Scratch::default(),
        })
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// What the node is working on.
    pub fn activity(&self) -> Option<(&Assignment, Phase)> {
        let update = self.journal.running().filter(|_| self.journal.is_busy());
        let draining = self.draining.as_ref().map(|order| (order, Phase::Draining));
        let downloading = self
            .outage
            .as_ref()
            .map(|outage| (&outage.assignment, Phase::Downloading));
        let updating = update.map(|update| (&update.assignment, update.state.phase()));
        draining.or(updating).or(downloading)
    }

    /// Why the node is not getting on with its download or its trial.
    pub fn detail(&self) -> Option<String> {
        let checks = text::some_of(self.scratch.awaited.values(), 3);
        let is_awaited = !checks.is_empty() && self.journal.is_busy();
        let outage = self.outage.as_ref().map(|outage| outage.detail.clone());
        let paused_on = self
            .boot_check
            .as_ref()
            .and_then(|check| check.paused_on.as_ref());
        let paused = paused_on.map(|check| format!("this boot has failed the check {check}; the node reboots once it and its pool are resumed"));
        let going_back = self.journal.experiment().map(|experiment| {
            let check = &experiment.suspect.check;
            format!(
                "the node tries its earlier config, to see whether the check {check} passes there"
            )
        });
        outage
            .or(going_back)
            .or(paused)
            .or_else(|| is_awaited.then(|| format!("waiting for the check {checks}")))
    }

    /// Whether the next call has work that a boot must wait for. That work
    /// needs nothing that systemd has yet to start.
    pub fn precedes_services(&self) -> bool {
        self.journal
            .running()
            .is_some_and(|update| !self.resumed || update.state.precedes_services())
    }

    /// After how long a hang the node should now be reset, if at all.
    pub fn watchdog_timeout(&mut self) -> Option<Duration> {
        let update = self.journal.running()?.clone();
        if update.state == State::Writing || update.state.only_waits() {
            return None;
        }
        self.transaction(&update).ok()?.trial.as_ref()?.watchdog
    }

    /// Takes one step. After an error, call it again.
    pub async fn advance(&mut self, request: &Request) -> Result<Next> {
        let draining = self.draining.take();
        self.sync_is_up = !request.node.is_empty() && !request.from_standby;
        if !self.resumed {
            self.resume().await?;
            return Ok(Next::Now);
        }
        if self.unsaved && !self.journal.is_busy() {
            self.amend_or_warn(|_| {});
        }
        self.remember_reboot_timeout(request);
        if let Some(next) = self.repeat_boot().await? {
            return Ok(next);
        }
        let order = request.order.as_ref().filter(|_| self.has_order(request));
        // A boot is still checked, and a failed undo still watched, while a server is down.
        let pause = self.pause_for(order);
        let (order, draining) = match pause {
            Some(_) => (None, None),
            None => (order, draining),
        };
        // The future is so large that its copies on the callers' stacks add up to megabytes.
        let next = Box::pin(self.dispatch(request, order, draining)).await?;
        Ok(pause.map_or(next, |pause| next.at_most(pause)))
    }

    /// `order` is the request's order, if the node has yet to begin it.
    async fn dispatch(
        &mut self,
        request: &Request,
        order: Option<&Order>,
        draining: Option<Assignment>,
    ) -> Result<Next> {
        let retrying = self.retrying.take();
        if let Some(order) = order.filter(|_| !self.journal.is_busy()) {
            if self.needs_drain.as_ref() == Some(request) && self.is_checking_itself() {
                return self.check_until_drained(request, order).await;
            }
            self.needs_drain = None;
            self.interrupt_watch().await;
            let retrying = retrying.filter(|(assignment, _)| *assignment == order.assignment);
            return self
                .begin(request, order, retrying.map(|(_, since)| since))
                .await;
        }
        self.needs_drain = None;
        if let Some(next) = self.begin_repair(request).await? {
            return Ok(next);
        }
        if let Some(next) = self.check_boot(request).await? {
            return Ok(next);
        }
        if self.answer_check(request).await {
            self.draining = draining;
            return Ok(Next::Now);
        }
        let Some(update) = self.journal.running().cloned() else {
            return self.watch(request, draining).await;
        };
        let transaction = self.transaction(&update)?;
        // Orders are ignored while the node goes back after a failed boot, or with no drain.
        let order = request.order.as_ref();
        let is_undrained = update
            .experiment
            .as_ref()
            .is_some_and(|experiment| experiment.is_undrained);
        let order = order.filter(|_| self.journal.going_back().is_none() && !is_undrained);
        match self.take_step(update.clone(), &transaction, order).await {
            Err(error) if update.state.direction() == Direction::Apply => {
                self.undo(update, Cause::Failed, format!("{error:#}"))
            }
            stepped => stepped,
        }
    }

    /// Whether the node has a boot to check, or a watch to keep.
    fn is_checking_itself(&self) -> bool {
        self.unchecked_boot().is_some()
            || self.journal.watch.is_some() && self.journal.update.is_none()
    }

    /// A node whose boot has failed, or that its last config has cut off, may never be drained.
    async fn check_until_drained(&mut self, request: &Request, order: &Order) -> Result<Next> {
        let next = match self.check_boot(request).await? {
            Some(next) => next,
            None => self.watch(request, None).await?,
        };
        self.draining = Some(order.assignment.clone()).filter(|_| !self.journal.is_busy());
        Ok(next)
    }

    async fn take_step(
        &mut self,
        update: Update,
        transaction: &Transaction,
        order: Option<&Order>,
    ) -> Result<Next> {
        let other = order.filter(|order| order.assignment != update.assignment);
        let can_turn_back = matches!(update.state, State::Writing | State::Trying { .. })
            && self.scratch.reboot_asked.is_none();
        if let Some(other) = other.filter(|_| can_turn_back) {
            let reason = format!("{} took its place", other.assignment);
            return self.undo(update, Cause::Superseded, reason);
        }
        let (Some(machine), Some(trial)) = (self.host.machine, &transaction.trial) else {
            return self.write_offline(update, transaction).await;
        };
        // Something may have uncordoned the node since the drain.
        let disrupts = transaction.drains()
            && matches!(
                update.state.step(),
                None | Some(Step::Activating | Step::Rebooting)
            );
        if can_turn_back && disrupts && order.is_some_and(|order| !order.drained) {
            // Untried files do not stay in place for a drain that may never come.
            let Some(left) = trial.timeout.checked_sub(self.now().since(&update.since)) else {
                let reason = "the node is no longer drained".into();
                return self.undo(update, Cause::Superseded, reason);
            };
            self.draining = Some(update.assignment);
            return Ok(Next::After(left + Duration::from_millis(1)));
        }
        let state = update.state.clone();
        let run = Run {
            machine,
            update,
            transaction,
            trial,
        };
        let is_going_back = self.journal.going_back().is_some();
        match state {
            State::Writing => self.write(run).await,
            State::Undoing {
                step: Step::Rebooting,
                undo,
                ..
            } if undo.reboot == Some(UndoReboot::AfterDrain)
                && self.scratch.reboot_asked.is_none()
                && (other.is_some() || order.is_none_or(|order| !order.drained)) =>
            {
                self.await_drain(run, undo, other)
            }
            State::Restoring { undo, again } => self.restore(run, undo, again).await,
            State::Undoing {
                step: Step::Verifying,
                undo,
                restored: Restored::ExceptUnmounted | Restored::ExceptErrors,
            } => self.enter(run.update, State::Restoring { undo, again: true }),
            State::Trying { step, .. } | State::Undoing { step, .. } => match step {
                Step::Activating => {
                    let reboots = if is_going_back {
                        run.reboots_to_go_back()
                    } else {
                        run.reboots().await?
                    };
                    self.activate(run, reboots).await
                }
                Step::Rebooting => self.reboot(run).await,
                Step::Booting => self.prepare_boot(run).await,
                Step::Verifying if is_going_back => self.verify_going_back(run).await,
                Step::Verifying => self.verify(run).await,
            },
            State::Committing => {
                for operation in &transaction.operations {
                    operation.commit(&self.node(&run)).await?;
                }
                if is_going_back {
                    self.stay_on_old_config(run)
                } else {
                    self.keep(run)
                }
            }
            State::AwaitingServer { reason } | State::UndoFailed { reason } if is_going_back => {
                self.end_return(&reason)
            }
            State::AwaitingServer { reason } => self.await_server(run, reason, other).await,
            State::UndoFailed { .. } => self.await_health(run).await,
        }
    }

    async fn resume(&mut self) -> Result<()> {
        self.load_secrets(None);
        match (self.journal.running().cloned(), self.host.machine) {
            (None, _) => self.collect_garbage(true),
            (Some(_), None) => {}
            (Some(update), Some(machine)) => {
                let directory = &self.host.store.directory;
                let boots = update.boots;
                let mut update = update.resume(self.now());
                if update.boots > boots.max(1)
                    && update.state.direction() == Direction::Apply
                    && self.watchdog_timeout().is_some()
                    && machine.watchdog_has_fired().await
                {
                    let reason = "boot: it hung, and the hardware watchdog reset the node";
                    update = update.undo(Cause::Failed, reason.into(), self.now());
                }
                if write::remount_writable(self.host.tree(), machine, [&**directory])?
                    && update.state.direction() == Direction::Apply
                {
                    let reason = format!("boot: it left {directory} read-only");
                    update = update.undo(Cause::Failed, reason, self.now());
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

    fn node<'r>(&self, run: &Run<'r, M>) -> Node<'r, M>
    where
        'a: 'r,
    {
        Node {
            store: self.host.store,
            machine: run.machine,
            direction: run.update.state.direction(),
        }
    }

    fn transaction(&mut self, update: &Update) -> Result<Rc<Transaction>> {
        let transaction = match self.transaction.take() {
            Some(transaction) => transaction,
            None => Rc::new(self.host.store.value(&update.transaction)?),
        };
        Ok(self.transaction.insert(transaction).clone())
    }

    fn stored_trial(&self, transaction: &Digest) -> Result<Option<Trial>> {
        Ok(self.host.store.value::<Transaction>(transaction)?.trial)
    }

    /// Nothing is done because of a change until that change is on the disk.
    pub fn amend(&mut self, change: impl FnOnce(&mut Journal)) -> Result<()> {
        let (store, mut journal) = (self.host.store, self.journal.clone());
        change(&mut journal);
        let saved = store.save(&journal).or_else(|error| {
            tracing::warn!("{error:#}; freeing the reserve");
            store.release_reserve()?;
            store.save(&journal)
        });
        self.unsaved = saved.is_err();
        saved.context("cannot save the journal")?;
        self.journal = journal;
        Ok(())
    }

    pub fn amend_or_warn(&mut self, change: impl FnOnce(&mut Journal)) {
        if let Err(error) = self.amend(change) {
            tracing::warn!("{error:#}");
        }
    }

    fn record(&mut self, update: Update) -> Result<Next> {
        tracing::info!(config = %update.assignment, "{}", update.state.name());
        self.amend(|journal| journal.set_running(update))?;
        self.scratch = Scratch::default();
        Ok(Next::Now)
    }

    fn enter(&mut self, update: Update, state: State) -> Result<Next> {
        self.record(update.enter(state, self.now()))
    }

    fn go_to(&mut self, update: Update, step: Step) -> Result<Next> {
        let state = update.state.clone().at(step);
        self.enter(update, state)
    }

    fn undo(&mut self, update: Update, cause: Cause, reason: String) -> Result<Next> {
        let reason = self.redact(&reason);
        tracing::warn!("undoing the update to {}: {reason}", update.assignment);
        self.record(update.undo(cause, reason, self.now()))
    }

    /// `keep_downloads` spares the downloads of an update that has not begun.
    fn collect_garbage(&mut self, keep_downloads: bool) {
        self.fetched = None;
        if !self.unsaved
            && !self.journal.is_busy()
            && let Err(error) = self
                .host
                .store
                .collect_garbage(&self.journal, keep_downloads)
        {
            tracing::warn!("cannot clean up the state directory: {error:#}");
        }
    }
}
