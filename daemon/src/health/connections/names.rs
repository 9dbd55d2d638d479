//! Whether the node resolves the names that it depends on. A running kubelet shows nothing:
//! it lives on its open connection. `getent` asks the node's own resolver, with all its modules.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use refit_proto::api::CheckId;

use crate::{health::Finding, machine::credentials, store::Kubelet, sys::program};

/// Every update waits so long for a name that never resolves, as behind a proxy.
const BASELINE_TIMEOUT: Duration = Duration::from_secs(1);
/// A resolver takes 5 s to go on to its second server.
const TIMEOUT: Duration = Duration::from_secs(7);

/// The names of the API server or its proxy, and of the registries.
pub fn in_use<'a>(
    kubelet: &Kubelet,
    registries: impl Iterator<Item = &'a str>,
) -> BTreeSet<String> {
    let server = credentials::kubelet_config(kubelet)
        .ok()
        .map(|config| config.proxy_url.unwrap_or(config.cluster_url));
    let urls = registries.filter_map(|registry| registry.parse::<http::Uri>().ok());
    let hosts = urls
        .chain(server)
        .filter_map(|url| url.host().map(str::to_owned));
    let is_name = |host: &String| {
        host != "localhost" && !host.starts_with(['[', '-']) && host.parse::<IpAddr>().is_err()
    };
    hosts.filter(is_name).collect()
}

async fn look_up(name: &str, timeout: Duration) -> Result<()> {
    let failure = "the node cannot resolve the name";
    let output = program::output("getent", &["ahosts", name], &[], timeout).await;
    ensure!(output.context(failure)?.status.success(), "{failure}");
    Ok(())
}

pub async fn baseline(name: String) -> (Finding, Result<String>) {
    let finding = Finding::about(CheckId::NameResolution, &name);
    let resolved = look_up(&name, BASELINE_TIMEOUT).await;
    (finding, resolved.map(|()| name))
}

pub async fn check(name: &str) -> Finding {
    Finding::about(CheckId::NameResolution, name).or_error(look_up(name, TIMEOUT).await)
}
