//! Which secrets a running unit may have read, and so printed.

use anyhow::Result;

use super::Engine;
use crate::{
    health::Observe,
    mailbox::Resolved,
    store::{Config, Objects, Transaction},
    update::Redactor,
};

impl<M: Observe> Engine<'_, M> {
    /// For any text that leaves the engine and may quote a log, a file or a program.
    pub fn redact(&self, text: &str) -> String {
        self.redactor.redact(text)
    }

    /// Reads those of the current config, of those that the node may go back to, and of the update or the
    /// order. A damaged store must not stop an undo, so this goes on past what it cannot read.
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
                transaction.and_then(|it| store.config(&store.value(&it.record)?)),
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
