//! Kernel arguments. They boot once, and become the default only on commit.

use anyhow::Result;

use super::{Direction, Kind, Node, Writer};
use crate::{
    machine::Machine,
    platform::boot::{self, Boot},
    store::operations::KernelArguments,
};

impl Kind for KernelArguments {
    fn directories(&self) -> Vec<&str> {
        vec![self.directory()]
    }

    /// Under `--root` the boot loader is left to the node's own guard.
    async fn write(&self, writer: &Writer<'_, impl Machine>) -> Result<()> {
        // Generating the boot loader's config may need any of the file systems.
        let undoes = writer.direction == Direction::Undo && writer.unmounted.is_empty();
        let Some(machine) = writer.machine.filter(|_| undoes) else {
            return Ok(());
        };
        let boot = Boot::new(writer.store.tree, machine);
        boot.disarm(self).await?;
        if writer.commit_began {
            boot.set_default(self, &self.before).await?;
        }
        Ok(())
    }

    async fn before_reboot(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        match node.direction {
            Direction::Apply => Boot::new(node.store.tree, node.machine).arm(self).await,
            Direction::Undo => Ok(()),
        }
    }

    fn verify(&self, machine: &impl Machine) -> Result<()> {
        boot::verify(&machine.facts()?, self)
    }

    /// After a panic the node is back on its old arguments by itself.
    fn is_in_boot(&self, machine: &impl Machine, commit_began: bool) -> Result<bool> {
        Ok(commit_began || boot::is_trial_boot(&machine.facts()?))
    }

    fn needs_commit(&self) -> bool {
        true
    }

    async fn commit(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        let boot = Boot::new(node.store.tree, node.machine);
        boot.disarm(self).await?;
        boot.set_default(self, &self.after).await
    }
}
