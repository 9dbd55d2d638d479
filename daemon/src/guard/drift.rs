//! Managed paths that something else has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use refit_proto::{api::DriftMode, paths::STATE_DIR, text};

use super::{package_drift::DriftedPackage, unchanged::UntilChanged};
use crate::{
    disk::{Digest, Item, OnError, block, converge},
    platform::kubernetes::control_plane,
    store::{Marker, Objects, Record, Store},
};

/// A path that needs more repairs than this within [`WINDOW`] has another owner.
const MAX_REPAIRS: usize = 3;
const WINDOW: Duration = Duration::from_secs(600);

/// The drift of a node that went back by itself, but for some entries.
pub const MIXED: &str =
    "the entries that stayed as they were after a failed boot (only the next config replaces them)";

#[derive(Default)]
pub struct Drift {
    /// The record and the mode that the other fields refer to. A change of either resets those fields.
    terms: (Option<Digest>, DriftMode),
    repairs: BTreeMap<String, Vec<Instant>>,
    /// The paths that are left to whatever keeps rewriting them.
    contested: BTreeSet<String>,
    drifted: BTreeSet<String>,
    /// By path, whether it is as the record has it.
    is_intact: UntilChanged<bool>,
    /// The paths that a dropped entry left with an outdated file.
    outdated: BTreeSet<String>,
    pub packages: Vec<DriftedPackage>,
    /// Whether entries of a later config stayed when the node went back after a failed boot.
    pub is_mixed: bool,
    /// The enabled units that are not running.
    pub stopped: BTreeSet<String>,
    /// The marker of a lost store, while it is there.
    lost: Option<String>,
}

/// A directory that only holds managed paths is not managed itself.
fn items(record: &Record) -> impl Iterator<Item = (&str, &Item)> {
    let managed = record
        .paths
        .iter()
        .filter(|(_, managed)| managed.subject.is_some());
    managed.map(|(path, managed)| (path.as_str(), &managed.wanted))
}

pub fn paths(record: &Record) -> impl Iterator<Item = &str> {
    let logins = record.logins.iter().map(|managed| managed.login.path());
    let shared = record.shared.keys().map(String::as_str);
    items(record)
        .map(|(path, _)| path)
        .chain(shared)
        .chain(logins)
        .chain(record.outdated.keys().map(String::as_str))
}

/// The paths that still lack the present file of their package, which could not be had when their entry was dropped.
pub fn outdated(store: &Store, record: &Record) -> BTreeSet<String> {
    let unchanged = record
        .outdated
        .iter()
        .filter(|(path, item)| store.tree.satisfies(path, item));
    unchanged.map(|(path, _)| path.clone()).collect()
}

pub fn describe_outdated(path: &str) -> String {
    format!("{path} (it lacks the present file of its package; reinstall that package's file)")
}

/// The managed paths that are not as the record has them.
pub fn scan(store: &Store, record: &Record) -> BTreeSet<String> {
    scan_changed(store, record, &mut UntilChanged::default())
}

/// Like [`scan`], but reads only the files that have changed since an earlier scan for this record.
fn scan_changed(
    store: &Store,
    record: &Record,
    is_intact: &mut UntilChanged<bool>,
) -> BTreeSet<String> {
    let (tree, now) = (store.tree, SystemTime::now());
    let items: Vec<_> = items(record)
        .filter(|(path, wanted)| !is_intact.get(tree, path, now, || tree.satisfies(path, wanted)))
        .collect();
    let shared = record
        .shared
        .iter()
        .filter(|(path, file)| !is_intact.get(tree, path, now, || file.has_its_blocks(tree, path)));
    let logins = record.logins.iter().filter(|managed| {
        !managed
            .login
            .read(tree)
            .is_ok_and(|live| live == managed.wanted)
    });
    let paths = items
        .into_iter()
        .map(|(path, _)| path)
        .chain(shared.map(|(path, _)| path.as_str()))
        .chain(logins.map(|managed| managed.login.path()));
    paths.map(str::to_owned).collect()
}

