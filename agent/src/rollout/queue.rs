//! Nodes that wait for their turn.

use std::collections::{BTreeSet, HashSet, VecDeque};

use tokio::time::Instant;

/// First come, first served, with each name at most once.
#[derive(Debug, Default)]
pub struct Queue {
    order: VecDeque<String>,
    present: HashSet<String>,
    later: BTreeSet<(Instant, String)>,
}

impl Queue {
    pub fn push(&mut self, name: &str) {
        if !self.present.contains(name) {
            self.present.insert(name.to_owned());
            self.order.push_back(name.to_owned());
        }
    }

    pub fn push_at(&mut self, moment: Instant, name: &str) {
        self.later.insert((moment, name.to_owned()));
    }

    pub fn pop(&mut self) -> Option<String> {
        let now = Instant::now();
        while self.later.first().is_some_and(|(moment, _)| *moment <= now) {
            let (_, name) = self.later.pop_first()?;
            self.push(&name);
        }
        let name = self.order.pop_front()?;
        self.present.remove(&name);
        Some(name)
    }

    /// When there will be something to pop.
    pub fn due(&self) -> Option<Instant> {
        let later = self.later.first().map(|(moment, _)| *moment);
        if self.order.is_empty() {
            later
        } else {
            Some(Instant::now())
        }
    }
}
