//! Reading through links, and writing so that a power cut leaves old or new.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use super::{Body, Digest, Disk, Item, Kind, Meta, Stat, Stream};

/// Linux's own limit on links in one path.
const MAX_LINKS: usize = 40;
/// The largest file that is read into memory.
const MAX_READ: u64 = 256 << 20;

/// The directory that holds a path.
pub fn parent(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((directory, _)) if !directory.is_empty() => directory,
        _ => "/",
    }
}

/// A path's last component.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Resolves the links above the last component only.
pub fn locate(path: &str, resolve: impl Fn(&str) -> Result<String>) -> Result<String> {
    let directory = resolve(parent(path))?;
    Ok(format!(
        "{}/{}",
        directory.trim_end_matches('/'),
        file_name(path)
    ))
}

/// Where new contents wait beside their path. The kubelet, systemd and `*.conf`
/// patterns all ignore such a name.
pub fn staged(path: &str) -> String {
    let directory = parent(path).trim_end_matches('/');
    let digest = Digest::of(path.as_bytes());
    format!("{directory}/.refit-{:.16}.tmp", digest.as_str())
}

pub fn is_staged(name: &str) -> bool {
    name.starts_with(".refit-") && name.ends_with(".tmp")
}

/// Follows every link in `path`, never above the root. It need not exist.
pub fn resolve(path: &str, link_at: impl Fn(&str) -> Result<Option<String>>) -> Result<String> {
    let mut left: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
    let (mut done, mut links) = (String::new(), 0);
    while let Some(part) = left.pop() {
        match part.as_str() {
            "" | "." => {}
            ".." => done.truncate(done.rfind('/').unwrap_or_default()),
            name => {
                let next = format!("{done}/{name}");
                let Some(target) = link_at(&next)? else {
                    done = next;
                    continue;
                };
                links += 1;
                ensure!(links <= MAX_LINKS, "{path} is in a loop of symbolic links");
                if target.starts_with('/') {
                    done.clear();
                }
                left.extend(target.rsplit('/').map(str::to_owned));
            }
        }
    }
    Ok(if done.is_empty() { "/".into() } else { done })
}

/// A [`Disk`] whose errors name their path. Only `resolve`, `read` and `text` follow links.
#[derive(Clone, Copy)]
pub struct Tree<'a>(pub &'a dyn Disk);

