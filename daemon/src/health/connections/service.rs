//! Whether the host reaches a Service. Pods on the host's network, such as Refit's agent, depend on that.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use refit_proto::api::CheckId;
use tokio::net::TcpStream;

use crate::{
    health::{Finding, Level, cluster, socket::CONNECT_TIMEOUT},
    machine::credentials,
    store::Kubelet,
};

/// Every update waits so long on a host whose packets to Services are dropped.
const BASELINE_TIMEOUT: Duration = Duration::from_millis(300);

async fn connect(address: SocketAddr, timeout: Duration) -> Result<()> {
    let connected = tokio::time::timeout(timeout, TcpStream::connect(address)).await;
    let connected = connected.unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into()));
    connected
        .map(drop)
        .with_context(|| format!("the host cannot reach default/kubernetes at {address}"))
}

pub async fn baseline(kubelet: &Kubelet) -> (Option<SocketAddr>, Finding) {
    let reached = async {
        let client = credentials::kubelet_client(kubelet).await?;
        let address = cluster::kubernetes_service(&client).await?;
        connect(address, BASELINE_TIMEOUT).await.map(|()| address)
    };
    let finding = Finding::good(CheckId::HostService);
    match reached.await {
        Ok(address) => (Some(address), finding),
        Err(error) => (None, finding.with(Level::Unknown, format!("{error:#}"))),
    }
}

pub async fn check(address: SocketAddr) -> Finding {
    let finding = Finding::good(CheckId::HostService);
    match connect(address, CONNECT_TIMEOUT).await {
        Ok(()) => finding,
        Err(error) => finding.with(Level::Failing, format!("{error:#}")),
    }
}
