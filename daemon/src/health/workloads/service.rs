//! Whether pods reach a Service's address: a new pod, and one from before the update.

use std::net::{IpAddr, SocketAddr, TcpStream};

use kube::Client;
use refit_proto::api::CheckId;

use super::namespace;
use crate::health::{Finding, Level, cluster::kubernetes_service, socket::CONNECT_TIMEOUT};

/// `None` if the pod's network cannot be entered.
async fn connect(id: CheckId, who: &str, client: &Client, pod: IpAddr) -> Option<Finding> {
    let finding = Finding::good(id);
    let service: SocketAddr = match kubernetes_service(client).await {
        Ok(service) => service,
        Err(error) => return Some(finding.with(Level::Unreachable, format!("{error:#}"))),
    };
    let connecting = move |_: &_| TcpStream::connect_timeout(&service, CONNECT_TIMEOUT);
    Some(match namespace::inside(pod, connecting).await? {
        Ok(_) => finding,
        Err(error) => finding.with(
            Level::Failing,
            format!("{who} cannot reach default/kubernetes at {service}: {error}"),
        ),
    })
}

pub async fn from_new_pod(client: &Client, pod: IpAddr) -> Finding {
    let found = connect(CheckId::Service, "a new pod", client, pod).await;
    let detail = "the probe pod's network namespace cannot be entered";
    found.unwrap_or_else(|| Finding::good(CheckId::Service).with(Level::Unknown, detail))
}

/// `None` if the pod has ended, which says nothing about its network.
pub async fn from_old_pod(client: &Client, pod: IpAddr) -> Option<Finding> {
    connect(CheckId::OldPod, "a pod from before the update", client, pod).await
}
