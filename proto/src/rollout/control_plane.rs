//! Keeping a majority of the control plane in service.

use std::collections::BTreeSet;

use super::node::NodeState;

/// The cluster's control-plane nodes, in whatever pools they are.
#[derive(Clone, Debug, Default)]
pub struct ControlPlane {
    size: usize,
    pub(super) out: BTreeSet<String>,
}

impl ControlPlane {
    /// `nodes` are the control-plane nodes.
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a NodeState>) -> Self {
        let mut all = Self::default();
        for node in nodes {
            all.size += 1;
            all.out.extend(node.is_out().then(|| node.name.clone()));
        }
        all
    }

    /// Whether a majority stays without this node. One may always go when all are there.
    pub(super) fn can_spare(&self, node: &NodeState) -> bool {
        let others_out = || self.out.len() - usize::from(self.out.contains(&node.name));
        !node.is_control_plane() || others_out() < (self.size.saturating_sub(1) / 2).max(1)
    }

    pub(super) fn take(&mut self, node: &NodeState) {
        if node.is_control_plane() {
            self.out.insert(node.name.clone());
        }
    }
}
