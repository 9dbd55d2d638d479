//! Whether a pod reaches a Service's address, and its name server. The guard connects
//! from inside the probe pod's network namespace, so the pod needs no program of its own.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::{IpAddr, SocketAddr, TcpStream},
    os::unix::fs::MetadataExt,
    path::PathBuf,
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
pub const DNS: &str = "DNS";
const DNS_PORT: u16 = 53;
/// Allows for one lost packet, which TCP sends again after a second.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);

/// Which checks to make.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Before an update: the Service, and the name server if pods have one.
    Baseline,
    Required {
        service: bool,
        dns: bool,
    },
}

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

/// Moves this thread for good into the network namespace that has the address.
/// Returns the directory in `/proc` of a process there.
fn enter(pod: IpAddr) -> Option<PathBuf> {
    let mut seen = BTreeSet::new();
    let processes = fs::read_dir("/proc").ok()?.flatten();
    processes.map(|process| process.path()).find(|process| {
        File::open(process.join("ns/net")).is_ok_and(|namespace| {
            namespace
                .metadata()
                .is_ok_and(|found| seen.insert(found.ino()))
                && setns(&namespace, CloneFlags::CLONE_NEWNET).is_ok()
                && has_address(pod)
        })
    })
}

fn name_servers(resolv_conf: &str) -> impl Iterator<Item = SocketAddr> {
    let lines = resolv_conf.lines();
    let addresses = lines.filter_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok());
    addresses.map(|address| SocketAddr::new(address, DNS_PORT))
}

fn connect(check: &str, what: &str, to: SocketAddr) -> Finding {
    let finding = Finding::good(check);
    match TcpStream::connect_timeout(&to, CONNECT_TIMEOUT) {
        Ok(_) => finding,
        Err(error) => {
            let detail = format!("a new pod cannot reach {what} at {to}: {error}");
            finding.with(Level::Failing, detail)
        }
    }
}

/// A resolver goes on to the next server, so one that answers is enough.
fn check_dns(resolv_conf: &str) -> Option<Finding> {
    let mut first = None;
    for server in name_servers(resolv_conf) {
        let finding = connect(DNS, "its name server", server);
        if finding.level == Level::Good {
            return Some(finding);
        }
        first.get_or_insert(finding);
    }
    first
}

fn check_from(pod: IpAddr, service: Option<SocketAddr>, reach: Reach) -> Option<Vec<Finding>> {
    let process = enter(pod)?;
    let mut findings = Vec::from_iter(service.map(|to| connect(SERVICE, "default/kubernetes", to)));
    let resolv_conf = fs::read_to_string(process.join("root/etc/resolv.conf"));
    let dns = Finding::good(DNS);
    findings.extend(match (reach, resolv_conf) {
        (Reach::Required { dns: false, .. }, _) => None,
        (_, Err(error)) => {
            let detail = format!("cannot read the probe pod's resolv.conf: {error}");
            Some(dns.with(Level::Unknown, detail))
        }
        (Reach::Baseline, Ok(text)) => check_dns(&text),
        (Reach::Required { .. }, Ok(text)) => check_dns(&text)
            .or_else(|| Some(dns.with(Level::Failing, "a new pod is given no name server"))),
    });
    Some(findings)
}

pub async fn check(client: &Client, pod: IpAddr, reach: Reach) -> Vec<Finding> {
    let finding = Finding::good(SERVICE);
    let service = match reach {
        Reach::Required {
            service: false,
            dns: false,
        } => return Vec::new(),
        Reach::Required { service: false, .. } => None,
        _ => match kubernetes(client).await {
            Ok(service) => Some(service),
            Err(error) => return vec![finding.with(Level::Unreachable, format!("{error:#}"))],
        },
    };
    let (sender, answer) = tokio::sync::oneshot::channel();
    let thread =
        std::thread::Builder::new().spawn(move || sender.send(check_from(pod, service, reach)));
    let found = thread.map(drop).ok().and(answer.await.ok()).flatten();
    let detail = "the probe pod's network namespace cannot be entered";
    found.unwrap_or_else(|| vec![finding.with(Level::Unknown, detail)])
}
