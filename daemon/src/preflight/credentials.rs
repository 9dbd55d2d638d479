//! Keeping a config away from the credentials with which a fix would reach the node.

use anyhow::{Result, bail};

use super::Update;

pub fn check<M>(update: &Update<M>) -> Result<()> {
    let (Some(kubelet), desired) = (update.kubelet, update.desired) else {
        return Ok(());
    };
    let credentials = [
        desired.locate(&kubelet.kubeconfig)?,
        desired.resolve(&kubelet.kubeconfig)?,
    ];
    if let Some(path) = desired
        .managed_paths()
        .find(|path| credentials.contains(path))
    {
        bail!("{path} cannot be changed: it holds the kubelet's credentials");
    }
    Ok(())
}
