//! Tar archives of files that belong to root and have a fixed date.

use std::{collections::BTreeSet, fs, io::Write, path::Path};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use tar::{Builder, EntryType, Header};

/// 2020-01-01. Some tools warn of files from 1970.
pub const DATE: u64 = 1_577_836_800;

/// A tar archive that is being built.
pub struct Tree {
    builder: Builder<Vec<u8>>,
    directories: BTreeSet<String>,
}

impl Default for Tree {
    fn default() -> Self {
        Self::new()
    }
}

impl Tree {
    pub fn new() -> Self {
        Self {
            builder: Builder::new(Vec::new()),
            directories: BTreeSet::new(),
        }
    }

    /// Adds a file, after those of its parent directories that are missing.
    pub fn file(&mut self, path: &str, mode: u32, contents: impl AsRef<[u8]>) -> Result<()> {
        for (end, _) in path.match_indices('/') {
            let directory = &path[..=end];
            if self.directories.insert(directory.to_owned()) {
                self.entry(directory, EntryType::Directory, 0o755, &[])?;
            }
        }
        self.entry(path, EntryType::Regular, mode, contents.as_ref())
    }

    /// Adds a copy of a program on this machine.
    pub fn program(&mut self, path: &str, source: &Path) -> Result<()> {
        let contents = fs::read(source);
        let contents = contents.with_context(|| format!("cannot read {}", source.display()))?;
        self.file(path, 0o755, contents)
    }

    pub fn tar(self) -> Result<Vec<u8>> {
        Ok(self.builder.into_inner()?)
    }

    pub fn tar_gz(self) -> Result<Vec<u8>> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&self.tar()?)?;
        Ok(encoder.finish()?)
    }

    fn entry(&mut self, path: &str, kind: EntryType, mode: u32, contents: &[u8]) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(DATE);
        header.set_size(contents.len() as u64);
        Ok(self.builder.append_data(&mut header, path, contents)?)
    }
}
