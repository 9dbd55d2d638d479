//! Preparing the update back to an earlier config, after a failed boot or in a watch, within the rules of `way_back`.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use refit_proto::text;

use super::{Fetched, Host, Prepared, Purpose, Redactor, fetch::PackageWork};
use crate::{
    machine::Machine,
    mailbox::{Request, Resolved},
    platform::packages::{self, PackageManager},
    store::{
        Config, EarlierConfig, Journal, PackageFallback, SecretValues, Store, Subject,
        operations::Operation,
    },
    sys,
    way_back::{
        access::config_to_try,
        kubelet,
        login_programs::{LoginPrograms, names_login_programs},
        packages::changed_by_others,
    },
};

/// The earlier config, and the current one.
fn configs(store: &Store, journal: &Journal, earlier: &EarlierConfig) -> Result<[Config; 2]> {
    Ok([
        store.config_at(earlier.config.as_ref())?,
        store.current_config(journal)?,
    ])
}

/// The way from the current config's packages back to those of the earlier config.
pub fn package_fallback(
    store: &Store,
    journal: &Journal,
    earlier: &EarlierConfig,
) -> Result<PackageFallback> {
    match &earlier.packages {
        Some(digest) => store.value(digest),
        None => Ok(PackageFallback {
            managed: store.record(journal)?.packages,
            ..PackageFallback::default()
        }),
    }
}

pub fn secrets_have_changed(
    store: &Store,
    journal: &Journal,
    earlier: &EarlierConfig,
) -> Result<bool> {
    let [old, current] = configs(store, journal, earlier)?;
    let [present, old] = [SecretValues::Present, SecretValues::Old]
        .map(|values| config_to_try(&old, &current, values).1);
    Ok(present != old)
}

/// The config and the packages to go back to. Entries that must stay are taken out one by one.
struct Attempt<'a, M> {
    host: &'a Host<'a, M>,
    journal: &'a Journal,
    request: &'a Request,
    purpose: Purpose,
    current: &'a Config,
    config: Config,
    packages: PackageFallback,
    staying_packages: BTreeSet<String>,
    notes: Vec<String>,
}

impl<M: Machine> Attempt<'_, M> {
    /// Leaves an entry as the current config has it. Returns whether that changed the attempt.
    fn leave(&mut self, subject: &Subject) -> bool {
        let is_new_package =
            matches!(subject, Subject::Package(name) if self.staying_packages.insert(name.clone()));
        self.config.take_entry(self.current, subject) | is_new_package
    }

    fn leave_packages(&mut self, mut names: BTreeSet<String>, why: &str) {
        names.retain(|name| self.leave(&Subject::Package(name.clone())));
        if !names.is_empty() {
            self.notes.push(format!(
                "the packages {} did not go back, because {why}",
                text::some_of(&names, 5)
            ));
        }
    }

    /// Leaves the files and packages that were added for a shell, or for a program that sshd or PAM runs.
    async fn leave_login_programs(&mut self) -> Result<()> {
        let current = self.current;
        let files = current
            .paths
            .keys()
            .chain(current.blocks.keys())
            .filter(|path| names_login_programs(path));
        // A file that cannot be read names nothing.
        let texts: Vec<_> = files
            .filter_map(|path| self.host.tree().text(path).ok().flatten())
            .collect();
        let programs = LoginPrograms::of(current, &texts);
        let added = current
            .paths
            .keys()
            .filter(|path| programs.has(path) && !self.config.paths.contains_key(*path));
        let mut needed: Vec<_> = added.cloned().map(Subject::Path).collect();
        for change in self
            .packages
            .changes
            .iter()
            .filter(|change| change.after.is_none())
        {
            let Some(machine) = self.host.machine else {
                break;
            };
            let listing = async {
                packages::manager(self.host.store, machine)?
                    .paths_of(&change.name)
                    .await
            };
            let files = match listing.await {
                Err(error) if sys::is_transient(&error) => return Err(error),
                files => files.unwrap_or_default(),
            };
            needed.extend(
                programs
                    .need_package(&change.name, &files)
                    .then(|| Subject::Package(change.name.clone())),
            );
        }
        needed.retain(|subject| self.leave(subject));
        if !needed.is_empty() {
            self.notes.push(format!(
                "{} did not go back, because logins depend on it",
                text::some_of(&needed, 5)
            ));
        }
        Ok(())
    }

    /// If the package manager cannot say what is installed, all packages go back: one of them may have broken the package manager.
    async fn leave_others_packages(&mut self) -> Result<()> {
        let Some(machine) = self
            .host
            .machine
            .filter(|_| !self.packages.changes.is_empty())
        else {
            return Ok(());
        };
        let found = async {
            let manager = packages::manager(self.host.store, machine)?;
            let installed = manager.installed().await?;
            let changed = changed_by_others(&self.packages.changes, &installed);
            let back = self.packages.changes.iter();
            let back = back.filter(|change| {
                !changed.contains(&change.name) && !self.staying_packages.contains(&change.name)
            });
            let back = back.map(|change| (&change.name, change.after.as_ref()));
            let needed = manager.needed(&installed, back.collect()).await?;
            anyhow::Ok((changed, needed))
        };
        match found.await {
            Ok((changed, needed)) => {
                self.leave_packages(changed, "something else has changed them since");
                self.leave_packages(needed, "other packages need them as they are");
            }
            Err(error) if sys::is_transient(&error) => return Err(error),
            Err(error) => tracing::warn!("cannot tell which packages others need: {error:#}"),
        }
        Ok(())
    }

    async fn prepare(&mut self) -> Result<Prepared> {
        self.leave_others_packages().await?;
        let record = self.host.store.record(self.journal)?;
        let packages = PackageWork::back(self.packages.clone(), &self.staying_packages, &record);
        let resolved = Resolved::stored(self.config.clone());
        let fetched = Fetched::for_going_back(self.host, self.journal, resolved, packages)?;
        super::prepare(
            self.host,
            self.journal,
            self.request,
            self.purpose,
            &fetched,
        )
        .await
    }

    /// Leaves what would lower the kubelet's minor version: first its program, and then its unit too.
    fn leave_kubelet(&mut self, unit: &str) -> Result<()> {
        let configs = [&self.config, self.current];
        let steps = [
            kubelet::programs(configs, &self.packages.owners),
            kubelet::launch(configs, unit),
        ];
        for mut subjects in steps {
            subjects.retain(|subject| self.leave(subject));
            if !subjects.is_empty() {
                let names = text::some_of(&subjects, 5);
                self.notes.push(format!(
                    "{names} did not go back, because the kubelet keeps its minor version"
                ));
                return Ok(());
            }
        }
        bail!("it would take the kubelet back a minor version")
    }
}

