//! The checks that ask the API server, with the kubelet's credentials.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, Service},
};
use kube::{Api, Client};
use refit_proto::api::{CheckId, Fault};

use super::{Finding, Level, api_server::request, static_pods};
use crate::{machine::credentials, store::Kubelet, sys::Version};

/// After a restart, these kubelets post a status only once it changes, or after minutes.
const SILENT_KUBELETS: [&str; 3] = ["v1.32.0", "v1.32.1", "v1.32.2"];
/// The seconds in which a kubelet that has started compares its status with the Node's.
const STATUS_PERIOD: i64 = 10;

/// The address of the Service that every cluster has.
pub(super) async fn kubernetes_service(client: &Client) -> Result<SocketAddr> {
    let services = Api::<Service>::namespaced(client.clone(), "default");
    let service = request(services.get("kubernetes")).await?;
    let address = service.and_then(|service| {
        let spec = service.spec?;
        let port = spec.ports?.first()?.port.try_into().ok()?;
        Some(SocketAddr::new(spec.cluster_ip?.parse().ok()?, port))
    });
    address.context("the cluster has no Service default/kubernetes")
}

/// `started` is when the kubelet started, in seconds since 1970.
pub async fn observe(kubelet: &Kubelet, name: &str, boot: &str, started: i64) -> Vec<Finding> {
    let server = Finding::good(CheckId::ApiServer);
    let client = match credentials::kubelet_client(kubelet).await {
        Ok(client) => client,
        Err(error) => {
            let finding = server.with(Level::Failing, format!("{error:#}"));
            let fault = Fault::OnNode;
            return vec![Finding { fault, ..finding }];
        }
    };
    let node = match request(Api::<Node>::all(client.clone()).get(name)).await {
        Ok(node) => node,
        Err(error) => {
            let detail = format!("it is unreachable: {}", error.root_cause());
            // A static pod that has crashed may be the cause, so it comes first.
            let mut findings = static_pods::observe(kubelet, name, None).await;
            findings.push(server.with(Level::Unreachable, detail));
            return findings;
        }
    };
    let renewed = if node.as_ref().is_some_and(is_silent) {
        lease_renewed(&client, name).await
    } else {
        None
    };
    let mut findings = vec![server, readiness(node.as_ref(), renewed, boot, started)];
    findings.extend(
        kubelet
            .version
            .as_deref()
            .map(|version| reported_version(node.as_ref(), version)),
    );
    findings.extend(static_pods::observe(kubelet, name, Some(&client)).await);
    findings
}

fn kubelet_version(node: &Node) -> Option<&str> {
    Some(&node.status.as_ref()?.node_info.as_ref()?.kubelet_version)
}

/// A check of its own, so that a Node which was not Ready before does not excuse it.
fn reported_version(node: Option<&Node>, expected: &str) -> Finding {
    let finding = Finding::named(CheckId::Node, "kubelet version");
    let reported = node.and_then(kubelet_version).unwrap_or("none");
    if Version::find(reported) == Version::find(expected) {
        finding
    } else {
        finding.with(
            Level::Failing,
            format!("the Node reports {reported}, and not v{expected}"),
        )
    }
}

fn is_silent(node: &Node) -> bool {
    let release = kubelet_version(node).and_then(|version| version.split(['-', '+']).next());
    release.is_some_and(|release| SILENT_KUBELETS.contains(&release))
}

async fn lease_renewed(client: &Client, node: &str) -> Option<i64> {
    let leases = Api::<Lease>::namespaced(client.clone(), "kube-node-lease");
    let lease = request(leases.get(node)).await.ok()??;
    Some(lease.spec?.renew_time?.0.as_second())
}

/// `renewed` is when the Lease was last renewed, for a kubelet that may post no status.
fn readiness(node: Option<&Node>, renewed: Option<i64>, boot: &str, started: i64) -> Finding {
    let finding = Finding::good(CheckId::Node);
    let Some(status) = node.and_then(|node| node.status.as_ref()) else {
        return finding.with(Level::Failing, "it is not registered");
    };
    let mut conditions = status.conditions.iter().flatten();
    let ready = conditions.find(|condition| condition.type_ == "Ready");
    let reported = ready.and_then(|ready| ready.last_heartbeat_time.as_ref());
    let is_back = reported.is_some_and(|time| time.0.as_second() >= started)
        || renewed.is_some_and(|time| time >= started + STATUS_PERIOD);
    let fresh = is_back
        && status
            .node_info
            .as_ref()
            .is_some_and(|info| info.boot_id == boot);
    match ready {
        Some(ready) if fresh && ready.status == "True" => finding,
        Some(ready) if fresh => {
            let why = ready.message.as_deref().unwrap_or("no reason given");
            finding.with(
                Level::Failing,
                format!("it is not Ready: {}", refit_proto::text::quoted(why)),
            )
        }
        _ => finding.with(
            Level::Failing,
            "the kubelet has not reported since it started",
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_lease_vouches_for_a_kubelet_that_posts_no_status() {
        let node = |version: &str| -> Node {
            let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": "1970-01-01T00:00:50Z"});
            let info = json!({"bootID": "boot", "kubeletVersion": version});
            serde_json::from_value(json!({"status": {"conditions": [ready], "nodeInfo": info}}))
                .unwrap()
        };
        let silent = node("v1.32.1-eks-5d6");
        assert!(is_silent(&silent) && !is_silent(&node("v1.32.10")));
        let level = |renewed| readiness(Some(&silent), renewed, "boot", 100).level;
        assert_eq!(
            [None, Some(105), Some(110)].map(level),
            [Level::Failing, Level::Failing, Level::Good]
        );
    }
}
