//! `/run/refit`: where the two halves meet. Each replaces one file and watches
//! the other's, so either can start, stop or be replaced at any time.
//!
//! ```text
//! request.json      from `refitd run` or `refitd apply`, to the guard
//! contents/SHA256   the contents that the request names by digest
//! report.json       from the guard
//! sync.lock         held by whoever writes requests
//! connected.lock    held by `refitd run` while it reaches the cluster
//! ```

mod connection;
mod report;
mod request;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use serde::{Serialize, de::DeserializeOwned};

pub use report::Report;
pub use request::{Order, Origin, Pending, PendingFile, Policy, Request, Resolved, Target};

use crate::{disk::Digest, sys::watch::Watcher};

const DIRECTORY: &str = "run/refit";
const CONTENTS: &str = "contents";
const REQUEST: &str = "request.json";
const REPORT: &str = "report.json";

pub struct Mailbox(PathBuf);

impl Mailbox {
    /// For reading. It creates nothing.
    pub fn at(root: &Path) -> Self {
        Self(root.join(DIRECTORY))
    }

    pub fn open(root: &Path) -> Result<Self> {
        let Self(directory) = Self::at(root);
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory.join(CONTENTS));
        made.with_context(|| format!("cannot make {}; run as root", directory.display()))?;
        Ok(Self(directory))
    }

    /// The file whose lock makes its holder the one who writes requests.
    pub fn lock_file(&self) -> Result<File> {
        self.open_lock("sync.lock")
    }

    fn open_lock(&self, name: &str) -> Result<File> {
        let path = self.0.join(name);
        let file = File::options().create(true).append(true).open(&path);
        file.with_context(|| format!("cannot open {}", path.display()))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.0.join(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        // The parser's message could quote contents.
        let value = serde_json::from_slice(&bytes);
        value.map_err(|_| anyhow!("{} cannot be understood; remove it", path.display()))
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let draft = format!(".{}", name.split('/').next().unwrap_or(name));
        let (path, draft) = (self.0.join(name), self.0.join(draft));
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft);
        let written = file
            .and_then(|mut file| file.write_all(bytes))
            .and_then(|()| fs::rename(&draft, &path));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Writes only what is new, so that a node at rest writes nothing.
    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(value)?;
        if fs::read(self.0.join(name)).is_ok_and(|old| old == bytes) {
            Ok(())
        } else {
            self.replace(name, &bytes)
        }
    }

    /// The contents stay in their files, to be streamed from there.
    pub fn request(&self) -> Result<Request> {
        let mut request: Request = self.read(REQUEST)?.unwrap_or_default();
        let target = request.order.as_mut().map(|order| &mut order.target);
        if let Some(Target::Resolved(Resolved {
            config, contents, ..
        })) = target
        {
            for digest in config.contents() {
                contents.add_file(digest, &format!("/{DIRECTORY}/{CONTENTS}/{digest}"));
            }
        }
        Ok(request)
    }

    /// Contents are there before the request that names them, and go after it.
    pub fn write_request(&self, request: &Request) -> Result<()> {
        let mut needed = BTreeSet::new();
        if let Some(Target::Resolved(resolved)) = request.order.as_ref().map(|o| &o.target) {
            needed.extend(resolved.config.contents().map(Digest::as_str));
            for (digest, bytes) in resolved.contents.in_memory() {
                let name = format!("{CONTENTS}/{digest}");
                if !self.0.join(&name).exists() {
                    self.replace(&name, bytes)?;
                }
            }
        }
        self.write(REQUEST, request)?;
        let directory = self.0.join(CONTENTS);
        let remove_unneeded = || -> std::io::Result<()> {
            for entry in fs::read_dir(&directory)? {
                let name = entry?.file_name();
                if !needed.contains(&*name.to_string_lossy()) {
                    fs::remove_file(directory.join(name))?;
                }
            }
            Ok(())
        };
        remove_unneeded().with_context(|| format!("cannot clean up {}", directory.display()))
    }

    /// `None` until the guard has run in this boot.
    pub fn report(&self) -> Result<Option<Report>> {
        self.read(REPORT)
    }

    pub fn write_report(&self, report: &Report) -> Result<()> {
        self.write(REPORT, report)
    }

    /// Makes whoever watches the report look again.
    pub fn touch_report(&self) -> Result<()> {
        let touch = |file: File| file.set_modified(std::time::SystemTime::now());
        let touched = File::open(self.0.join(REPORT)).and_then(touch);
        touched.context("cannot touch the guard's report")
    }

    /// Says that no guard runs, which makes `refitd run` install one.
    pub fn remove_report(&self) -> Result<()> {
        fs::remove_file(self.0.join(REPORT)).context("cannot remove the guard's report")
    }

    pub fn watch_request(&self) -> Watcher {
        Watcher::new([self.0.join(REQUEST)])
    }

    pub fn watch_report(&self) -> Watcher {
        Watcher::new([self.0.join(REPORT)])
    }
}
