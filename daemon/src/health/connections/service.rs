//! Whether the host reaches a Service. Pods on the host's network, such as Refit's agent, depend on that.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use refit_proto::api::CheckId;
use tokio::net::TcpStream;

use crate::{
    health::{Finding, cluster, socket::CONNECT_TIMEOUT},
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

pub async fn baseline(kubelet: &Kubelet) -> (Finding, Result<SocketAddr>) {
    let reached = async {
        let client = credentials::kubelet_client(kubelet).await?;
        let address = cluster::kubernetes_service(&client).await?;
        connect(address, BASELINE_TIMEOUT).await.map(|()| address)
    };
    (Finding::good(CheckId::HostService), reached.await)
}

pub async fn check(address: SocketAddr) -> Finding {
    Finding::good(CheckId::HostService).or_error(connect(address, CONNECT_TIMEOUT).await)
}
