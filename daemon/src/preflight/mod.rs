//! The checks of an update that come before the drain. Each check refuses the update, or warns in a note.
//!
//! A check compares the node with what the node will be, and changes nothing.

mod credentials;
mod early_boot;
mod kubelet;
mod own_checkers;
pub mod unread;

use anyhow::{Context, Result};
use futures::future::join_all;
use refit_proto::config::NodeConfig;
use strum::VariantArray;

use self::early_boot::{dry_run, mounts, requirements};
use crate::{
    machine::Machine,
    platform::{kubernetes::Launch, os::Os, runtime},
    store::{Kubelet, operations::PathEdit},
    sys::Version,
    view::View,
};

/// What the checks look at.
pub struct Update<'a, M> {
    /// `None` under `--root`.
    pub machine: Option<&'a M>,
    pub os: &'a Os,
    /// The old config and the new config.
    pub configs: [&'a NodeConfig; 2],
    /// The tree as the new config wants it.
    pub desired: &'a View<'a>,
    pub edits: &'a [PathEdit],
    /// The tree with the edits made. In this tree, a path that has drifted stays so.
    pub after: &'a View<'a>,
    /// The kubelet that runs now.
    pub kubelet: Option<&'a Kubelet>,
    /// How the kubelet is started after the update.
    pub launch: Option<&'a Launch>,
    /// The version of a kubelet that the update brings.
    pub new_kubelet: Option<Version>,
}

/// A refusal or a note shows the variant's name. `docs/checks.md` lists the names.
/// Of several refusals, the user sees the first in this order.
#[derive(Clone, Copy, Debug, VariantArray)]
enum Check {
    KubeletCredentials,
    RuntimeSettings,
    KubeletSettings,
    BootSettings,
    BootMounts,
    BootRequirements,
    BootPlan,
    FileSyntax,
    UnitSyntax,
    UnreadFiles,
}

impl Check {
    /// Returns the warnings.
    async fn run(self, update: &Update<'_, impl Machine>) -> Result<Vec<String>> {
        let (before, after) = (&View::live(update.after.store), update.after);
        let socket = update.kubelet.map(|kubelet| &*kubelet.runtime_socket);
        let affects_boot = early_boot::is_affected(update);
        match (self, update.machine) {
            (Self::KubeletCredentials, _) => credentials::check(update)?,
            (Self::RuntimeSettings, _) => {
                runtime::refuse_ineffective(update.desired, update.edits, socket)?
            }
            (Self::UnreadFiles, _) => return Ok(unread::check(update)),
            (Self::KubeletSettings, _) => kubelet::check(update).await?,
            // The checks below need a running node.
            (_, None) => {}
            (
                Self::BootSettings | Self::BootMounts | Self::BootRequirements | Self::BootPlan,
                _,
            ) if !affects_boot => {}
            (Self::BootSettings, _) => early_boot::check_settings(update)?,
            (Self::BootMounts, _) => mounts::check(before, after)?,
            (Self::BootRequirements, _) => requirements::check(before, after)?,
            (Self::BootPlan, Some(machine)) => return dry_run::check(machine, before, after).await,
            (Self::FileSyntax, Some(machine)) => own_checkers::check_files(machine, update).await?,
            (Self::UnitSyntax, Some(machine)) => {
                return own_checkers::check_units(machine, update).await;
            }
        }
        Ok(Vec::new())
    }
}

/// Makes all checks at once, and returns their notes.
pub async fn run(update: &Update<'_, impl Machine>) -> Result<Vec<String>> {
    let results = join_all(Check::VARIANTS.iter().map(|check| check.run(update))).await;
    let mut notes = Vec::new();
    for (check, result) in Check::VARIANTS.iter().zip(results) {
        let name = format!("preflight {check:?}");
        let warnings = result.context(name.clone())?;
        notes.extend(warnings.iter().map(|warning| format!("{name}: {warning}")));
    }
    Ok(notes)
}
