//! `/var/lib/refit`: all that a node remembers.
//!
//! ```text
//! journal.json     the one file that changes; replacing it is the commit
//! objects/SHA256   what it refers to: records, transactions, configs, file contents
//! downloads/SHA256  by a hash of its identity, the object that a download gave
//! reserve          space set aside during an update, for its undo
//! bin/refitd       the guard
//! sync-in-pod, originals-lost   see [`Marker`]
//! ```
//!
//! The types of this module are the stored format. Some of their parts have types of `refit_proto`, and
//! the fixtures pin the stored form of those too. A field may be added with a default. Anything else
//! needs a new [`FORMAT`] and a migration, such as `format1`.

mod accounts;
mod checkpoints;
mod config;
mod downloads;
mod fallback;
mod format1;
mod format2;
mod journal;
mod markers;
mod objects;
pub mod operations;
mod packages;
mod record;
mod transaction;
mod watch;

use std::{
    cell::RefCell,
    collections::BTreeSet,
    io::{self, Read},
};

use anyhow::{Context, Result, bail};
use refit_proto::paths::STATE_DIR;
use serde::Deserialize;

pub use accounts::*;
pub use checkpoints::Checkpoints;
pub use config::*;
pub use fallback::*;
pub use journal::*;
pub use markers::Marker;
pub use objects::Objects;
pub use packages::*;
pub use record::*;
pub use transaction::*;
pub use watch::*;

use crate::disk::{Body, Digest, Meta, Tree, parent};

pub const FORMAT: u32 = 3;

const PRIVATE: Meta = Meta::root(0o600);

pub struct Store<'a> {
    pub tree: Tree<'a>,
    pub directory: String,
    /// What a journal of an older format refers to once it is converted. It is
    /// written with the next journal, so reading never changes the disk.
    converted: RefCell<Objects>,
}

/// A journal as the disk has it.
enum Stored {
    Current(Box<Journal>),
    Format1(Box<format1::Journal>),
}

