//! A config that was kept with no reboot is on trial again at the next boot. If
//! that boot fails, the node tries the last config that booted.

use std::time::Duration;

use anyhow::{Context, Result};
use refit_proto::{
    node::{Assignment, Attempt, Outcome},
    paths::FIRST_CONFIG,
};

use super::{
    Engine, Next, Run, Scratch,
    verify::{BOOT_POLL, SLOW_POLL, explain},
    write::remount_writable,
};
use crate::{
    boot::command_line,
    health::{BOOT_CHECKS, Evaluator, Finding, Level, NODE_CHECK, Observe, Verdict},
    mailbox::{Order, Origin, Request, Resolved, Target},
    operation::Direction,
    store::{
        Cause, Current, Ended, Fallback, FallbackAttempt, Journal, Moment, State, Transaction,
        Trial, Update,
    },
    sys,
    update::prepare,
};

const STABLE_FOR: Duration = Duration::from_secs(10);
const MAX_ERRORS: u32 = 3;

/// Kernel arguments with which someone asks for a boot without services.
const RESCUE: [&str; 7] = ["1", "S", "s", "single", "rescue", "-b", "emergency"];

/// The check of a boot, while it lasts.
pub(super) struct BootCheck {
    /// That of the update which had no reboot.
    trial: Trial,
    evaluator: Evaluator,
    began: Moment,
}

impl BootCheck {
    fn new(trial: Trial, fallback: &Fallback, began: Moment) -> Self {
        let evaluator = evaluator(&trial, fallback);
        Self {
            trial,
            evaluator,
            began,
        }
    }
}

fn evaluator(trial: &Trial, fallback: &Fallback) -> Evaluator {
    let mut evaluator = Evaluator::new(trial.reboot_timeout, STABLE_FOR);
    evaluator.after_boot = true;
    evaluator.excused.clone_from(&fallback.excused);
    evaluator
}

/// What of a boot has a local cause, and whether the API server is away.
async fn observe(
    machine: &impl Observe,
    trial: &Trial,
    fallback: &Fallback,
) -> (Vec<Finding>, bool) {
    let mut findings = machine.observe(&trial.after.without_unit_checks()).await;
    let is_cut_off = findings.iter().any(|it| it.level == Level::Unreachable);
    // Only the API server can show that a Node which was not Ready now is.
    let needs_server = fallback
        .attempt
        .as_ref()
        .is_some_and(|it| it.check == NODE_CHECK);
    findings.retain(|it| {
        BOOT_CHECKS.contains(&&*it.check) || needs_server && it.level == Level::Unreachable
    });
    if is_cut_off && fallback.had_default_route && !machine.has_default_route() {
        findings
            .push(Finding::good("network").with(Level::Failing, "the node has no default route"));
    }
    (findings, is_cut_off)
}

