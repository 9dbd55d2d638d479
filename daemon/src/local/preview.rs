//! What `apply` would do, as far as that can be known without fetching anything.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use refit_proto::{
    config::{Checksum, Location, NodeConfig},
    plan::{Action, Comparison, OnNode, Plan},
};

use super::{Job, note, say};
use crate::{
    disk::Digest,
    machine::Live,
    mailbox::{PendingFile, Resolved},
    store::{Config, Entry, Journal, Store, Subject},
    update::{self, Fetched, Host, Prepared, Redactor},
};

/// Stands in for contents that are yet to be downloaded. Most programs read it as a comment.
const PLACEHOLDER: &str = "# This file is yet to be downloaded.\n";

#[derive(Default)]
pub(super) struct Preview {
    /// `None` if the config cannot be checked at all before something is fetched.
    prepared: Option<Prepared>,
    /// The downloads, the packages, and the entries that cannot be checked without them.
    unchecked: Vec<String>,
    /// What the packages' names and entries suggest.
    forecast: Plan,
    /// The downloads that have the placeholder.
    placeholders: Vec<Subject>,
    /// Whether packages may change.
    has_packages: bool,
    pub notes: Vec<String>,
}

/// The contents of a download, if the store or the file's own path has them.
fn known_contents(
    store: &Store,
    resolved: &mut Resolved,
    path: &str,
    file: &PendingFile,
) -> Result<Option<Digest>> {
    let download = &file.job.download;
    if let Some(digest) = store.downloaded(&download.identity())? {
        return Ok(Some(digest));
    }
    if let (Location::Url(url), None) = (&download.location, &download.member)
        && let Checksum::Sha256(digits) = &url.checksum
        && let Ok(path) = store.tree.resolve(path)
        && let Ok(live) = store.tree.item(&path)
        && let Some(digest) = live.contents().filter(|digest| digest.as_str() == digits)
    {
        resolved.contents.add_file(digest, &path);
        return Ok(Some(digest.clone()));
    }
    Ok(None)
}

impl Preview {
    pub async fn of(host: &Host<'_, Live>, job: &Job) -> Result<Self> {
        let (store, journal) = (host.store, host.store.journal()?);
        ensure!(
            !journal.is_busy(),
            "an update is unfinished; run `refitd recover` first"
        );
        let current = store.current_config(&journal)?;
        let mut preview = Self::default();
        let mut fetched = Fetched::as_it_is(job.config.clone());
        preview.add_downloads(store, &mut fetched.resolved)?;
        preview.add_packages(job, &current);
        fetched.resolved.config.packages = current.packages.clone();

        let mut redactor = Redactor::default();
        redactor.add(store, &job.config.config, &job.config.contents)?;

        let prepared = preview.prepare(host, &journal, job, fetched, &current);
        prepared.await.map_err(|error| {
            let reason = redactor.redact(&format!("{error:#}"));
            anyhow!("refused, and nothing was changed: {reason}")
        })?;
        for note in &mut preview.notes {
            *note = redactor.redact(note);
        }
        Ok(preview)
    }

    /// Gives each download its contents, or else the placeholder.
    fn add_downloads(&mut self, store: &Store, resolved: &mut Resolved) -> Result<()> {
        for (path, file) in std::mem::take(&mut resolved.pending).downloads {
            let known = known_contents(store, resolved, &path, &file)?;
            if known.is_none() {
                self.unchecked
                    .push(format!("{path} from {}", file.job.download.location));
                self.placeholders.push(Subject::Path(path.clone()));
            }
            let entry = Entry::File {
                contents: known.unwrap_or_else(|| resolved.contents.add(PLACEHOLDER)),
                mode: file.mode,
                owner: file.owner,
            };
            resolved.config.paths.insert(path, entry);
        }
        Ok(())
    }

    fn add_packages(&mut self, job: &Job, current: &Config) {
        let (wanted, declared) = (&job.config.config.packages, &job.software);
        let names: BTreeSet<_> = wanted.keys().chain(current.packages.keys()).collect();
        let packages = names.iter().map(|name| format!("package {name}"));
        let extensions = declared
            .extensions
            .iter()
            .map(|name| format!("extension {name}"));
        let kernel = declared
            .realtime_kernel
            .then(|| "the real-time kernel".to_owned());
        let all: Vec<_> = packages.chain(extensions).chain(kernel).collect();
        self.has_packages = !all.is_empty();
        self.unchecked.extend(all);
        let mut changed = declared.clone();
        changed
            .packages
            .retain(|name, _| wanted.get(name) != current.packages.get(name));
        let (empty, node) = (NodeConfig::default(), OnNode::default());
        self.forecast =
            Comparison::new(&empty, &changed, &job.request.policy.disruption, &node).plan();
    }

    /// Leaves out each entry that may be refused only because something is yet to be fetched.
    async fn prepare(
        &mut self,
        host: &Host<'_, Live>,
        journal: &Journal,
        job: &Job,
        mut fetched: Fetched,
        current: &Config,
    ) -> Result<()> {
        let mut with_placeholders = None;
        loop {
            let error =
                match update::prepare(host, journal, &job.request, &job.order, &fetched).await {
                    Ok(mut prepared) => {
                        self.notes.append(&mut prepared.transaction.notes);
                        self.prepared = Some(prepared);
                        return Ok(());
                    }
                    Err(error) => error,
                };
            let (config, reason) = (&mut fetched.resolved.config, format!("{error:#}"));
            let subject = error
                .downcast_ref::<Subject>()
                .filter(|_| self.has_packages);
            if let Some(subject) = subject.filter(|subject| config.take_entry(current, subject)) {
                self.unchecked.push(subject.to_string());
                self.notes
                    .push(format!("unless a package changes that: {reason}"));
            } else if !self.placeholders.is_empty() {
                for download in self.placeholders.drain(..) {
                    config.take_entry(current, &download);
                }
                with_placeholders = Some(reason);
            } else if self.has_packages || with_placeholders.is_some_and(|first| first != reason) {
                self.notes
                    .push(format!("unless what is fetched changes that: {reason}"));
                return Ok(());
            } else {
                return Err(error);
            }
        }
    }

    pub fn drains(&self) -> bool {
        self.forecast.drains() || self.prepared.iter().any(|known| known.transaction.drains())
    }

    fn actions(&self) -> Vec<String> {
        let known = self.prepared.iter().flat_map(|known| known.actions.clone());
        let mut actions = Vec::new();
        for action in known.chain(self.forecast.actions()) {
            if !actions.contains(&action) {
                actions.push(action);
            }
        }
        if actions.contains(&Action::Reboot) {
            actions.retain(|action| action.needed_for_boot() && *action != Action::Reboot);
            actions.push(Action::Reboot);
        }
        let drain = self.drains().then(|| "drain".to_owned());
        drain
            .into_iter()
            .chain(actions.iter().map(ToString::to_string))
            .collect()
    }

    pub fn show(&self) -> Result<()> {
        if let Some(prepared) = &self.prepared {
            for change in &prepared.plan.changes {
                say(format_args!("{:7}{}", change.kind.verb(), change.subject))?;
            }
            note(&prepared.reasons);
        }
        for subject in &self.unchecked {
            say(format_args!("{:7}{subject}", "check"))?;
        }
        let actions = self.actions().join(", ");
        let actions = if actions.is_empty() { "none" } else { &actions };
        if self.unchecked.is_empty() {
            return say(format_args!("Actions: {actions}"));
        }
        say(format_args!(
            "Actions: {actions}, as far as is known before a download"
        ))
    }
}