impl Tree<'_> {
    pub fn stat(self, path: &str) -> Result<Option<Stat>> {
        self.0
            .stat(path)
            .with_context(|| format!("cannot look at {path}"))
    }

    pub fn kind(self, path: &str) -> Result<Option<Kind>> {
        Ok(self.stat(path)?.map(|stat| stat.kind))
    }

    /// The target of a link that may be followed: one that root made.
    pub fn link_at(self, path: &str) -> Result<Option<String>> {
        let Some(stat) = self.stat(path)? else {
            return Ok(None);
        };
        match (stat.kind, stat.meta.uid) {
            (Kind::Link(target), 0) => Ok(Some(target)),
            (Kind::Link(_), uid) => bail!(
                "{path} is a symbolic link that belongs to user {uid}, and only root's are \
                 followed; name its target instead"
            ),
            _ => Ok(None),
        }
    }

    pub fn resolve(self, path: &str) -> Result<String> {
        resolve(path, |part| self.link_at(part))
    }

    /// What is at the path.
    pub fn item(self, path: &str) -> Result<Item> {
        let Some(Stat { kind, meta, .. }) = self.stat(path)? else {
            return Ok(Item::Absent);
        };
        Ok(match kind {
            Kind::Directory => Item::Directory { meta },
            Kind::Link(target) => Item::Link { target, meta },
            Kind::Special => bail!("{path} is a device, socket or pipe; choose another path"),
            Kind::File => {
                let contents = Digest::of_stream(self.open(path)?);
                let contents = contents.with_context(|| format!("cannot read {path}"))?;
                Item::File { contents, meta }
            }
        })
    }

    /// What is at the path, as far as it matters to `other`: a file is not read for its attributes.
    pub fn item_like(self, path: &str, other: &Item) -> Result<Item> {
        if other.is_attributes()
            && let Some(Stat {
                kind: Kind::File,
                meta,
                ..
            }) = self.stat(path)?
        {
            return Ok(Item::Attributes { meta: meta.plain() });
        }
        self.item(path)
    }

    /// Whether the path can be read, and is all that `wanted` asks for.
    pub fn satisfies(self, path: &str, wanted: &Item) -> bool {
        self.item_like(path, wanted)
            .is_ok_and(|live| live.satisfies(wanted))
    }

    pub fn open(self, path: &str) -> Result<Stream> {
        self.0
            .open_file(path)
            .with_context(|| format!("cannot read {path}"))
    }

    /// The contents of the regular file that the path leads to, if any. This is
    /// for files that must be parsed: all others are streamed.
    pub fn read(self, path: &str) -> Result<Option<Vec<u8>>> {
        let path = self.resolve(path)?;
        let stat = self.stat(&path)?.filter(|stat| stat.kind == Kind::File);
        let Some(Stat { size, .. }) = stat else {
            return Ok(None);
        };
        ensure!(size <= MAX_READ, "{path} is over the limit of 256 MiB");
        let mut bytes = Vec::new();
        let read = self.open(&path)?.read_to_end(&mut bytes);
        read.with_context(|| format!("cannot read {path}"))?;
        Ok(Some(bytes))
    }

    pub fn text(self, path: &str) -> Result<Option<String>> {
        let bytes = self.read(path)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The names in a directory. None where there is no directory.
    pub fn list(self, path: &str) -> Result<Vec<String>> {
        if self.kind(path)? != Some(Kind::Directory) {
            return Ok(Vec::new());
        }
        self.0
            .list(path)
            .with_context(|| format!("cannot list {path}"))
    }

    pub fn create(self, path: &str, body: Body, meta: &Meta) -> Result<()> {
        self.0
            .create(path, body, meta)
            .with_context(|| format!("cannot write {path}"))
    }

    pub fn sync(self, path: &str) -> Result<()> {
        self.0
            .sync(path)
            .with_context(|| format!("cannot flush {path} to the disk"))
    }

    /// Removes the path if it exists.
    pub fn discard(self, path: &str) -> Result<()> {
        if self.stat(path)?.is_some() {
            self.0
                .remove(path)
                .with_context(|| format!("cannot remove {path}"))?;
        }
        Ok(())
    }

    /// Removes what an interrupted write has left beside the path.
    pub fn unstage(self, path: &str) -> Result<()> {
        self.discard(&staged(path))
    }

    /// Removes the path and anything staged for it, durably.
    pub fn delete(self, path: &str) -> Result<()> {
        if self.kind(parent(path))? != Some(Kind::Directory) {
            return Ok(());
        }
        self.unstage(path)?;
        self.discard(path)?;
        self.sync(parent(path))
    }

    /// Creates the directory and those above it that are missing, durably.
    pub fn make_directory(self, path: &str, mode: u32) -> Result<()> {
        if self.stat(path)?.is_none() {
            self.make_directory(parent(path), 0o755)?;
            self.create(path, Body::Directory, &Meta::root(mode))?;
            self.sync(path)?;
            self.sync(parent(path))?;
        }
        Ok(())
    }

    /// Writes a file or a link beside its path, ready for [`Tree::switch`].
    pub(super) fn stage(self, path: &str, body: Body, meta: &Meta) -> Result<()> {
        let staged = staged(path);
        self.discard(&staged)?;
        let is_file = matches!(body, Body::File(_));
        let failure = || format!("cannot write {path}");
        self.0.create(&staged, body, meta).with_context(failure)?;
        if is_file {
            self.0.sync(&staged).with_context(failure)?;
        }
        Ok(())
    }

    pub(super) fn switch(self, path: &str) -> Result<()> {
        self.0
            .rename(&staged(path), path)
            .with_context(|| format!("cannot replace {path}"))
    }

    /// Replaces one file or link, atomically and durably.
    pub fn replace(self, path: &str, body: Body, meta: &Meta) -> Result<()> {
        self.stage(path, body, meta)?;
        self.switch(path)?;
        self.sync(parent(path))
    }

    /// Replaces a file's contents. It keeps its attributes, or gets `new` ones.
    pub fn rewrite(self, path: &str, mut bytes: &[u8], new: Meta) -> Result<()> {
        let meta = self.stat(path)?.map_or(new, |stat| stat.meta);
        self.replace(path, Body::File(&mut bytes), &meta)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_never_lead_above_the_root() {
        let links = |path: &str| {
            let target = match path {
                "/lib" => "usr/lib",
                "/var/run" => "/run",
                "/up" => "../../../etc",
                "/loop" => "loop",
                _ => return Ok(None),
            };
            Ok(Some(target.to_owned()))
        };
        assert_eq!(resolve("/lib/x", links).unwrap(), "/usr/lib/x");
        assert_eq!(resolve("/var/run/x", links).unwrap(), "/run/x");
        assert_eq!(resolve("/up/passwd", links).unwrap(), "/etc/passwd");
        assert!(resolve("/loop/x", links).is_err());
    }
}
