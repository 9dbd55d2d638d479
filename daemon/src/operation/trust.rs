//! Rebuilding the system's bundle of trusted certificates from its anchors.

use anyhow::Result;

use super::{Checks, Kind, Node};
use crate::{
    layout::View,
    machine::Machine,
    store::{Kubelet, operations::Trust},
};

/// The program that rebuilds the bundle, if the node has one.
pub fn program(machine: &impl Machine) -> Option<&'static str> {
    let programs = ["update-ca-trust", "update-ca-certificates"];
    programs.into_iter().find(|name| machine.has_program(name))
}

impl Kind for Trust {
    fn add_checks(&self, checks: &mut Checks, _: &View, _: Option<&Kubelet>) -> Result<()> {
        checks.hold_for(Checks::AFTER_ACTION);
        Ok(())
    }

    async fn activate(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        tracing::info!("update the trusted certificates");
        match program(node.machine) {
            Some(program) => node.machine.run(program, &[]).await.map(drop),
            None => Ok(()),
        }
    }

    /// A boot does not rebuild the bundle.
    async fn before_reboot(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        self.activate(node).await
    }
}
