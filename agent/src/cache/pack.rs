//! Making pools and MachineConfigs small enough to keep.
//!
//! A large pool is nearly all lists of its sources: two, and one for each target in its history.
//! Each becomes one string, and equal strings share their memory. The API server must
//! not get that form, so [`unpack_status`] comes before a write.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use refit_proto::api::{
    MachineConfig, MachineConfigPool, MachineConfigPoolStatus, PoolConfiguration, SOURCE_SEPARATOR,
};

#[derive(Default)]
struct Interner {
    strings: HashSet<Arc<str>>,
    /// How many bytes were added since the unused strings were last dropped.
    added: usize,
}

/// Unused strings take about this much at most.
const SWEEP_AFTER_BYTES: usize = 256 * 1024;

impl Interner {
    fn get(&mut self, text: &str) -> Arc<str> {
        if let Some(known) = self.strings.get(text) {
            return known.clone();
        }
        self.added += text.len();
        if self.added > SWEEP_AFTER_BYTES {
            self.strings.retain(|string| Arc::strong_count(string) > 1);
            self.added = 0;
        }
        let new = Arc::<str>::from(text);
        self.strings.insert(new.clone());
        new
    }
}

fn intern(text: &str) -> Arc<str> {
    static INTERNER: LazyLock<Mutex<Interner>> = LazyLock::new(Mutex::default);
    INTERNER
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .get(text)
}

fn joined<'a>(names: impl Iterator<Item = &'a str>) -> Option<Arc<str>> {
    Some(intern(&names.collect::<Vec<_>>().join(SOURCE_SEPARATOR)))
        .filter(|packed| !packed.is_empty())
}

pub fn configuration(configuration: &mut PoolConfiguration) {
    if !configuration.source.is_empty() {
        configuration.packed_sources = joined(configuration.source_names());
        configuration.source = Vec::new();
    }
}

pub fn status(status: &mut MachineConfigPoolStatus) {
    configuration(&mut status.configuration);
    for entry in status
        .history
        .iter_mut()
        .filter(|entry| !entry.sources.is_empty())
    {
        entry.packed_sources = joined(entry.source_names());
        entry.sources = Vec::new();
    }
}

pub fn unpack_status(status: &mut MachineConfigPoolStatus) {
    status.configuration = status.configuration.unpacked();
    for entry in &mut status.history {
        entry.sources = entry.source_names().map(str::to_owned).collect();
        entry.packed_sources = None;
    }
}

pub fn pool(pool: &mut MachineConfigPool) {
    pool.metadata.managed_fields = None;
    configuration(&mut pool.spec.configuration);
    pool.status.iter_mut().for_each(status);
}

/// Cuts the managed fields down to who last wrote the contents or the labels, and when.
pub fn last_writer(entries: Vec<ManagedFieldsEntry>) -> Option<Vec<ManagedFieldsEntry>> {
    let writers = entries.into_iter().filter_map(|entry| {
        let fields = entry.fields_v1?.0;
        let has = |pointer: &str| fields.pointer(pointer).is_some();
        let has_contents = ["/f:spec", "/f:data", "/f:stringData"].into_iter().any(has);
        (has_contents || has("/f:metadata/f:labels")).then_some((
            entry.time,
            has_contents,
            entry.manager,
        ))
    });
    let (time, _, manager) = writers.max()?;
    Some(vec![ManagedFieldsEntry {
        manager,
        time,
        ..ManagedFieldsEntry::default()
    }])
}

/// Shares the names of rendered configs, which the statuses of many sources repeat.
pub fn machine_config(config: &mut MachineConfig) {
    for name in config
        .status
        .iter_mut()
        .flat_map(|status| &mut status.rolled_out_in)
    {
        *name = intern(name);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_packed_status_loses_no_source() {
        let lists = [&["a", "b"][..], &["a", "b"], &[], &["a"], &["a", "c"]];
        let history = lists.map(|sources| {
            json!({"name": "r", "sources": sources, "startedAt": "2027-01-01T00:00:00Z", "outcome": "Completed"})
        });
        let whole =
            json!({"configuration": PoolConfiguration::new("r", ["a", "b"]), "history": history});
        let whole: MachineConfigPoolStatus = serde_json::from_value(whole).unwrap();
        let mut packed = whole.clone();
        status(&mut packed);
        status(&mut packed);
        for (entry, sources) in packed.history.iter().zip(lists) {
            assert_eq!(entry.sources.capacity(), 0);
            assert_eq!(entry.source_names().collect::<Vec<_>>(), sources);
        }
        unpack_status(&mut packed);
        assert_eq!(packed, whole);
    }

    #[test]
    fn strings_are_shared_while_in_use_and_then_dropped() {
        let mut interner = Interner::default();
        let kept = interner.get("kept");
        for n in 0..1000 {
            interner.get(&format!("{n:10000}"));
        }
        assert!(Arc::ptr_eq(&kept, &interner.get("kept")));
        assert!(interner.strings.len() < 30);
    }
}
