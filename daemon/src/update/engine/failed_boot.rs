//! What a node does first about a failed boot: it repeats the boot, or begins to go back.

use std::time::Duration;

use anyhow::Result;

use super::{Engine, Next, activate::REBOOT_POLL};
use crate::{
    store::{Fallback, RecoveryState, Trial},
    sys,
    update::Effects,
    way_back::blame::{self, FailedBoot, Response},
};

/// logind lets other programs' shutdown locks, such as the kubelet's, delay a reboot.
const UNTIL_SHUTDOWN_BEGINS: Duration = Duration::from_secs(300);

impl<M: Effects> Engine<'_, M> {
    /// `passed` is the trial that the current config passed.
    pub(super) async fn respond(
        &mut self,
        fallback: Fallback,
        failed: FailedBoot,
        passed: Trial,
    ) -> Result<()> {
        let reason = failed.reason.clone();
        match blame::respond(fallback.recovery.clone(), failed) {
            Response::RepeatBoot(recovery) => {
                tracing::warn!(
                    "the boot has failed, so it is repeated on the same config: {reason}"
                );
                // The next boot begins on the current config, whatever this boot began on.
                let fallback = Fallback {
                    recovery: Some(recovery),
                    updated_since: false,
                    ..fallback
                };
                self.amend(|journal| journal.fallback = Some(fallback))
            }
            Response::GoBack(recovery) => {
                tracing::warn!(
                    "the boot has failed again, so the last config that booted is tried: {reason}"
                );
                match self.begin_going_back(fallback, recovery, passed).await {
                    Err(error) if !sys::is_transient(&error) => {
                        let error = self.redact(&format!("{error:#}"));
                        self.abandon_fallback(format!("the boot failed ({reason}), and the last config that booted was not tried: {error}"))
                    }
                    result => result,
                }
            }
        }
    }

    /// Ends a boot that is to be repeated. `None` if the running boot is not to be repeated.
    pub(super) async fn repeat_boot(&mut self) -> Result<Option<Next>> {
        let now = self.now();
        let is_due = matches!(self.journal.recovery_state(), Some(RecoveryState::Repeating { boot }) if *boot == now.boot);
        let Some(machine) = self.host.machine.filter(|_| is_due) else {
            return Ok(None);
        };
        let asked = match self
            .scratch
            .reboot_asked
            .as_ref()
            .map(|then| now.since(then))
        {
            None => machine.reboot(false).await,
            Some(waited) if waited < UNTIL_SHUTDOWN_BEGINS || machine.is_shutting_down().await => {
                return Ok(Some(Next::After(REBOOT_POLL)));
            }
            Some(_) => Err(anyhow::anyhow!("the shutdown has not begun")),
        };
        self.scratch.reboot_asked = Some(now);
        if let Err(error) = asked {
            tracing::warn!("forcing the reboot: {error:#}");
            if let Err(error) = machine.reboot(true).await {
                // The node must go on taking orders, and the config may be why it cannot reboot.
                tracing::warn!("cannot repeat the boot: {error:#}");
                self.amend(|journal| {
                    journal.failed_reboots += 1;
                    journal
                        .recovery_state()
                        .into_iter()
                        .for_each(|state| *state = RecoveryState::Checking);
                })?;
                self.scratch.reboot_asked = None;
            }
        }
        Ok(Some(Next::After(REBOOT_POLL)))
    }
}
