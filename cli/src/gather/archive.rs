//! The directory that `must-gather` fills.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use refit_proto::text::truncate;
use sha2::{Digest, Sha256};

/// Linux's limit on a file's name, which an object's name and `.yaml` can pass.
const NAME_LIMIT: usize = 255;

pub struct Archive {
    root: PathBuf,
}

impl Archive {
    /// Takes a directory that is new or empty, so that nothing is overwritten
    /// and no older report is mixed in.
    pub fn create(root: &Path) -> Result<Self> {
        let shown = root.display();
        make_directory(root)?;
        let mut entries = fs::read_dir(root).with_context(|| format!("cannot read {shown}"))?;
        ensure!(
            entries.next().is_none(),
            "{shown} is not empty; name a new directory"
        );
        let root = root.to_owned();
        Ok(Self { root })
    }

    /// Writes a file. The parts of its path come from the cluster, and cannot leave the root.
    pub fn write(&self, parts: &[&str], contents: &str) -> Result<()> {
        let mut path = self.root.clone();
        path.extend(parts.iter().map(|part| file_name(part)));
        make_directory(path.parent().unwrap_or(&self.root))?;
        fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))
    }
}

fn make_directory(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot create the directory {}", path.display()))
}

/// The name itself if it is plain; else what is plain of it, kept apart from others by a hash.
fn file_name(name: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.chars().all(plain) && !name.starts_with('.') && name.len() <= NAME_LIMIT {
        return name.to_owned();
    }
    let kept = truncate(name, NAME_LIMIT - 20).replace(|c| !plain(c), "_");
    format!("{:.8x}-{kept}", Sha256::digest(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_stay_inside() {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("report");
        let archive = Archive::create(&root).unwrap();
        let long = "a".repeat(258);
        for name in ["..", "/etc", "../a", "a:b", "a_b", &long] {
            archive.write(&[name, "file"], "x").unwrap();
        }
        assert_eq!(fs::read_dir(&root).unwrap().count(), 6);
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
        assert!(Archive::create(&root).is_err(), "it is no longer empty");
    }
}