impl<M: Observe> Engine<'_, M> {
    pub fn is_checking_boot(&self) -> bool {
        self.boot_check.is_some() && self.journal.update.is_none()
    }

    /// The last config that booted, if this boot has yet to be checked.
    pub(super) fn unchecked_boot(&self) -> Option<&Fallback> {
        let (machine, fallback) = self.host.machine.zip(self.journal.fallback.as_ref())?;
        // The API server may seem to be away because an earlier update has broken the network.
        let only_waits = |it: &Update| {
            matches!(
                it.state,
                State::AwaitingServer { .. } | State::UndoFailed { .. }
            )
        };
        let is_free = self.journal.update.as_ref().is_none_or(only_waits);
        (fallback.boot != machine.now().boot && is_free).then_some(fallback)
    }

    /// What the journal is to remember once this update is kept.
    pub(super) fn fallback_after(
        &self,
        update: &Update,
        transaction: &Transaction,
    ) -> Result<Option<Fallback>> {
        let needs_boot = transaction.trial.is_some() && !transaction.reboots();
        let Some(machine) = self.host.machine.filter(|_| needs_boot) else {
            return Ok(None);
        };
        if self.journal.current.is_none() && self.host.tree().stat(FIRST_CONFIG)?.is_some() {
            // The node was provisioned with this config, and has booted on no other.
            return Ok(None);
        }
        let own = Fallback {
            name: self.journal.current.as_ref().map(|it| it.name.clone()),
            config: self.host.store.record(&self.journal)?.config,
            boot: machine.now().boot,
            updated_since: false,
            transaction: update.transaction.clone(),
            excused: self.scratch.excused.clone(),
            had_default_route: machine.has_default_route(),
            errors: 0,
            attempt: None,
        };
        Ok(Some(match self.journal.fallback.clone() {
            None => own,
            Some(Fallback {
                name, config, boot, ..
            }) if boot == own.boot => Fallback {
                name,
                config,
                ..own
            },
            // This boot may have failed, and the trial has then excused that.
            Some(earlier) => Fallback {
                updated_since: true,
                ..earlier
            },
        }))
    }

    /// Takes one step in checking this boot. `None` if it needs no check.
    pub(super) async fn check_boot(&mut self) -> Result<Option<Next>> {
        let (checking, now) = (self.boot_check.take(), self.now());
        let fallback = self.unchecked_boot().cloned();
        let Some((machine, fallback)) = self.host.machine.zip(fallback) else {
            return Ok(None);
        };
        let mut check = match checking {
            Some(check) => check,
            None => match self
                .host
                .store
                .value::<Transaction>(&fallback.transaction)?
                .trial
            {
                Some(trial) => BootCheck::new(trial, &fallback, now.clone()),
                None => return self.close_boot_check(None).map(Some),
            },
        };
        let (findings, is_cut_off) = observe(machine, &check.trial, &fallback).await;
        let elapsed = now.since(&check.began);
        let finding = match check.evaluator.evaluate(&findings, elapsed) {
            Verdict::Unhealthy(finding) => finding,
            Verdict::Healthy if !is_cut_off => {
                tracing::info!("the node has booted, and is healthy");
                let kept = fallback.updated_since.then_some(fallback);
                return self.close_boot_check(kept).map(Some);
            }
            // With the API server away it is not known yet, for however long.
            verdict => {
                self.boot_check = Some(match verdict {
                    Verdict::Healthy => BootCheck::new(check.trial, &fallback, now),
                    _ => check,
                });
                let pause = if is_cut_off { SLOW_POLL } else { BOOT_POLL };
                return Ok(Some(Next::After(pause)));
            }
        };
        let directory = &*self.host.store.directory;
        remount_writable(self.host.tree(), machine, [directory])?;
        if self.is_under_maintenance(machine, &check.trial).await? {
            return self.close_boot_check(Some(fallback)).map(Some);
        }
        let reason = explain(machine, &finding, elapsed + SLOW_POLL).await;
        tracing::warn!("the boot has failed, so the last config that booted is tried: {reason}");
        match self
            .fall_back(fallback, check.trial, finding.check, &reason)
            .await
        {
            Err(error) if !sys::is_transient(&error) => {
                let note = format!(
                    "the boot failed ({reason}), and the last config that booted cannot be tried: {error:#}"
                );
                tracing::error!("{note}");
                self.amend(|journal| drop_fallback(journal, note))?;
            }
            result => result?,
        }
        Ok(Some(Next::Now))
    }

    /// `kept` is the fallback for the next boot, if this one has not proved the current config.
    fn close_boot_check(&mut self, kept: Option<Fallback>) -> Result<Next> {
        let boot = self.now().boot;
        self.amend(|journal| {
            journal.fallback = kept.map(|it| Fallback {
                boot,
                updated_since: false,
                ..it
            })
        })?;
        self.collect_garbage();
        Ok(Next::Now)
    }

    /// Whether someone meant this boot to have no kubelet.
    async fn is_under_maintenance(&self, machine: &M, trial: &Trial) -> Result<bool> {
        let mut arguments = command_line::words(&machine.facts()?.command_line).into_iter();
        let is_rescue = |it: String| {
            RESCUE.contains(
                &it.trim_start_matches("systemd.unit=")
                    .trim_end_matches(".target"),
            )
        };
        let Some(kubelet) = &trial.after.kubelet else {
            return Ok(arguments.any(is_rescue));
        };
        let state = machine.unit(&kubelet.unit).await?;
        let is_off = state.is_inactive() && (state.is_disabled || !state.exists());
        let was_reset = trial.from_cluster
            && !machine.in_emergency().await
            && self.host.tree().read(&kubelet.kubeconfig)?.is_none();
        Ok(arguments.any(is_rescue) || is_off || was_reset)
    }

    /// Begins the update back to the last config that booted, under the last assignment's name.
    async fn fall_back(
        &mut self,
        fallback: Fallback,
        passed: Trial,
        check: String,
        reason: &str,
    ) -> Result<()> {
        let store = self.host.store;
        let resolved = Resolved::stored(store.config_at(fallback.config.as_ref())?);
        let order = Order {
            assignment: Assignment {
                config: fallback.name.clone().unwrap_or_default(),
                attempt: Some(Attempt::Reboot(String::new())),
            },
            target: Target::Current,
            origin: Origin::FirstBoot,
            drained: true,
        };
        let mut prepared = prepare(
            &self.host,
            &self.journal,
            &Request::default(),
            &order,
            &resolved,
        )
        .await?;
        if let Some(trial) = &mut prepared.transaction.trial {
            (trial.before.node, trial.after.node) = (passed.after.node.clone(), passed.after.node);
            (trial.timeout, trial.reboot_timeout) = (passed.timeout, passed.reboot_timeout);
        }
        let digest = prepared.save(store)?;
        let waiting = self.journal.update.as_ref().map(|it| &it.assignment);
        let last = waiting.or(self.journal.last.as_ref().map(|it| &it.assignment));
        let assignment = last.cloned().unwrap_or(order.assignment);
        let update = Update::begin(assignment, digest, self.now());
        self.amend(|journal| {
            let attempt = FallbackAttempt {
                check,
                failed_too: false,
                reason: reason.to_owned(),
                interrupted: journal.update.replace(update),
            };
            journal.fallback = Some(Fallback {
                attempt: Some(attempt),
                ..fallback
            });
        })?;
        (self.transaction, self.scratch) = (None, Scratch::default());
        Ok(())
    }

    /// The boot on the old config gets the same checks as the one that failed.
    pub(super) async fn verify_fallback(&mut self, run: Run<'_, M>) -> Result<Next> {
        let applies = run.update.state.direction() == Direction::Apply;
        let Some(fallback) = self.journal.fallback.as_ref().filter(|_| applies) else {
            return self.end_fallback(run.update, run.transaction);
        };
        let (findings, _) = observe(run.machine, run.trial, fallback).await;
        let evaluator = self
            .scratch
            .evaluator
            .get_or_insert_with(|| evaluator(run.trial, fallback));
        match evaluator.evaluate(&findings, run.machine.now().since(&run.update.since)) {
            Verdict::Undecided => Ok(Next::After(BOOT_POLL)),
            Verdict::Healthy => self.end_fallback(run.update, run.transaction),
            Verdict::Unhealthy(Finding { check, detail, .. }) => {
                self.amend(|journal| {
                    let attempt = journal.fallback.as_mut().and_then(|it| it.attempt.as_mut());
                    attempt.into_iter().for_each(|it| it.failed_too = true);
                })?;
                self.undo(run.update, Cause::Failed, format!("{check}: {detail}"))
            }
        }
    }

    pub(super) fn end_fallback(
        &mut self,
        update: Update,
        transaction: &Transaction,
    ) -> Result<Next> {
        let mut fallback = self.journal.fallback.clone();
        let attempt = fallback.as_mut().and_then(|it| it.attempt.take());
        let (mut fallback, attempt) = fallback
            .zip(attempt)
            .context("the journal is damaged: it has no record of the failed boot")?;
        let again = update.state.undo_reason();
        if again.is_some() && !attempt.failed_too && fallback.errors < MAX_ERRORS {
            // The boot is checked anew. It may be one that began on the old config.
            (fallback.errors, fallback.updated_since) = (fallback.errors + 1, true);
            self.amend(|it| (it.update, it.fallback) = (attempt.interrupted, Some(fallback)))?;
            return Ok(self.forget_update());
        }
        let name = fallback.name;
        let current = self.journal.current.as_ref();
        let failed = current.map_or("its config", |it| &it.name);
        let (booted, reason) = (
            name.as_deref().unwrap_or("the empty config"),
            attempt.reason,
        );
        let message = match again {
            Some(again) => format!(
                "a boot failed ({reason}). The last config that booted, {booted}, did not help \
                 ({again}), so the node is on {failed} again"
            ),
            None => format!(
                "the first boot on {failed} failed, and the node is back on {booted}, the last \
                 config that booted. {reason}"
            ),
        };
        tracing::warn!("{message}");
        let has_helped = again.is_none();
        self.amend(|journal| {
            if !has_helped {
                journal.update = attempt.interrupted;
                return drop_fallback(journal, message);
            }
            (journal.update, journal.fallback) = (None, None);
            journal.rollbacks += 1;
            journal.current = name.map(|name| Current {
                name,
                record: transaction.record.clone(),
                transaction: None,
            });
            journal.last = Some(Ended {
                assignment: update.assignment,
                outcome: Outcome::RolledBack { reason: message },
                notes: Vec::new(),
            });
        })?;
        Ok(self.forget_update())
    }
}

fn drop_fallback(journal: &mut Journal, why: String) {
    journal.fallback = None;
    if let Some(last) = &mut journal.last {
        last.notes.push(why);
    }
}
