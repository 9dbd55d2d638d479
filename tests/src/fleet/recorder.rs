//! What happened to the nodes, from every version of them in order. Polling
//! would miss a moment in which one node too many was unavailable.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use refit_proto::{
    node::{NodeView, Progress},
    simulated,
};

/// What has happened in one pool.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The nodes that were given work that changes something, in order.
    pub started: Vec<String>,
    pub first_started_at: Option<Instant>,
    /// The nodes that are doing such work, or that Refit has cordoned.
    pub unavailable: BTreeSet<String>,
    /// The unavailable nodes, each time that one more became unavailable.
    pub unavailable_together: Vec<BTreeSet<String>>,
    pub most_unavailable: usize,
}

/// Larger sets are only counted.
const LARGEST_KEPT: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Recorder {
    pools: BTreeMap<String, Record>,
    last: BTreeMap<String, NodeView>,
    /// Each node's [`super::POOL_LABEL`] when it was first seen.
    first_labels: BTreeMap<String, Option<String>>,
}

impl Recorder {
    pub fn observe(&mut self, node: &str, label: Option<&String>, view: &NodeView) {
        let before = self
            .last
            .insert(node.to_owned(), view.clone())
            .unwrap_or_default();
        let was_unavailable = self
            .pools
            .values_mut()
            .any(|record| record.unavailable.remove(node));
        // A node that is relabelled has left its pool at once. The annotation
        // follows, perhaps only after its place in the budget has been filled.
        let first = self.first_labels.entry(node.to_owned());
        let first = first.or_insert_with(|| label.cloned());
        let moved_to = label.filter(|_| label != first.as_ref());
        let Some(pool) = moved_to.or(view.pool.as_ref().map(|pool| &pool.name)) else {
            return;
        };
        let record = self.pools.entry(pool.clone()).or_default();
        let disrupts = view
            .assignment
            .as_ref()
            .is_some_and(|work| simulated::disrupts(view.current.as_deref(), work));
        if disrupts && view.assignment != before.assignment {
            record.started.push(node.to_owned());
            record.first_started_at.get_or_insert_with(Instant::now);
        }
        let updating = matches!(view.progress(), Progress::Busy | Progress::UndoFailed);
        if (disrupts && updating) || view.cordoned_by_refit {
            record.unavailable.insert(node.to_owned());
            record.most_unavailable = record.most_unavailable.max(record.unavailable.len());
            if !was_unavailable && record.unavailable.len() <= LARGEST_KEPT {
                record.unavailable_together.push(record.unavailable.clone());
            }
        }
    }

    pub fn forget(&mut self, node: &str) {
        self.observe(node, None, &NodeView::default());
        self.last.remove(node);
        self.first_labels.remove(node);
    }

    /// Before a new list: an unavailable node may have recovered while the watch was down.
    pub fn reset_unavailable(&mut self) {
        self.pools
            .values_mut()
            .for_each(|record| record.unavailable.clear());
    }

    pub fn record(&mut self, pool: &str) -> &mut Record {
        self.pools.entry(pool.to_owned()).or_default()
    }
}
