//! What GRUB's two layouts share: telling them apart, and the one-shot entry in `grubenv`.

use anyhow::{Result, bail, ensure};

use super::Boot;
use crate::{machine::Machine, store::operations::Loader};

/// The file systems whose `grubenv` GRUB can write. It calls all of ext `ext2`.
const WRITABLE: [&str; 3] = ["ext2", "xfs", "fat"];

fn program(loader: Loader, name: &str) -> String {
    match loader {
        Loader::Bls => format!("grub2-{name}"),
        _ => format!("grub-{name}"),
    }
}

impl<M: Machine> Boot<'_, M> {
    pub(super) fn config(&self, loader: Loader) -> Result<String> {
        let path = format!("{}/grub.cfg", loader.directory());
        Ok(self.tree.text(&path)?.unwrap_or_default())
    }

    pub(super) async fn grub_layout(&self) -> Result<Loader> {
        let loader = if self.config(Loader::Bls)?.contains("blscfg") {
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
            Loader::Bls => "grubby",
            _ => "grub-mkconfig",
        };
        for name in [
            &program(loader, "reboot"),
            &program(loader, "editenv"),
            last,
        ] {
            ensure!(
                self.machine.has_program(name),
                "this node has no {name}; install it"
            );
        }
        let (probe, environment) = (program(loader, "probe"), format!("{directory}/grubenv"));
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

    pub(super) async fn set_next_entry(&self, loader: Loader, entry: &str) -> Result<()> {
        let program = program(loader, "reboot");
        self.machine.run(&program, &[entry]).await.map(drop)
    }

    /// Someone else's next entry stays.
    pub(super) async fn unset_next_entry(&self, loader: Loader) -> Result<()> {
        let file = format!("{}/grubenv", loader.directory());
        let environment = self.tree.text(&file)?.unwrap_or_default();
        let ours = |line: &str| line.starts_with("next_entry=") && line.ends_with("refit-trial");
        if environment.lines().any(ours) {
            let arguments = [&*file, "unset", "next_entry"];
            self.machine
                .run(&program(loader, "editenv"), &arguments)
                .await?;
        }
        Ok(())
    }
}
