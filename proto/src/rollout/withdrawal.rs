//! Which dropped software the nodes take back. They keep the version of any other dropped entry.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use crate::{
    api::{MachineConfigPool, Withdrawn, WithdrawnEntry},
    config::{EXTENSIONS, Entry, Location, NodeConfig, Source},
    plan::Component,
};

/// The packages and node programs of a config, each with a text that stands for its version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Software {
    packages: BTreeMap<String, String>,
    programs: BTreeMap<String, String>,
}

impl Software {
    pub fn of(config: &NodeConfig) -> Self {
        let extensions = EXTENSIONS.iter();
        let implied = extensions
            .filter(|(name, _)| config.extensions.contains(*name))
            .flat_map(|(_, packages)| *packages)
            .map(|name| ((*name).to_owned(), String::new()));
        let named = config.packages.iter().map(|(name, package)| {
            let version = package.absent.then(|| "absent".to_owned());
            let version = version.or(package.version.clone());
            (name.clone(), version.unwrap_or_default())
        });
        let paths = config.paths.iter();
        let programs = paths
            .filter(|(path, _)| Component::at_path(path).is_some())
            .map(|(path, entry)| (path.to_string(), program_version(entry)));
        Self {
            packages: implied.chain(named).collect(),
            programs: programs.collect(),
        }
    }

    /// Whether this has an entry that `next` lacks, or has at another version.
    pub fn loses_any(&self, next: &Self) -> bool {
        dropped(&self.packages, &next.packages).next().is_some()
            || dropped(&self.programs, &next.programs).next().is_some()
    }

    pub fn extend(&mut self, other: Self) {
        self.packages.extend(other.packages);
        self.programs.extend(other.programs);
    }
}

impl Withdrawn {
    /// The part that concerns a node which runs this config. A node that never got the withdrawn
    /// version of an entry has an earlier one, which may have reached the whole pool.
    #[must_use]
    pub fn within(&self, config: &NodeConfig) -> Self {
        if self.is_empty() {
            return Self::default();
        }
        let own = Software::of(config);
        let among = |entries: &BTreeSet<WithdrawnEntry>, own: &BTreeMap<String, String>| {
            entries
                .iter()
                .filter(|entry| own.get(&entry.name) == Some(&entry.version))
                .cloned()
                .collect()
        };
        Self {
            packages: among(&self.packages, &own.packages),
            programs: among(&self.programs, &own.programs),
        }
    }
}

/// Another server or other credentials give the same program.
fn program_version(entry: &Entry) -> String {
    let identity = match entry {
        Entry::Unresolved {
            source: Source::Download(all),
            ..
        } => {
            let each = all.iter().map(|download| match &download.location {
                Location::Url(url) => format!("{:?} {:?}\n", url.checksum, download.member),
                Location::Image(image) => format!("{} {:?}\n", image.sha256, download.member),
            });
            each.collect()
        }
        Entry::File { contents, .. } => hex::encode(Sha256::digest(&**contents)),
        other => format!("{other:?}"),
    };
    hex::encode(&Sha256::digest(identity)[..8])
}

fn dropped<'a>(
    previous: &'a BTreeMap<String, String>,
    next: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = (&'a String, &'a String)> {
    previous
        .iter()
        .filter(|(name, version)| next.get(*name) != Some(version))
}

/// The software of the configs that matter when a pool gets a new target.
pub struct Succession<'a> {
    /// The target that is replaced. Empty if it has been pruned.
    pub previous: &'a Software,
    pub next: &'a Software,
    /// The last config that reached the whole pool. `None` if it has been pruned.
    pub completed: Option<&'a Software>,
    /// The revisions that an undo takes back with this very target.
    pub undone: &'a Software,
}

/// The next target's `spec.configuration.withdrawn`.
pub fn withdrawn(pool: &MachineConfigPool, configs: &Succession<'_>) -> Withdrawn {
    let target = &pool.spec.configuration;
    // After an undo the target has the completed config's name at once, but not its list.
    let is_completed = pool.status.as_ref().is_some_and(|status| {
        let completed = &status.configuration;
        // A paused node may still have the withdrawn software when its pool has finished.
        let is_on_all = status.updated_machine_count == status.machine_count;
        is_on_all && completed.name == target.name && completed.withdrawn == target.withdrawn
    });
    let list = |carried: &BTreeSet<WithdrawnEntry>,
                part: fn(&Software) -> &BTreeMap<String, String>| {
        let next = part(configs.next);
        let new = dropped(part(configs.previous), next).filter_map(|(name, version)| {
            let entry = WithdrawnEntry::new(name, version);
            if part(configs.undone).contains_key(name) {
                return Some(entry.undone());
            }
            let is_partial = |completed| part(completed).get(name) != Some(version);
            (!next.contains_key(name) && configs.completed.is_some_and(is_partial)).then_some(entry)
        });
        let carried = carried.iter();
        let carried =
            carried.filter(|entry| !is_completed && next.get(&entry.name) != Some(&entry.version));
        carried.cloned().chain(new).collect()
    };
    Withdrawn {
        packages: list(&target.withdrawn.packages, |software| &software.packages),
        programs: list(&target.withdrawn.programs, |software| &software.programs),
    }
}
