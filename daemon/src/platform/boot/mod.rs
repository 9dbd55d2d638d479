//! Kernel arguments, through GRUB or systemd-boot, and kernels, through GRUB.
//!
//! What is new boots once, from a one-shot copy of the default entry that
//! reboots on a panic. Only a commit changes the default.
//! A boot loader replays no file system's journal, so each change ends with a flush of the whole file system.

mod bls;
pub mod command_line;
mod debian;
mod grub;
pub mod grub_script;
mod kernel;
mod systemd_boot;

use anyhow::{Result, ensure};

use crate::{
    disk::{Tree, is_staged},
    machine::{Facts, Machine},
    store::operations::{KernelArguments, Loader},
};

/// Shows in `/proc/cmdline` that the one-shot entry was booted.
const MARKER: &str = "refit.trial";
/// Make the kernel, initramfs-tools and dracut reboot instead of waiting.
const TRIAL_ARGUMENTS: &str = "panic=10 rd.shell=0 rd.emergency=reboot refit.trial";

const UNIFIED_IMAGE: &str = "a unified kernel image (UKI), which has its arguments built in; \
    put them in /etc/kernel/cmdline and build the image anew, or boot a separate kernel and initrd";

impl Loader {
    /// Where its files usually are.
    pub fn directory(self) -> &'static str {
        match self {
            Self::Debian => "/boot/grub",
            Self::Bls => "/boot/grub2",
            Self::SystemdBoot => "/boot",
        }
    }
}

impl KernelArguments {
    /// Where the boot loader's files are.
    pub fn directory(&self) -> &str {
        self.partition.as_deref().unwrap_or(self.loader.directory())
    }

    /// Whether an entry's arguments are exactly the node's own and `ours`.
    fn has_exactly(&self, words: &[String], ours: &[String]) -> bool {
        command_line::contains(words, ours)
            && command_line::without(words.to_vec(), ours) == self.base
    }
}

/// Whether this boot came from a one-shot entry.
pub fn is_trial_boot(facts: &Facts) -> bool {
    command_line::words(&facts.command_line).contains(&MARKER.to_owned())
}

/// Fails unless this boot is the trial of the change.
pub fn verify(facts: &Facts, change: &KernelArguments) -> Result<()> {
    ensure!(
        is_trial_boot(facts),
        "kernel arguments: the node came back on its old ones, so the boot with {} panicked or \
         was cut short",
        match change.after.join(" ") {
            none if none.is_empty() => "the new ones".to_owned(),
            arguments => arguments,
        }
    );
    ensure!(
        command_line::contains(&command_line::words(&facts.command_line), &change.after),
        "kernel arguments: /proc/cmdline lacks some of {}; the line may be too long",
        change.after.join(" ")
    );
    Ok(())
}

/// Removes a trial's entries, and what an interrupted write of an entry has left.
fn remove_entries(tree: Tree, directory: &str, suffix: &str) -> Result<()> {
    let names = tree.list(directory)?;
    let mut ours = names
        .iter()
        .filter(|name| name.ends_with(suffix) || is_staged(name));
    ours.try_for_each(|name| tree.delete(&format!("{directory}/{name}")))
}

pub struct Boot<'a, M> {
    tree: Tree<'a>,
    machine: &'a M,
}

impl<'a, M: Machine> Boot<'a, M> {
    pub fn new(tree: Tree<'a>, machine: &'a M) -> Self {
        Self { tree, machine }
    }

    /// How to get from the arguments that Refit has added to the wanted ones.
    /// Refuses where they could not be tried safely.
    pub async fn plan(&self, added: &[String], wanted: &[String]) -> Result<KernelArguments> {
        let loader = self.detect().await?;
        let (base, partition) = match loader {
            Loader::Debian => (debian::base(self, added, wanted)?, None),
            Loader::Bls => (bls::base(self, added, wanted).await?, None),
            Loader::SystemdBoot => systemd_boot::base(self, added, wanted).await?,
        };
        let present = command_line::contains(&base, wanted);
        Ok(KernelArguments {
            loader,
            partition,
            kernel: None,
            base,
            before: added.to_vec(),
            after: if present { Vec::new() } else { wanted.to_vec() },
        })
    }

    async fn detect(&self) -> Result<Loader> {
        let facts = self.machine.facts()?;
        ensure!(
            !facts.in_container,
            "this node is a container, which boots no kernel of its own"
        );
        ensure!(
            !facts.booted_unified_image,
            "this node boots {UNIFIED_IMAGE}"
        );
        // An entry's options may have been copied from a boot through GRUB, so this comes first.
        if facts.booted_by_systemd_boot {
            return Ok(Loader::SystemdBoot);
        }
        ensure!(
            facts.command_line.contains("BOOT_IMAGE="),
            "this node was booted by neither GRUB nor systemd-boot, the boot loaders that Refit can drive"
        );
        self.grub_layout().await
    }

    /// Makes only the next boot use the new arguments.
    pub async fn arm(&self, change: &KernelArguments) -> Result<()> {
        let entry = match change.loader {
            Loader::Debian => debian::add_trial(self, change)?,
            Loader::Bls => bls::add_trial(self, change).await?,
            Loader::SystemdBoot => return systemd_boot::arm(self, change).await,
        };
        self.set_next_entry(change.loader, &entry).await?;
        self.machine.flush(change.directory()).await
    }

    pub async fn disarm(&self, change: &KernelArguments) -> Result<()> {
        match change.loader {
            Loader::Debian => debian::disarm(self).await?,
            Loader::Bls => {
                self.unset_next_entry(change.loader).await?;
                bls::remove_trial(self.tree)?;
            }
            Loader::SystemdBoot => systemd_boot::disarm(self, change).await?,
        }
        self.machine.flush(change.directory()).await
    }

    /// Makes one side of the change the default, for kernels to come as well.
    pub async fn set_default(&self, change: &KernelArguments, arguments: &[String]) -> Result<()> {
        match change.loader {
            Loader::Debian => debian::set_default(self, change, arguments).await?,
            Loader::Bls => bls::set_default(self, change, arguments).await?,
            Loader::SystemdBoot => systemd_boot::set_default(self, change, arguments).await?,
        }
        self.machine.flush(change.directory()).await
    }
}
