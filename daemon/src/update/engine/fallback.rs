//! Remembering the last config that booted.

use anyhow::Result;
use refit_proto::paths::FIRST_CONFIG;

use super::Engine;
use crate::{
    disk::Digest,
    health::is_boot_check,
    mailbox::Request,
    operation::Direction,
    store::{EarlierConfig, Fallback, Objects, Transaction, Update},
    update::{Effects, fallback_config},
};

impl<M: Effects> Engine<'_, M> {
    /// The fallback for the journal once this update has ended.
    pub(super) fn fallback_after(
        &self,
        update: &Update,
        transaction: &Transaction,
    ) -> Result<Option<Fallback>> {
        if update.state.direction() == Direction::Undo {
            return Ok(self.journal.fallback.clone());
        }
        let Some((machine, trial)) = self.host.machine.zip(transaction.trial.as_ref()) else {
            return Ok(None);
        };
        if transaction.reboots() {
            // A trial that excused the boot has not shown that it works, so it is still to be checked.
            let is_excused = trial.excused.iter().any(|check| is_boot_check(check));
            let earlier = self.journal.fallback.clone().filter(|_| is_excused);
            return Ok(earlier.map(|earlier| Fallback {
                updated_since: false,
                recovery: None,
                ..earlier
            }));
        }
        if self.journal.current.is_none() && self.host.tree().stat(FIRST_CONFIG)?.is_some() {
            // The node was provisioned with this config, and has booted on no other.
            return Ok(None);
        }
        let own = Fallback {
            earlier: self.current_as_earlier()?,
            boot: machine.now().boot,
            updated_since: false,
            transaction: update.transaction.clone(),
            excused: &update.at_verdict.failing & &trial.excused,
            had_default_route: machine.has_default_route(),
            reboot_timeout: Some(trial.reboot_timeout),
            recovery: None,
        };
        let mut fallback = match self.journal.fallback.clone() {
            None => own,
            // A check that began to fail after the first update of this boot may fail because of that update.
            Some(first) if first.boot == own.boot => Fallback {
                earlier: first.earlier,
                excused: &first.excused & &own.excused,
                had_default_route: first.had_default_route || own.had_default_route,
                ..own
            },
            // This boot may have failed, in which case the trial excused the failure.
            Some(earlier) => Fallback {
                updated_since: true,
                recovery: None,
                ..earlier
            },
        };
        fallback.earlier.packages = self.packages_back_from(transaction, &fallback.earlier)?;
        Ok(Some(fallback))
    }

    /// The config that the update in progress replaces.
    pub(super) fn current_as_earlier(&self) -> Result<EarlierConfig> {
        Ok(EarlierConfig {
            name: self.journal.config_name().map(str::to_owned),
            config: self.host.store.record(&self.journal)?.config,
            is_mixed: self.journal.current_is_mixed(),
            packages: None,
        })
    }

    /// Stores the way from this update's packages to those of an earlier config.
    pub(super) fn packages_back_from(
        &self,
        transaction: &Transaction,
        to: &EarlierConfig,
    ) -> Result<Option<Digest>> {
        let store = self.host.store;
        let Some(changes) = transaction.packages() else {
            return Ok(to.packages.clone());
        };
        let mut way_back = fallback_config::package_fallback(store, &self.journal, to)?;
        way_back.prepend(changes);
        let mut objects = Objects::default();
        let digest = objects.add_value(&way_back)?;
        store.put(&objects).map(|()| Some(digest))
    }

    /// Stores the pool's `rebootTimeout` when it changes, for a boot that cannot ask for it.
    pub(super) fn remember_reboot_timeout(&mut self, request: &Request) {
        let reboot_timeout = Some(request.policy.trial.reboot_timeout().0);
        let differs = |fallback: &Fallback| fallback.reboot_timeout != reboot_timeout;
        if !request.node.is_empty() && self.journal.fallback.as_ref().is_some_and(differs) {
            self.amend_or_warn(|journal| {
                journal
                    .fallback
                    .iter_mut()
                    .for_each(|fallback| fallback.reboot_timeout = reboot_timeout);
            });
        }
    }
}
