//! Which secrets a running unit may have read, and so printed.

use anyhow::Result;

use super::Engine;
use crate::{
    mailbox::Resolved,
    store::{Config, Objects, Transaction},
    update::{Effects, Redactor},
};

impl<M: Effects> Engine<'_, M> {
    /// For any text that leaves the engine and may quote a log, a file or a program.
    pub fn redact(&self, text: &str) -> String {
        self.redactor.redact(text)
    }

    /// Reads the secrets of the current config, of the earlier configs, and of the update or the order.
    /// A damaged store must not stop an undo, so an unreadable config is skipped.
    pub(super) fn load_secrets(&mut self, ordered: Option<&Resolved>) {
        let (store, journal) = (self.host.store, &self.journal);
        let mut redactor = Redactor::default();
        let mut add = |config: Result<Config>, pending: &Objects| {
            if config
                .and_then(|config| redactor.add(store, &config, pending))
                .is_err()
            {
                tracing::warn!("cannot read a stored config, so its secrets are not known");
            }
        };
        let stored = &Objects::default();
        add(
            store
                .record(journal)
                .and_then(|record| store.config(&record)),
            stored,
        );
        for earlier in journal.earlier_configs() {
            add(store.config_at(earlier.config.as_ref()), stored);
        }
        if let Some(update) = journal.running() {
            let transaction = store.value::<Transaction>(&update.transaction);
            add(
                transaction
                    .and_then(|transaction| store.config(&store.value(&transaction.record)?)),
                stored,
            );
        }
        if let Some(Resolved {
            config, contents, ..
        }) = ordered
        {
            add(Ok(config.clone()), contents);
        }
        self.redactor = redactor;
    }
}
