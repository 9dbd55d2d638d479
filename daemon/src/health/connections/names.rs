//! Whether the node resolves the names that it depends on. A running kubelet shows nothing:
//! it lives on its open connection. `getent` asks the node's own resolver, with all its modules.

use std::{collections::BTreeSet, net::IpAddr, path::Path, time::Duration};

use refit_proto::api::CheckId;
use refit_support::proxy::Proxies;

use crate::{
    health::{Finding, Level},
    store::Kubelet,
    sys::program,
};

/// Every update waits so long for a name that never resolves, as behind a proxy.
const BASELINE_TIMEOUT: Duration = Duration::from_secs(1);
/// A resolver takes 5 s to go on to its second server.
const TIMEOUT: Duration = Duration::from_secs(7);

/// The names of the API server or its proxy, and of the registries.
pub fn in_use<'a>(
    kubelet: &Kubelet,
    registries: impl Iterator<Item = &'a str>,
) -> BTreeSet<String> {
    let proxies = Proxies(kubelet.proxies.clone());
    let config =
        refit_support::cluster::config(Some(Path::new(&kubelet.kubeconfig)), None, &proxies);
    let server = config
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

async fn look_up(name: &str, timeout: Duration) -> Result<(), String> {
    match program::output("getent", &["ahosts", name], &[], timeout).await {
        Ok(output) if output.status.success() => Ok(()),
        Ok(_) => Err("the node cannot resolve the name".into()),
        Err(error) => Err(format!("the node cannot resolve the name: {error:#}")),
    }
}

pub async fn baseline(name: String) -> (Option<String>, Finding) {
    let finding = Finding::about(CheckId::NameResolution, &name);
    match look_up(&name, BASELINE_TIMEOUT).await {
        Ok(()) => (Some(name), finding),
        Err(why) => (None, finding.with(Level::Unknown, why)),
    }
}

pub async fn check(name: &str) -> Finding {
    let finding = Finding::about(CheckId::NameResolution, name);
    match look_up(name, TIMEOUT).await {
        Ok(()) => finding,
        Err(why) => finding.with(Level::Failing, why),
    }
}