impl<'a> Store<'a> {
    /// Writes nothing.
    pub fn at(tree: Tree<'a>) -> Result<Self> {
        Ok(Self {
            tree,
            directory: tree.resolve(STATE_DIR)?,
            converted: RefCell::default(),
        })
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.directory)
    }

    /// Creates the store, and flushes whatever a killed writer left unflushed:
    /// nothing may be done because of a journal that could still vanish.
    pub fn initialize(&self) -> Result<()> {
        self.tree.make_directory(&self.directory, 0o700)?;
        let objects = self.path("objects");
        self.tree.make_directory(&objects, 0o700)?;
        let mut path = objects.as_str();
        while path != "/" {
            self.tree.sync(path)?;
            path = parent(path);
        }
        Ok(())
    }

    pub fn journal_path(&self) -> String {
        self.path("journal.json")
    }

    fn stored(&self) -> Result<Stored> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let path = self.journal_path();
        let Some(bytes) = self.tree.read(&path)? else {
            return Ok(Stored::Current(Box::default()));
        };
        let damaged = || format!("{path} is damaged; restore it from a backup");
        let Header { format } = serde_json::from_slice(&bytes).with_context(damaged)?;
        let stored = match format {
            1 => serde_json::from_slice(&bytes).map(Stored::Format1),
            2 => serde_json::from_slice::<format2::Journal>(&bytes)
                .map(|old| Stored::Current(Box::new(old.into()))),
            FORMAT => serde_json::from_slice(&bytes).map(Stored::Current),
            _ => bail!(
                "{path} has format {format} and this refitd reads formats up to {FORMAT}; run a \
                 newer refitd"
            ),
        };
        stored.with_context(damaged)
    }

    /// The journal in the present format. Writes nothing.
    pub fn journal(&self) -> Result<Journal> {
        match self.stored()? {
            Stored::Current(journal) => Ok(*journal),
            Stored::Format1(old) => {
                let mut objects = Objects::default();
                let journal = old.convert(self, &mut objects)?;
                self.converted.replace(objects);
                Ok(journal)
            }
        }
    }

    /// [`Journal::is_busy`], from the journal alone: a running guard may remove objects at any time.
    pub fn is_busy(&self) -> Result<bool> {
        Ok(match self.stored()? {
            Stored::Current(journal) => journal.is_busy(),
            Stored::Format1(journal) => journal.is_busy(),
        })
    }

    /// Whether the journal on the disk is of an older format than the one that was returned.
    pub fn has_unsaved_conversion(&self) -> bool {
        !self.converted.borrow().is_empty()
    }

    pub fn save(&self, journal: &Journal) -> Result<()> {
        if self.has_unsaved_conversion() {
            self.put(&self.converted.borrow())?;
        }
        let bytes = serde_json::to_vec_pretty(journal)?;
        let path = self.journal_path();
        self.tree
            .replace(&path, Body::File(&mut &*bytes), &PRIVATE)?;
        self.converted.take();
        Ok(())
    }

    /// What the node holds for its current config.
    pub fn record(&self, journal: &Journal) -> Result<Record> {
        let current = journal.current.as_ref();
        current.map_or_else(|| Ok(Record::default()), |c| self.value(&c.record))
    }

    pub fn config(&self, record: &Record) -> Result<Config> {
        self.config_at(record.config.as_ref())
    }

    pub fn current_config(&self, journal: &Journal) -> Result<Config> {
        self.config(&self.record(journal)?)
    }

    /// `None` is the empty config.
    pub fn config_at(&self, digest: Option<&Digest>) -> Result<Config> {
        digest.map_or_else(|| Ok(Config::default()), |digest| self.value(digest))
    }

    pub fn reserve(&self, bytes: u64) -> Result<()> {
        self.release_reserve()?;
        let mut zeros = io::repeat(0).take(bytes);
        self.tree
            .create(&self.path("reserve"), Body::File(&mut zeros), &PRIVATE)
    }

    pub fn release_reserve(&self) -> Result<()> {
        self.tree.discard(&self.path("reserve"))
    }

    /// Removes all that neither the current config nor a way back needs. Call it between updates.
    /// `keep_downloads` spares what was fetched for an update that may be yet to come.
    pub fn collect_garbage(&self, journal: &Journal, keep_downloads: bool) -> Result<()> {
        self.release_reserve()?;
        if self.has_unsaved_conversion() {
            // The journal on the disk still refers to the old format's objects.
            return Ok(());
        }
        let record = self.record(journal)?;
        let config = self.config(&record)?;
        let (mut configs, mut packages) = (Vec::new(), Vec::<PackageFallback>::new());
        for earlier in journal.earlier_configs() {
            configs.push(self.config_at(earlier.config.as_ref())?);
            if let Some(digest) = &earlier.packages {
                packages.push(self.value(digest)?);
            }
        }
        let earlier = journal.earlier_configs();
        let mut needed: BTreeSet<_> = record
            .objects()
            .chain(config.contents())
            .chain(journal.current.iter().map(|current| &current.record))
            .chain(
                journal
                    .update
                    .iter()
                    .map(|failed_undo| &failed_undo.transaction),
            )
            .chain(
                journal
                    .fallback
                    .iter()
                    .map(|fallback| &fallback.transaction),
            )
            .chain(journal.watch.iter().map(|watch| &watch.transaction))
            .chain(earlier.flat_map(|earlier| earlier.config.iter().chain(&earlier.packages)))
            .chain(configs.iter().flat_map(Config::contents))
            .chain(
                journal
                    .unrestored
                    .iter()
                    .flat_map(|left| &left.changes)
                    .flat_map(PackageChange::files),
            )
            .chain(packages.iter().flat_map(PackageFallback::files))
            .map(Digest::as_str)
            .collect();
        let downloads =
            self.retain_downloads(|digest| keep_downloads || needed.contains(digest.as_str()))?;
        needed.extend(downloads.iter().map(Digest::as_str));
        let directory = self.path("objects");
        for name in self.tree.list(&directory)? {
            if !needed.contains(name.as_str()) {
                self.tree.discard(&format!("{directory}/{name}"))?;
            }
        }
        Ok(())
    }
}
