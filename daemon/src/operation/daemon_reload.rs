//! Making systemd read its unit files again.

use anyhow::Result;

use super::{Checks, Kind, Node};
use crate::{
    machine::Machine,
    store::{Kubelet, operations::DaemonReload},
    view::View,
};

impl Kind for DaemonReload {
    fn add_checks(&self, checks: &mut Checks, _: &View, _: Option<&Kubelet>) -> Result<()> {
        checks.hold_for(Checks::AFTER_START);
        Ok(())
    }

    async fn activate(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        tracing::info!("reload systemd");
        node.machine.reload_systemd().await
    }
}
