//! Kernel arguments, through GRUB.
//!
//! New arguments boot once, from a one-shot copy of the default entry that
//! reboots on a panic. Only a commit changes the default.

mod bls;
pub mod command_line;
mod debian;
pub mod grub_script;

use anyhow::{Result, bail, ensure};

use crate::{
    disk::Tree,
    machine::{Facts, Machine},
    store::operations::{KernelArguments, Loader},
};

/// Shows in `/proc/cmdline` that the one-shot entry was booted.
const MARKER: &str = "refit.trial";
/// Make the kernel, initramfs-tools and dracut reboot instead of waiting.
const TRIAL_ARGUMENTS: &str = "panic=10 rd.shell=0 rd.emergency=reboot refit.trial";

/// The file systems whose `grubenv` GRUB can write. It calls all of ext `ext2`.
const WRITABLE: [&str; 3] = ["ext2", "xfs", "fat"];

impl Loader {
    pub fn directory(self) -> &'static str {
        match self {
            Self::Debian => "/boot/grub",
            Self::Bls => "/boot/grub2",
        }
    }

    fn program(self, name: &str) -> String {
        match self {
            Self::Debian => format!("grub-{name}"),
            Self::Bls => format!("grub2-{name}"),
        }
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
        let base = match loader {
            Loader::Debian => debian::base(self, added, wanted)?,
            Loader::Bls => bls::base(self, added, wanted).await?,
        };
        let present = command_line::contains(&base, wanted);
        Ok(KernelArguments {
            loader,
            base,
            before: added.to_vec(),
            after: if present { Vec::new() } else { wanted.to_vec() },
        })
    }

    fn config(&self, loader: Loader) -> Result<String> {
        let path = format!("{}/grub.cfg", loader.directory());
        Ok(self.tree.text(&path)?.unwrap_or_default())
    }

    async fn detect(&self) -> Result<Loader> {
        let facts = self.machine.facts()?;
        ensure!(
            !facts.in_container,
            "this node is a container, which boots no kernel of its own"
        );
        let loader = if !facts.command_line.contains("BOOT_IMAGE=") {
            bail!("this node was not booted by GRUB, the one boot loader that Refit can drive");
        } else if self.config(Loader::Bls)?.contains("blscfg") {
            Loader::Bls
        } else if self.config(Loader::Debian)?.contains("custom.cfg") {
            Loader::Debian
        } else {
            bail!("this node's GRUB has neither Debian's layout nor BootLoaderSpec entries");
        };
        let directory = loader.directory();
        ensure!(
            self.config(loader)?.contains("next_entry"),
            "{directory}/grub.cfg cannot boot an entry once; generate it anew"
        );
        let last = match loader {
            Loader::Debian => "grub-mkconfig",
            Loader::Bls => "grubby",
        };
        for name in [&loader.program("reboot"), &loader.program("editenv"), last] {
            ensure!(
                self.machine.has_program(name),
                "this node has no {name}; install it"
            );
        }
        let (probe, environment) = (loader.program("probe"), format!("{directory}/grubenv"));
        let place = self.tree.resolve(&environment)?;
        let place = crate::disk::parent(&place);
        let ask = async |target| self.machine.run(&probe, &[target, place]).await;
        let (layer, format) = (
            ask("--target=abstraction").await?,
            ask("--target=fs").await?,
        );
        let on = format!("{} {}", layer.trim(), format.trim());
        ensure!(
            WRITABLE.contains(&on.trim()),
            "GRUB cannot write {environment} on {}, so a one-shot entry would boot every time; \
             put /boot on a plain ext4, XFS or FAT partition",
            on.trim()
        );
        Ok(loader)
    }

    /// GRUB replays no file system's journal, so flushing single files is not enough.
    async fn flush(&self, loader: Loader) -> Result<()> {
        let arguments = ["--file-system", loader.directory()];
        self.machine.run("sync", &arguments).await.map(drop)
    }

    /// Makes the next boot, and only that, use the new arguments.
    pub async fn arm(&self, change: &KernelArguments) -> Result<()> {
        let entry = match change.loader {
            Loader::Debian => debian::add_trial(self, change)?,
            Loader::Bls => bls::add_trial(self, change).await?,
        };
        let program = change.loader.program("reboot");
        self.machine.run(&program, &[&entry]).await?;
        self.flush(change.loader).await
    }

    pub async fn disarm(&self, loader: Loader) -> Result<()> {
        let program = loader.program("editenv");
        let file = format!("{}/grubenv", loader.directory());
        let environment = self.tree.text(&file)?.unwrap_or_default();
        let ours = |line: &str| line.starts_with("next_entry=") && line.ends_with("refit-trial");
        if environment.lines().any(ours) {
            self.machine
                .run(&program, &[&file, "unset", "next_entry"])
                .await?;
        }
        match loader {
            Loader::Debian => debian::remove_trial(self.tree)?,
            Loader::Bls => bls::remove_trial(self.tree)?,
        }
        self.flush(loader).await
    }

    /// Makes one side of the change the default, for kernels to come as well.
    pub async fn set_default(&self, change: &KernelArguments, arguments: &[String]) -> Result<()> {
        match change.loader {
            Loader::Debian => debian::set_default(self, change, arguments).await?,
            Loader::Bls => bls::set_default(self, change, arguments).await?,
        }
        self.flush(change.loader).await
    }
}
