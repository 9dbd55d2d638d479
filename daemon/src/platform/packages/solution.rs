//! What a request for packages comes to: the changes, and the files that they bring.

use std::collections::{BTreeMap, BTreeSet};

use refit_proto::config::Bytes;

use crate::{
    disk::Item,
    download::Network,
    store::{PackageChange, PackageFile},
};

/// All that the package manager needs besides the request.
#[derive(Default)]
pub struct Setup {
    /// By path, the files of [`super::REPOSITORY_DIRECTORIES`] after the update, with their modes.
    pub files: BTreeMap<String, (Bytes, u32)>,
    pub network: Network,
    /// The packages that the store has.
    pub stored: BTreeMap<String, PackageFile>,
    /// The paths that a config manages, before the update or after it.
    pub managed_paths: BTreeSet<String>,
}

#[derive(Default)]
pub struct Solution {
    pub changes: Vec<PackageChange>,
    /// By package, what the change puts on the disk and takes from it.
    pub contents: BTreeMap<String, Contents>,
}

/// The files of a package that an update must know of before they are there.
#[derive(Debug, Default)]
pub struct Contents {
    /// By the package's own paths, which may have links in them. What only the old version has
    /// is absent. Of a program or a kernel, only the attributes are known.
    pub items: BTreeMap<String, Item>,
    /// The size of all new files, and of those that end up in `/boot`.
    pub bytes: u64,
    pub boot_bytes: u64,
    pub builds_initramfs: bool,
    /// The paths of the new version, but for directories.
    pub new_paths: Vec<String>,
    /// The new paths at which the node has a file or a link already.
    pub occupied: Vec<String>,
    /// The paths of the old version, each without `/usr` in front.
    pub old_paths: BTreeSet<String>,
}

impl Contents {
    /// The paths of the new version at which the node has a file that is not the old version's.
    pub(super) fn foreign_paths(&self) -> impl Iterator<Item = &String> {
        let occupied = self.occupied.iter();
        occupied.filter(|path| !self.old_paths.contains(without_usr(path)))
    }
}

/// The release of the kernel whose image a package has at this path. Debian's newer
/// packages have the image beside the modules, and a hook copies it to `/boot`.
pub fn kernel_at(path: &str) -> Option<&str> {
    let beside_modules = || {
        without_usr(path)
            .strip_prefix("/lib/modules/")?
            .strip_suffix("/vmlinuz")
    };
    let release = path.strip_prefix("/boot/vmlinuz-").or_else(beside_modules);
    release.filter(|release| !release.contains('/'))
}

/// For comparing paths, since `/bin` and `/lib` may be links into `/usr`.
pub(super) fn without_usr(path: &str) -> &str {
    path.strip_prefix("/usr").unwrap_or(path)
}
