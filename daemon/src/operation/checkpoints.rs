//! Removing and restoring the kubelet's checkpoints, while the kubelet is stopped.

use anyhow::Result;

use super::{Direction, Kind, Node};
use crate::{
    disk::{self, Meta, parent},
    machine::Machine,
    store::{Checkpoints, operations::Job},
};

impl Kind for Checkpoints {
    fn directories_while_stopped(&self) -> Vec<&str> {
        [&*self.before]
            .into_iter()
            .chain(self.after.as_deref())
            .collect()
    }

    fn jobs(&self, _: Direction) -> Vec<(Job, &str)> {
        vec![(Job::Stop, &self.unit), (Job::Start, &self.unit)]
    }

    fn while_stopped(&self, node: &Node<impl Machine>) -> Result<()> {
        let tree = node.store.tree;
        if self.saved.is_none() {
            tracing::info!("reset the CPU and memory managers' state");
        }
        for (path, contents) in &self.files_after(node.direction) {
            match contents {
                Some(contents) if tree.kind(parent(path))? == Some(disk::Kind::Directory) => {
                    tree.rewrite(path, contents, Meta::root(0o600))?;
                }
                _ => tree.delete(path)?,
            }
        }
        Ok(())
    }

    fn is_in_boot(&self, _: &impl Machine, _: bool) -> Result<bool> {
        Ok(self.saved.is_some())
    }
}
