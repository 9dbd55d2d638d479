//! Rebuilding the system's bundle of trusted certificates from its anchors.

use anyhow::Result;

use super::{Checks, Kind, Node};
use crate::{
    machine::Machine,
    platform::os,
    store::{Kubelet, operations::Trust},
    view::View,
};

impl Kind for Trust {
    fn add_checks(&self, checks: &mut Checks, _: &View, _: Option<&Kubelet>) -> Result<()> {
        checks.hold_for(Checks::AFTER_ACTION);
        Ok(())
    }

    async fn activate(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        tracing::info!("update the trusted certificates");
        match os::trust_program(node.machine) {
            Some(program) => node.machine.run(program, &[]).await.map(drop),
            None => Ok(()),
        }
    }

    /// A boot does not rebuild the bundle.
    async fn before_reboot(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        self.activate(node).await
    }
}