/// The unit of the kubelet, if the update lowers its minor version.
fn downgraded_kubelet(prepared: &Prepared) -> Option<&str> {
    prepared
        .transaction
        .operations
        .iter()
        .find_map(|operation| match operation {
            Operation::Checkpoints(checkpoints) if checkpoints.is_downgrade => {
                Some(&*checkpoints.unit)
            }
            _ => None,
        })
}

/// `secrets` changes to the old values if nothing else could go back.
pub async fn prepare<M: Machine>(
    host: &Host<'_, M>,
    journal: &Journal,
    earlier: &EarlierConfig,
    (request, purpose): (&Request, Purpose),
    secrets: &mut SecretValues,
    redactor: &Redactor,
) -> Result<Prepared> {
    let store = host.store;
    let [old, current] = configs(store, journal, earlier)?;
    let packages = package_fallback(store, journal, earlier)?;
    let changes_nothing =
        |values| packages.changes.is_empty() && config_to_try(&old, &current, values).0 == current;
    if changes_nothing(*secrets) {
        *secrets = SecretValues::Old;
    }
    ensure!(
        !changes_nothing(*secrets),
        "it differs only in who has access to the node, and that never goes back"
    );
    let (config, kept) = config_to_try(&old, &current, *secrets);
    let note = format!(
        "access and secrets stay as they are now: {}",
        text::some_of(&kept, 5)
    );
    let notes = (!kept.is_empty()).then_some(note).into_iter().collect();
    let mut attempt = Attempt {
        host,
        journal,
        request,
        purpose,
        current: &current,
        config,
        packages,
        staying_packages: BTreeSet::new(),
        notes,
    };
    attempt.leave_login_programs().await?;
    loop {
        match attempt.prepare().await {
            Ok(mut prepared) => match downgraded_kubelet(&prepared) {
                Some(unit) => attempt.leave_kubelet(unit)?,
                None => {
                    prepared.transaction.notes = attempt.notes;
                    return Ok(prepared);
                }
            },
            // The old config may name what the node no longer has, such as an account. The rest may be all that the node needs.
            Err(error) => {
                let subject = error
                    .downcast_ref::<Subject>()
                    .filter(|_| !sys::is_transient(&error));
                if !subject.is_some_and(|subject| attempt.leave(subject)) {
                    return Err(error);
                }
                attempt
                    .notes
                    .push(redactor.redact(&format!("one entry did not go back: {error:#}")));
            }
        }
    }
}
