//! Which source is at fault when a target fails.

use crate::{
    api::{ChangedSource, FailedTarget, MachineConfigPool, SourceRef},
    config::NodeConfig,
};

/// With [`MOST_ENTRIES`], keeps the pool small.
pub const MOST_SOURCES: usize = 10;
const MOST_ENTRIES: usize = 30;

/// The source, with the names by which a node's reason may mention its entries.
pub fn changed_source(source: &SourceRef, config: &NodeConfig) -> ChangedSource {
    let packages = config.packages.keys().cloned();
    let units = config.units.keys().map(ToString::to_string);
    let paths = config.paths.keys().chain(config.blocks.keys());
    let entries = packages.chain(units).chain(paths.map(ToString::to_string));
    ChangedSource {
        source: source.clone(),
        entries: entries.take(MOST_ENTRIES).collect(),
    }
}

/// How to let a halted pool go on without the failed change.
pub fn undo_advice(pool: &str, failed: Option<&FailedTarget>) -> String {
    let source = failed.and_then(|failed| failed.source.as_ref());
    let source = source.map_or("KIND/NAME".to_owned(), ToString::to_string);
    format!("`refit undo {pool} --source {source}` frees the pool's other sources and Secrets")
}

/// The only source that has changed, or else the only changed one with an entry that the reason names.
pub(super) fn source_at_fault(pool: &MachineConfigPool, reason: &str) -> Option<SourceRef> {
    let words = reason.split(|c: char| c.is_whitespace() || "\"“”'`(),;:=".contains(c));
    let words: Vec<_> = words.map(|word| word.trim_end_matches('.')).collect();
    let mut suspects: Vec<_> = pool.spec.configuration.changed.iter().collect();
    if suspects.len() > 1 {
        suspects.retain(|suspect| {
            suspect
                .entries
                .iter()
                .any(|entry| words.contains(&&**entry))
        });
    }
    match *suspects {
        [only] => Some(only.source.clone()),
        _ => None,
    }
}
