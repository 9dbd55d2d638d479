//! Which case a node gets next.
//!
//! A case replaces a kept one of its own kind, but one of another kind must first be
//! removed, which costs an update. So a node stays with a kind for as long as it can.

use std::collections::{BTreeMap, VecDeque};

use super::{case::Case, samples::Kind};

pub struct Queue<'a>(BTreeMap<Kind, VecDeque<&'a Case>>);

impl<'a> Queue<'a> {
    pub fn new(cases: &'a [Case]) -> Self {
        let mut by_kind = BTreeMap::<_, VecDeque<_>>::new();
        for case in cases {
            by_kind.entry(case.kind).or_default().push_back(case);
        }
        Self(by_kind)
    }

    pub fn len(&self) -> usize {
        self.0.values().map(VecDeque::len).sum()
    }

    /// A case of the same kind as the last, or else of the kind that has most left.
    pub fn take(&mut self, last: Option<&Case>) -> Option<&'a Case> {
        let same = last.and_then(|last| self.0.get_mut(&last.kind)?.pop_front());
        same.or_else(|| {
            self.0
                .values_mut()
                .max_by_key(|cases| cases.len())?
                .pop_front()
        })
    }
}
