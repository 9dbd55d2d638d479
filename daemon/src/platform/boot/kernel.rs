//! Which kernel GRUB boots by default, on Debian and Ubuntu.
//!
//! A kernel's package makes the newest kernel the default as it is installed.
//! So Refit names the old kernel first, in a setting that every `update-grub` keeps.

use anyhow::{Context, Result, ensure};

use super::{Boot, debian, grub_script};
use crate::{machine::Machine, store::operations::Loader};

const CHOICE: &str = "/etc/default/grub.d/zz-refit-kernel.cfg";
const LOADER: Loader = Loader::Debian;

impl<M: Machine> Boot<'_, M> {
    /// The releases in the menu's order. It fails where a kernel could not be tried once.
    pub async fn kernels(&self) -> Result<Vec<String>> {
        ensure!(
            self.detect().await? == LOADER,
            "Refit can try a kernel only through GRUB as Debian and Ubuntu set it up; install it by hand"
        );
        self.default_for(&self.machine.facts()?.kernel_release)?;
        let config = self.config(LOADER)?;
        Ok(grub_script::releases(&config)
            .into_iter()
            .map(str::to_owned)
            .collect())
    }

    fn default_for(&self, release: &str) -> Result<String> {
        let path = grub_script::menu_path(&self.config(LOADER)?, release);
        path.with_context(|| {
            format!(
                "GRUB's menu has no entry for the kernel {release}; run update-grub, and reboot"
            )
        })
    }

    /// The setting with which Refit names the default, if it does.
    pub fn kernel_choice(&self) -> Result<Option<String>> {
        self.tree.text(CHOICE)
    }

    pub async fn restore_kernel_choice(&self, setting: Option<&str>) -> Result<()> {
        debian::write_settings(self.tree, CHOICE, setting)?;
        debian::install(self.tree, &debian::generate(self).await?)?;
        self.machine.flush(LOADER.directory()).await
    }

    /// Makes a kernel the default, whichever others are installed later.
    pub async fn choose_kernel(&self, release: &str) -> Result<()> {
        let default = self.default_for(release)?;
        let setting = format!("# Written by Refit.\nGRUB_DEFAULT='{default}'\n");
        debian::write_settings(self.tree, CHOICE, Some(&setting))?;
        if grub_script::has_default(&self.config(LOADER)?, &default) {
            debian::clean_up(self.tree)?;
        } else {
            let config = debian::generate(self).await?;
            ensure!(
                grub_script::has_default(&config, &default),
                "grub-mkconfig ignores {CHOICE}; see whether a later file there sets GRUB_DEFAULT"
            );
            debian::install(self.tree, &config)?;
        }
        self.machine.flush(LOADER.directory()).await
    }

    /// Makes a kernel and Refit's arguments the default in one write of the menu, since they were tried together.
    pub async fn choose_kernel_with(&self, release: &str, arguments: &[String]) -> Result<()> {
        debian::write_arguments(self.tree, arguments)?;
        self.choose_kernel(release).await
    }

    /// Leaves the choice to the distribution again, if that would choose this kernel too.
    pub async fn release_kernel_choice(&self, release: &str) -> Result<()> {
        let is_first = |config: &str| grub_script::releases(config).first() == Some(&release);
        if !is_first(&self.config(LOADER)?) {
            return Ok(());
        }
        debian::write_settings(self.tree, CHOICE, None)?;
        let config = debian::generate(self).await?;
        if !is_first(&config) || !grub_script::has_default(&config, "0") {
            return self.choose_kernel(release).await;
        }
        debian::install(self.tree, &config)?;
        self.machine.flush(LOADER.directory()).await
    }

    pub async fn cancel_kernel_trial(&self) -> Result<()> {
        debian::disarm(self).await?;
        self.machine.flush(LOADER.directory()).await
    }
}
