//! Whether a pod reaches a Service's address. The guard connects from inside the
//! probe pod's network namespace, so the pod needs no program of its own.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    net::{IpAddr, SocketAddr, TcpStream},
    os::unix::fs::MetadataExt,
    time::Duration,
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use nix::{
    ifaddrs::getifaddrs,
    sched::{CloneFlags, setns},
};

use crate::health::{Finding, Level, cluster::request};

pub const SERVICE: &str = "Service";
/// Allows for one lost packet, which TCP sends again after a second.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);

/// The Service that every cluster has.
async fn kubernetes(client: &Client) -> Result<SocketAddr> {
    let services = Api::<Service>::namespaced(client.clone(), "default");
    let service = request(services.get("kubernetes")).await?;
    let address = service.and_then(|service| {
        let spec = service.spec?;
        let port = spec.ports?.first()?.port.try_into().ok()?;
        Some(SocketAddr::new(spec.cluster_ip?.parse().ok()?, port))
    });
    address.context("the cluster has no Service default/kubernetes")
}

fn has_address(wanted: IpAddr) -> bool {
    let addresses = getifaddrs().into_iter().flatten().filter_map(|i| i.address);
    let mut addresses = addresses.filter_map(|address| {
        let v4 = address.as_sockaddr_in().map(|a| IpAddr::V4(a.ip()));
        v4.or(address.as_sockaddr_in6().map(|a| IpAddr::V6(a.ip())))
    });
    addresses.any(|address| address == wanted)
}

/// Moves this thread for good. `None` if no process has a namespace with that address.
fn connect_from(pod: IpAddr, to: SocketAddr) -> Option<io::Result<()>> {
    let mut seen = BTreeSet::new();
    for process in fs::read_dir("/proc").ok()?.flatten() {
        if let Ok(namespace) = File::open(process.path().join("ns/net"))
            && namespace
                .metadata()
                .is_ok_and(|found| seen.insert(found.ino()))
            && setns(&namespace, CloneFlags::CLONE_NEWNET).is_ok()
            && has_address(pod)
        {
            return Some(TcpStream::connect_timeout(&to, CONNECT_TIMEOUT).map(drop));
        }
    }
    None
}

pub async fn check(client: &Client, pod: IpAddr) -> Finding {
    let finding = Finding::good(SERVICE);
    let service = match kubernetes(client).await {
        Ok(service) => service,
        Err(error) => return finding.with(Level::Unreachable, format!("{error:#}")),
    };
    let (sender, answer) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().spawn(move || sender.send(connect_from(pod, service)));
    match thread.map(drop).ok().and(answer.await.ok()).flatten() {
        Some(Ok(())) => finding,
        Some(Err(error)) => {
            let detail = format!("a new pod cannot reach default/kubernetes at {service}: {error}");
            finding.with(Level::Failing, detail)
        }
        None => finding.with(
            Level::Unknown,
            "the probe pod's network namespace cannot be entered",
        ),
    }
}
