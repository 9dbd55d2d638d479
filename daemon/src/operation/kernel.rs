//! Another kernel. The old one stays installed, and the default, until the new one has passed its trial.

use anyhow::{Result, ensure};

use super::{Direction, Kind, Node, Writer, packages};
use crate::{
    machine::Machine,
    platform::{
        boot::{self, Boot},
        packages::{CHANGED_DIRECTORIES, image_in_boot},
    },
    store::operations::Kernel,
};

impl Kernel {
    /// While a kernel that failed is still installed, the old one stays chosen.
    async fn restore_choice(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        let image = image_in_boot(&self.after);
        if node.direction == Direction::Apply
            || self.is_new && node.store.tree.stat(&image)?.is_some()
        {
            return Ok(());
        }
        let boot = Boot::new(node.store.tree, node.machine);
        boot.restore_kernel_choice(self.old_choice.as_deref()).await
    }
}

impl Kind for Kernel {
    fn changes_packages(&self) -> bool {
        true
    }

    fn directories(&self) -> Vec<&str> {
        CHANGED_DIRECTORIES.into()
    }

    /// Either way the kernels are about to change, and the next boot must use the old kernel.
    async fn write(&self, writer: &Writer<'_, impl Machine>) -> Result<()> {
        let Some(machine) = writer.machine.filter(|_| writer.unmounted.is_empty()) else {
            return Ok(());
        };
        let boot = Boot::new(writer.store.tree, machine);
        boot.cancel_kernel_trial().await?;
        if writer.direction == Direction::Undo && !writer.commit_began {
            // The old kernel is chosen still, or no package has changed.
            return Ok(());
        }
        if writer.commit_began && !self.removals.is_empty() {
            packages::converge(writer.store, machine, &self.removals, Direction::Undo).await?;
        }
        boot.choose_kernel(&self.before).await
    }

    async fn activate(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        self.restore_choice(node).await
    }

    async fn before_reboot(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        self.restore_choice(node).await
    }

    fn verify(&self, machine: &impl Machine) -> Result<()> {
        let (facts, after) = (machine.facts()?, &self.after);
        ensure!(
            facts.kernel_release == *after && boot::is_trial_boot(&facts),
            "kernel {after}: the node came back on {}, so its boot failed or was cut short",
            facts.kernel_release
        );
        Ok(())
    }

    fn is_in_boot(&self, machine: &impl Machine, _: bool) -> Result<bool> {
        Ok(machine.facts()?.kernel_release != self.before)
    }

    fn needs_commit(&self) -> bool {
        true
    }

    async fn commit(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        let boot = Boot::new(node.store.tree, node.machine);
        boot.choose_kernel_with(&self.after, &self.arguments)
            .await?;
        if !self.removals.is_empty() {
            packages::converge(node.store, node.machine, &self.removals, Direction::Apply).await?;
        }
        boot.release_kernel_choice(&self.after).await
    }

    fn notes(&self, node: &Node<impl Machine>) -> Vec<String> {
        let choice = Boot::new(node.store.tree, node.machine).kernel_choice();
        let note = format!(
            "GRUB would not choose the kernel {} by itself, so Refit names it as the default; a \
             kernel that is installed by other means will not boot",
            self.after
        );
        let is_chosen = choice.is_ok_and(|choice| choice.is_some());
        is_chosen.then_some(note).into_iter().collect()
    }
}
