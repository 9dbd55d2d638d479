//! `/var/lib/refit`: all that a node remembers.
//!
//! ```text
//! journal.json     the one file that changes; replacing it is the commit
//! objects/SHA256   what it refers to: records, scripts, configs, file contents
//! reserve          space set aside during an update, for its undo
//! bin/refitd       the guard
//! ```
//!
//! These are stored formats. A field may be added with a default; anything
//! else needs a new [`FORMAT`] and a migration.

mod journal;
mod record;
mod script;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use refit_proto::{
    config::{Bytes, NodeConfig},
    paths::STATE_DIR,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use journal::*;
pub use record::*;
pub use script::*;

use crate::disk::{Body, Digest, Meta, Tree, parent};

pub const FORMAT: u32 = 1;

const PRIVATE: Meta = Meta::root(0o600);

/// Contents on their way into the store.
#[derive(Default)]
pub struct Objects(BTreeMap<Digest, Bytes>);

impl Objects {
    pub fn add(&mut self, bytes: impl Into<Bytes>) -> Digest {
        let bytes = bytes.into();
        let digest = Digest::of(&bytes);
        self.0.insert(digest.clone(), bytes);
        digest
    }

    pub fn add_value(&mut self, value: &impl Serialize) -> Result<Digest> {
        Ok(self.add(serde_json::to_vec(value)?))
    }

    pub fn get(&self, digest: &Digest) -> Option<&Bytes> {
        self.0.get(digest)
    }

    pub fn size(&self) -> usize {
        self.0.values().map(|bytes| bytes.len()).sum()
    }
}

pub struct Store<'a> {
    pub tree: Tree<'a>,
    pub directory: String,
}

impl<'a> Store<'a> {
    /// Writes nothing.
    pub fn at(tree: Tree<'a>) -> Result<Self> {
        let directory = tree.resolve(STATE_DIR)?;
        Ok(Self { tree, directory })
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.directory)
    }

    fn object_path(&self, digest: &Digest) -> String {
        self.path(&format!("objects/{digest}"))
    }

    /// Creates the store, and flushes whatever a killed writer left unflushed:
    /// nothing may be done on the word of a journal that could still vanish.
    pub fn settle(&self) -> Result<()> {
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

    pub fn journal(&self) -> Result<Journal> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let path = self.path("journal.json");
        let Some(bytes) = self.tree.read(&path)? else {
            return Ok(Journal::default());
        };
        let damaged = || format!("{path} is damaged; restore it from a backup");
        let Header { format } = serde_json::from_slice(&bytes).with_context(damaged)?;
        ensure!(
            format == FORMAT,
            "{path} has format {format} and this refitd reads format {FORMAT}; run a newer refitd"
        );
        serde_json::from_slice(&bytes).with_context(damaged)
    }

    pub fn save(&self, journal: &Journal) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(journal)?;
        self.tree
            .replace(&self.path("journal.json"), Body::File(&bytes), &PRIVATE)
    }

    pub fn object(&self, digest: &Digest) -> Result<Vec<u8>> {
        let path = self.object_path(digest);
        let (item, bytes) = self.tree.look(&path)?;
        let whole = bytes.filter(|_| item.contents() == Some(digest));
        whole.with_context(|| format!("{path} is missing or damaged; restore it from a backup"))
    }

    pub fn value<T: DeserializeOwned>(&self, digest: &Digest) -> Result<T> {
        // The parser's message could quote contents, so only its place is kept.
        serde_json::from_slice(&self.object(digest)?).map_err(|error| {
            let (path, column) = (self.object_path(digest), error.column());
            anyhow::anyhow!("{path} cannot be read at column {column}; run a newer refitd")
        })
    }

    /// What the node holds for its current config.
    pub fn record(&self, journal: &Journal) -> Result<Record> {
        let current = journal.current.as_ref();
        current.map_or_else(|| Ok(Record::default()), |c| self.value(&c.record))
    }

    pub fn config(&self, record: &Record) -> Result<NodeConfig> {
        let digest = record.config.as_ref();
        digest.map_or_else(|| Ok(NodeConfig::default()), |digest| self.value(digest))
    }

    /// Stores the objects durably. A torn one is harmless: nothing refers to it yet.
    pub fn put(&self, objects: &Objects) -> Result<()> {
        for (digest, bytes) in &objects.0 {
            let path = self.object_path(digest);
            if self.tree.look(&path)?.0.contents() != Some(digest) {
                self.tree.discard(&path)?;
                self.tree.create(&path, Body::File(bytes), &PRIVATE)?;
            }
        }
        for digest in objects.0.keys() {
            self.tree.sync(&self.object_path(digest))?;
        }
        self.tree.sync(&self.path("objects"))
    }

    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.release()?;
        self.tree
            .create(&self.path("reserve"), Body::File(&vec![0; bytes]), &PRIVATE)
    }

    pub fn release(&self) -> Result<()> {
        self.tree.discard(&self.path("reserve"))
    }

    /// Removes all that the current config does not need. Call it between updates.
    pub fn sweep(&self, journal: &Journal) -> Result<()> {
        self.release()?;
        let record = self.record(journal)?;
        let current = journal.current.iter().map(|current| &current.record);
        let given_up = journal.update.iter().map(|update| &update.script);
        let needed: BTreeSet<_> = record
            .objects()
            .chain(current)
            .chain(given_up)
            .map(Digest::as_str)
            .collect();
        let directory = self.path("objects");
        for name in self.tree.list(&directory)? {
            if !needed.contains(name.as_str()) {
                self.tree.discard(&format!("{directory}/{name}"))?;
            }
        }
        Ok(())
    }
}