fn repair(store: &Store, record: &Record, path: &str) -> Result<()> {
    if let Some(managed) = record.paths.get(path) {
        let live = store
            .tree
            .item_like(path, &managed.wanted)
            .unwrap_or(Item::Absent);
        let wanted = managed.wanted.clone().labelled_like(&live);
        converge(
            store.tree,
            &[(path, &wanted)],
            |digest| store.open(digest),
            OnError::Stop,
        )?;
    }
    if let Some(file) = record.shared.get(path) {
        let mut blocks = Vec::new();
        for (name, digest) in &file.blocks {
            let text = digest
                .as_ref()
                .map(|digest| store.read(digest, &Objects::default()));
            blocks.push((name.as_str(), text.transpose()?));
        }
        block::rewrite(
            store.tree,
            path,
            blocks.iter().map(|(name, text)| (*name, text.as_deref())),
        )?;
    }
    let mut logins = record
        .logins
        .iter()
        .filter(|managed| managed.login.path() == path);
    logins.try_for_each(|managed| managed.login.write(store.tree, &managed.wanted))
}

/// Says whether the path is as it should be now.
fn try_repair(store: &Store, record: &Record, path: &str) -> bool {
    let repaired = repair(store, record, path);
    match &repaired {
        Ok(()) => tracing::info!("repaired {path}"),
        Err(error) => tracing::warn!("cannot repair {path}: {error:#}"),
    }
    repaired.is_ok()
}

/// A repair has no trial, and what it would overwrite in a manifest of the control plane may be an upgrade of the cluster.
fn is_repairable(path: &str) -> bool {
    control_plane::component(path).is_none()
}

impl Drift {
    /// Repairs all that has drifted, whatever the mode, and gives contested paths another chance.
    pub fn repair_all(&mut self, store: &Store, record: &Record) {
        (self.repairs, self.contested) = Default::default();
        for path in scan(store, record)
            .iter()
            .filter(|path| is_repairable(path))
        {
            try_repair(store, record, path);
        }
    }

    pub fn check(
        &mut self,
        store: &Store,
        (id, record): (Option<&Digest>, &Record),
        mode: DriftMode,
        now: Instant,
    ) {
        let terms = (id.cloned(), mode);
        if self.terms != terms {
            *self = Self {
                terms,
                ..Self::default()
            };
        }
        self.outdated = outdated(store, record);
        let mut drifted = scan_changed(store, record, &mut self.is_intact);
        if mode == DriftMode::Repair {
            drifted.retain(|path| !(self.may_repair(path, now) && try_repair(store, record, path)));
        }
        for path in drifted.difference(&self.drifted) {
            tracing::warn!("{path} differs from the config");
        }
        self.drifted = drifted;
        let is_lost = store.has_marker(Marker::OriginalsLost).unwrap_or(false);
        self.lost = is_lost.then(|| store.marker_path(Marker::OriginalsLost));
    }

    fn may_repair(&mut self, path: &str, now: Instant) -> bool {
        if !is_repairable(path) {
            return false;
        }
        let repairs = self.repairs.entry(path.to_owned()).or_default();
        repairs.retain(|then| now.duration_since(*then) < WINDOW);
        if repairs.len() >= MAX_REPAIRS || self.contested.contains(path) {
            self.contested.insert(path.to_owned());
            return false;
        }
        repairs.push(now);
        true
    }

    pub fn summary(&self) -> Option<String> {
        let named = self.drifted.iter().map(|path| {
            if self.contested.contains(path) {
                format!("{path} (another program keeps rewriting it; repairs have stopped)")
            } else if is_repairable(path) {
                path.clone()
            } else {
                format!("{path} (a manifest of the control plane is never repaired)")
            }
        });
        let lost = self.lost.iter().map(|marker| {
            format!("{STATE_DIR} (it was lost, so the originals of managed files are gone; remove {marker} to dismiss this)")
        });
        let stopped = self
            .stopped
            .iter()
            .map(|unit| format!("{unit} (not running)"));
        let mixed = self.is_mixed.then(|| MIXED.to_owned());
        let packages = mixed
            .into_iter()
            .chain(self.packages.iter().map(ToString::to_string));
        let outdated = self.outdated.iter().map(|path| describe_outdated(path));
        Some(text::some_of(
            lost.chain(packages)
                .chain(stopped)
                .chain(named)
                .chain(outdated),
            10,
        ))
        .filter(|summary| !summary.is_empty())
    }
}
