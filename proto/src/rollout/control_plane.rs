//! Keeping a majority of the control plane in service.

use std::collections::BTreeSet;

use super::node::NodeState;
use crate::node::{Progress, State};

/// The cluster's control-plane nodes, in whatever pools they are.
#[derive(Clone, Debug, Default)]
pub struct ControlPlane {
    size: usize,
    pub(super) unavailable: BTreeSet<String>,
    /// The nodes that have an assignment to work on.
    busy: BTreeSet<String>,
}

impl ControlPlane {
    /// `nodes` are the control-plane nodes.
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a NodeState>) -> Self {
        let mut all = Self::default();
        for node in nodes {
            all.size += 1;
            all.unavailable
                .extend(node.is_unavailable().then(|| node.name.clone()));
            let moves = node.desired() != node.view.current.as_deref();
            let works = node.view.state == Some(State::Working);
            let is_busy = node.progress() == Progress::Busy && (moves || works);
            all.busy.extend(is_busy.then(|| node.name.clone()));
        }
        all
    }

    /// Whether a majority stays without this node. One node may always go when all are available.
    pub(super) fn can_spare(&self, node: &NodeState) -> bool {
        let others_unavailable =
            || self.unavailable.len() - usize::from(self.unavailable.contains(&node.name));
        !node.is_control_plane() || others_unavailable() < (self.size.saturating_sub(1) / 2).max(1)
    }

    /// Whether no other control-plane node is being updated.
    pub(super) fn is_idle_but_for(&self, node: &NodeState) -> bool {
        self.busy.iter().all(|name| *name == node.name)
    }

    pub(super) fn take(&mut self, node: &NodeState) {
        if node.is_control_plane() {
            self.unavailable.insert(node.name.clone());
            self.busy.insert(node.name.clone());
        }
    }
}
