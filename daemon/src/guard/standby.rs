//! Standing in for a daemon pod that cannot run, or cannot reach the cluster.
//!
//! Without this, a config that breaks the runtime would also keep its own fix
//! from arriving. The guard then runs `refitd run --standby` as its child, with
//! the kubelet's credentials, until the pod is back. A host service needs no
//! stand-in: it has those credentials already, and systemd restarts it.

use std::{cell::Cell, convert::Infallible, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use tokio::{process::Command, time::sleep};

use crate::{
    mailbox::Mailbox,
    store::{Marker, Store},
    sys::watch::Watcher,
};

/// Longer than the replacement of a pod takes.
const GRACE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_secs(1);

/// Keeps `running` true while the stand-in is.
pub async fn supervise(store: &Store<'_>, mailbox: &Mailbox, running: &Cell<bool>) -> Infallible {
    loop {
        if let Err(error) = stand_in_once(store, mailbox, running).await {
            tracing::warn!("cannot stand in for the daemon's pod: {error:#}");
            sleep(GRACE).await;
        }
    }
}

async fn stand_in_once(store: &Store<'_>, mailbox: &Mailbox, running: &Cell<bool>) -> Result<()> {
    let mut marker = Watcher::new([PathBuf::from(store.marker_path(Marker::SyncInPod))]);
    if !store.has_marker(Marker::SyncInPod)? {
        marker.changed().await;
        return Ok(());
    }
    mailbox.disconnected().await?;
    let until_not_needed = async || {
        while store.has_marker(Marker::SyncInPod)? && !mailbox.is_connected()? {
            sleep(POLL).await;
        }
        anyhow::Ok(())
    };
    if let Ok(ended) = tokio::time::timeout(GRACE, until_not_needed()).await {
        return ended;
    }

    tracing::warn!("the daemon's pod has not reached the cluster; standing in for it");
    let mut command = Command::new("/proc/self/exe");
    let command = command
        .arg0("refitd")
        .args(["run", "--standby"])
        .env_clear();
    let mut child = command
        .kill_on_drop(true)
        .spawn()
        .context("cannot start refitd")?;
    running.set(true);
    let ended = tokio::select! {
        ended = until_not_needed() => ended.and(child.kill().await.map_err(Into::into)),
        status = child.wait() => status.map(drop).map_err(Into::into),
    };
    running.set(false);
    tracing::info!("no longer standing in for the daemon's pod");
    // The stand-in may have had the last word, so the pod must look again.
    mailbox.touch_report().and(ended)
}
