//! How much may be written to each file system.
//!
//! The kubelet evicts pods, past any PodDisruptionBudget, long before a disk is full.
//! So the limit that matters is its eviction threshold.

use std::{collections::BTreeMap, io};

use anyhow::{Context, Result, ensure};

use super::{Kind, Tree, parent};

/// So much may always be written, or no fix could reach a node that is short of space.
pub const SMALL_CHANGE: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileSystem {
    Device(u64),
    /// Subvolumes share their space, and each has a device number of its own.
    Btrfs {
        capacity: u64,
    },
}

/// All sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub file_system: FileSystem,
    pub capacity: u64,
    /// What root can write.
    pub free: u64,
    /// What others can write. The kubelet goes by this figure.
    pub available: u64,
    pub is_read_only: bool,
}

impl Space {
    pub fn writable(self) -> io::Result<u64> {
        if self.is_read_only {
            return Err(nix::errno::Errno::EROFS.into());
        }
        Ok(self.free)
    }
}

/// The available space below which the kubelet evicts pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    Bytes(u64),
    Percent(f64),
}

impl Threshold {
    fn bytes(self, capacity: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (capacity as f64 * percent / 100.0) as u64,
        }
    }
}

#[derive(Clone, Debug)]
struct Floor {
    /// A directory on the file system.
    directory: String,
    threshold: u64,
    /// What was available when the work began.
    at_first: u64,
}

impl Floor {
    fn lowest(&self) -> u64 {
        self.threshold
            .min(self.at_first.saturating_sub(SMALL_CHANGE))
    }
}

/// The space that one piece of work must leave on each file system. By default, none.
#[derive(Clone, Debug, Default)]
pub struct Floors(BTreeMap<FileSystem, Floor>);

impl Tree<'_> {
    /// The file system that holds a directory, or that will hold it.
    pub fn space(self, directory: &str) -> Result<Space> {
        let mut place = directory;
        while place != "/" && self.kind(place)? != Some(Kind::Directory) {
            place = parent(place);
        }
        let space = self.0.space(place);
        space.with_context(|| format!("cannot look at {directory}"))
    }
}

impl Floors {
    /// Each threshold holds for the file system of its directory, which has no links in its path.
    pub fn new(tree: Tree, thresholds: &[(String, Threshold)]) -> Result<Self> {
        let mut floors = BTreeMap::new();
        for (directory, threshold) in thresholds {
            let space = tree.space(directory)?;
            let floor = floors.entry(space.file_system).or_insert(Floor {
                directory: directory.clone(),
                threshold: 0,
                at_first: space.available,
            });
            floor.threshold = floor.threshold.max(threshold.bytes(space.capacity));
        }
        Ok(Self(floors))
    }

    /// The floors for a piece of work that begins now.
    pub fn renewed(&self, tree: Tree) -> Result<Self> {
        let mut renewed = self.clone();
        for floor in renewed.0.values_mut() {
            floor.at_first = tree.space(&floor.directory)?.available;
        }
        Ok(renewed)
    }

    /// The floors for temporary files, which start no eviction where the kubelet evicts already.
    pub fn for_temporary_files(&self) -> Self {
        let mut floors = self.clone();
        floors
            .0
            .retain(|_, floor| floor.at_first >= floor.threshold);
        floors
    }

    /// How many bytes fit above the floor.
    pub fn headroom(&self, space: Space) -> u64 {
        let floor = self.0.get(&space.file_system);
        floor.map_or(u64::MAX, |floor| {
            space.available.saturating_sub(floor.lowest())
        })
    }

    /// Fails unless so many more bytes fit. `space` is that of the directory.
    pub fn check(&self, directory: &str, space: Space, bytes: u64) -> Result<()> {
        let free = space.writable();
        let free = free.with_context(|| format!("cannot write in {directory}"))?;
        ensure!(
            free >= bytes,
            "{directory} has {} KiB free, and the update needs {}; make room",
            free / 1024,
            bytes / 1024
        );
        let Some(floor) = self.0.get(&space.file_system) else {
            return Ok(());
        };
        // What the work has written so far is part of what it needs.
        let left = space.available.saturating_sub(bytes);
        ensure!(
            left >= floor.lowest(),
            "{directory} has {} MiB free, the update needs at least {} MiB of that, and the \
             kubelet evicts pods below {} MiB; make room",
            floor.at_first >> 20,
            floor.at_first.saturating_sub(left).div_ceil(1 << 20),
            floor.threshold.div_ceil(1 << 20)
        );
        Ok(())
    }
}
