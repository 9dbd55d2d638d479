//! A small form of a pool's lists of sources, which are nearly all of a large pool.
//!
//! A packed list is one string, which takes a twentieth of the memory. It is
//! not for the API server: unpack before a write.

use std::sync::Arc;

use super::{HistoryEntry, MachineConfigPoolStatus, PoolConfiguration};

/// No object's name has it.
const SEPARATOR: &str = ",";

impl PoolConfiguration {
    pub fn source_names(&self) -> impl Iterator<Item = &str> {
        let names = self.source.iter().filter_map(|it| it.name.as_deref());
        names.flat_map(|packed| packed.split(SEPARATOR))
    }

    /// Whether both name the same config and sources, packed or not.
    pub fn is_like(&self, other: &Self) -> bool {
        let are_same = self.source == other.source || self.source_names().eq(other.source_names());
        self.name == other.name && are_same
    }

    #[must_use]
    pub fn packed(&self) -> Self {
        let names = Vec::from_iter(self.source_names()).join(SEPARATOR);
        Self::new(&self.name, Some(names).filter(|it| !it.is_empty()))
    }

    #[must_use]
    pub fn unpacked(&self) -> Self {
        Self::new(&self.name, self.source_names())
    }
}

impl HistoryEntry {
    pub fn source_names(&self) -> impl Iterator<Item = &str> {
        let packed = self.packed_sources.iter();
        let plain = self.sources.iter().map(String::as_str);
        plain.chain(packed.flat_map(|it| it.split(SEPARATOR)))
    }
}

impl MachineConfigPoolStatus {
    pub fn pack(&mut self) {
        if self.configuration.source.len() > 1 {
            self.configuration = self.configuration.packed();
        }
        let mut before: Option<Arc<str>> = None;
        for entry in self.history.iter_mut().rev() {
            if !entry.sources.is_empty() {
                // Most changes edit a source, and leave the list as it was.
                let names = std::mem::take(&mut entry.sources).join(SEPARATOR);
                let same = before.filter(|before| **before == names);
                entry.packed_sources = same.or_else(|| Some(names.into()));
            }
            before = entry.packed_sources.clone();
        }
    }

    pub fn unpack(&mut self) {
        self.configuration = self.configuration.unpacked();
        for entry in &mut self.history {
            entry.sources = entry.source_names().map(str::to_owned).collect();
            entry.packed_sources = None;
        }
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
        let status =
            json!({"configuration": PoolConfiguration::new("r", ["a", "b"]), "history": history});
        let status: MachineConfigPoolStatus = serde_json::from_value(status).unwrap();
        let mut packed = status.clone();
        packed.pack();
        packed.pack();
        for (entry, sources) in packed.history.iter().zip(lists) {
            assert_eq!(entry.sources.capacity(), 0);
            assert_eq!(Vec::from_iter(entry.source_names()), sources);
        }
        packed.unpack();
        assert_eq!(packed, status);
    }
}
