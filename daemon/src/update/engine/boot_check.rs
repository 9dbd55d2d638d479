//! A config that was kept with no reboot is on trial again at the next boot.
//! `way_back::blame` decides what follows if that boot fails.

use std::time::Duration;

use anyhow::Result;
use refit_proto::api::CheckId;

use super::{
    Engine, Next,
    verify::{BOOT_POLL, SLOW_POLL, explain},
    write::remount_writable,
};
use crate::{
    health::{Evaluator, Finding, Level, Verdict, is_boot_check},
    mailbox::Request,
    platform::{boot::command_line, kubernetes::control_plane},
    store::{Fallback, Moment, Recovery, Trial},
    update::Effects,
    way_back::{blame::FailedBoot, watch::ALONE_AFTER},
};

const STABLE_FOR: Duration = Duration::from_secs(10);

/// Long enough for the guard's stand-in to tell whether the pool is paused, if the daemon's pod cannot start.
const WAIT_FOR_POLICY: Duration = Duration::from_secs(45);
/// Kernel arguments with which someone asks for a boot without services.
const RESCUE: [&str; 7] = ["1", "S", "s", "single", "rescue", "-b", "emergency"];

/// The check of a boot, while it lasts.
pub(super) struct BootCheck {
    /// The trial of the update that had no reboot.
    trial: Trial,
    evaluator: Evaluator,
    began: Moment,
    /// When the evaluator began. It starts anew while only the API server is missing.
    evaluated_since: Moment,
    /// What has failed, while the node does nothing about it because it is paused.
    pub paused_on: Option<String>,
}

/// A site that has lost power brings up its network, its storage and its control plane in any order.
pub(super) fn may_be_outage(check: &str) -> bool {
    ![CheckId::Runtime, CheckId::Kubelet]
        .map(CheckId::label)
        .contains(&check)
}

pub(super) fn evaluator(trial: &Trial, fallback: &Fallback) -> Evaluator {
    let mut evaluator = Evaluator::new(
        fallback.reboot_timeout.unwrap_or(trial.reboot_timeout),
        STABLE_FOR,
    );
    evaluator.after_boot = true;
    evaluator.excused.clone_from(&fallback.excused);
    evaluator
}

/// The findings of a boot that have a local cause, and whether the API server is unreachable.
pub(super) async fn observe(
    machine: &impl Effects,
    trial: &Trial,
    fallback: &Fallback,
    needs_server: bool,
) -> (Vec<Finding>, bool) {
    let mut findings = machine.observe(&trial.after.without_unit_checks()).await;
    let is_cut_off = findings
        .iter()
        .any(|finding| finding.level == Level::Unreachable);
    findings.retain(|finding| {
        is_boot_check(&finding.check) || needs_server && finding.level == Level::Unreachable
    });
    if is_cut_off && fallback.had_default_route && !machine.has_default_route() {
        findings.push(
            Finding::named(CheckId::Boot, "network")
                .with(Level::Failing, "the node has no default route"),
        );
    }
    (findings, is_cut_off)
}

