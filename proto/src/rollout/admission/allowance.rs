//! What the other pools allow one pool.

use jiff::Timestamp;

/// Why the other pools keep a pool's healthy nodes from its target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Block {
    /// The change has failed elsewhere, or was undone there.
    Failed(String),
    /// A pool has yet to get its target for the latest change of the sources.
    Unrendered(String),
    /// `spec.rollout.after`.
    After(String),
    /// Another node is trying the change, or is about to.
    Canary(String),
}

#[derive(Clone, Debug, Default)]
pub struct Allowance {
    pub block: Option<Block>,
    /// The end of the delay after a new target. The pool starts no node before then.
    pub settles_at: Option<Timestamp>,
    /// Whether the next node is the cluster's canary, and so goes alone.
    pub alone: bool,
    /// Whether a healthy node of this pool has passed the target's trial and first soak.
    pub passed: bool,
    /// An unavailable node of another pool that is trying the change.
    pub unavailable_elsewhere: Option<String>,
    /// The nodes on which a check fails after this change, here or in a pool that shares it.
    pub failing_checks: Option<String>,
}

impl Allowance {
    /// Whether the target has failed elsewhere, or may have. Then not even a new or an unavailable node gets it.
    pub fn distrusts_target(&self) -> bool {
        matches!(self.block, Some(Block::Failed(_) | Block::Unrendered(_)))
    }
}
