//! Facts that `refitd run` leaves for the guard across boots, as empty files.

use anyhow::Result;

use super::{PRIVATE, Store};

#[derive(Clone, Copy, Debug)]
pub enum Marker {
    /// The node is managed by a daemon in a pod, which the guard may stand in for.
    SyncInPod,
    /// The store was lost while the node had a config.
    OriginalsLost,
}

impl Store<'_> {
    pub fn marker_path(&self, marker: Marker) -> String {
        self.path(match marker {
            Marker::SyncInPod => "sync-in-pod",
            Marker::OriginalsLost => "originals-lost",
        })
    }

    pub fn has_marker(&self, marker: Marker) -> Result<bool> {
        Ok(self.tree.stat(&self.marker_path(marker))?.is_some())
    }

    /// Writes only a change.
    pub fn set_marker(&self, marker: Marker, present: bool) -> Result<()> {
        let path = self.marker_path(marker);
        match (self.has_marker(marker)?, present) {
            (false, true) => self.tree.rewrite(&path, &[], PRIVATE),
            (true, false) => self.tree.delete(&path),
            _ => Ok(()),
        }
    }
}