impl<M: Effects> Engine<'_, M> {
    pub fn is_checking_boot(&self) -> bool {
        self.boot_check.is_some() && self.journal.going_back().is_none()
    }

    /// The last config that booted, if this boot has yet to be checked.
    pub(super) fn unchecked_boot(&self) -> Option<&Fallback> {
        let (machine, fallback) = self.host.machine.zip(self.journal.fallback.as_ref())?;
        // The API server may seem to be away because an earlier update has broken the network.
        let update = self.journal.update.as_ref();
        let is_free = self.journal.going_back().is_none()
            && update.is_none_or(|update| update.state.only_waits());
        (fallback.boot != machine.now().boot && is_free).then_some(fallback)
    }

    /// Takes one step in checking this boot. `None` if it needs no check.
    pub(super) async fn check_boot(&mut self, request: &Request) -> Result<Option<Next>> {
        let (checking, now) = (self.boot_check.take(), self.now());
        let fallback = self.unchecked_boot().cloned();
        let Some((machine, fallback)) = self.host.machine.zip(fallback) else {
            return Ok(None);
        };
        let mut check = match checking {
            Some(check) => check,
            None => match self.stored_trial(&fallback.transaction)? {
                Some(trial) => BootCheck {
                    evaluator: evaluator(&trial, &fallback),
                    trial,
                    began: now.clone(),
                    evaluated_since: now.clone(),
                    paused_on: None,
                },
                None => return self.close_boot_check(None).map(Some),
            },
        };
        let (findings, is_cut_off) = observe(machine, &check.trial, &fallback, false).await;
        check.evaluator.timeout = fallback
            .reboot_timeout
            .unwrap_or(check.trial.reboot_timeout);
        check.paused_on = None;
        let was_cut_off = fallback
            .recovery
            .as_ref()
            .is_some_and(|recovery| recovery.check == CheckId::ApiServer.label());
        let longest_cut_off = if was_cut_off {
            check.evaluator.timeout
        } else {
            ALONE_AFTER.max(check.evaluator.timeout)
        };
        let elapsed = now.since(&check.evaluated_since);
        let finding = match check.evaluator.evaluate(&findings, elapsed) {
            Verdict::Unhealthy(finding) => finding,
            Verdict::Healthy if !is_cut_off => {
                tracing::info!("the node has booted, and is healthy");
                if let Some(Recovery { reason, .. }) = &fallback.recovery {
                    let note = format!(
                        "a boot failed ({reason}), and the config stays because the node has since passed the same checks with it"
                    );
                    self.amend(|journal| journal.add_note(note))?;
                }
                let kept = fallback.updated_since.then_some(fallback);
                return self.close_boot_check(kept).map(Some);
            }
            Verdict::Healthy
                if now.since(&check.began) > longest_cut_off
                    && !self.runs_control_plane(&check.trial)? =>
            {
                Finding::good(CheckId::ApiServer)
                    .with(Level::Failing, "it has not answered since the boot")
            }
            // There is no verdict while the API server is unreachable.
            verdict => {
                if verdict == Verdict::Healthy {
                    (check.evaluator, check.evaluated_since) =
                        (evaluator(&check.trial, &fallback), now);
                }
                self.boot_check = Some(check);
                let pause = if is_cut_off { SLOW_POLL } else { BOOT_POLL };
                return Ok(Some(Next::After(pause)));
            }
        };
        let directory = &*self.host.store.directory;
        remount_writable(self.host.tree(), machine, [directory])?;
        if self.is_under_maintenance(machine, &check.trial).await? {
            return self.close_boot_check(Some(fallback)).map(Some);
        }
        // A pause counts only where the node can also hear of its end.
        let is_paused = request.policy.is_paused && !is_cut_off;
        let awaits_policy = check.trial.from_cluster
            && request.node.is_empty()
            && now.since(&check.began) < WAIT_FOR_POLICY;
        if is_paused || awaits_policy {
            check.paused_on = is_paused.then_some(finding.check);
            self.boot_check = Some(check);
            return Ok(Some(Next::After(SLOW_POLL)));
        }
        let reason = self.redact(&explain(machine, &finding, elapsed + SLOW_POLL).await);
        let failed = FailedBoot {
            boot: now.boot,
            check: finding.check,
            reason,
        };
        self.respond(fallback, failed, check.trial).await?;
        Ok(Some(Next::Now))
    }

    /// `kept` is the fallback for the next boot, if this boot has not proved the current config.
    fn close_boot_check(&mut self, kept: Option<Fallback>) -> Result<Next> {
        let boot = self.now().boot;
        self.amend(|journal| {
            journal.fallback = kept.map(|kept| Fallback {
                boot,
                updated_since: false,
                recovery: None,
                ..kept
            })
        })?;
        self.collect_garbage(true);
        Ok(Next::Now)
    }

    /// Someone may be repairing such a node in an outage, and a reboot would interrupt that.
    pub(super) fn runs_control_plane(&self, trial: &Trial) -> Result<bool> {
        let kubelet = trial.after.kubelet.as_ref();
        let Some(directory) = kubelet.and_then(|kubelet| kubelet.static_pods.as_ref()) else {
            return Ok(false);
        };
        let mut manifests = self.host.tree().list(directory)?.into_iter();
        Ok(
            manifests
                .any(|name| control_plane::component(&format!("{directory}/{name}")).is_some()),
        )
    }

    /// Whether someone meant this boot to have no kubelet.
    pub(super) async fn is_under_maintenance(&self, machine: &M, trial: &Trial) -> Result<bool> {
        let mut arguments = command_line::words(&machine.facts()?.command_line).into_iter();
        let is_rescue = |word: String| {
            RESCUE.contains(
                &word
                    .trim_start_matches("systemd.unit=")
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
}
