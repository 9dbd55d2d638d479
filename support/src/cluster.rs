//! Finding the API server, the same way in every program.

use std::{env, fs, path::Path};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    config::{Cluster, Kubeconfig},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::proxy::{self, Proxies};

/// Reads `kubeconfig` if given, else `KUBECONFIG`, `~/.kube/config` or a pod's own credentials.
pub fn config(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
    proxies: &Proxies,
) -> Result<Config> {
    crate::resolver::load_no_modules();
    let load = |file| from_kubeconfig(&file?, context, proxies);
    if let Some(path) = kubeconfig {
        let unusable = || format!("cannot use the kubeconfig {}", path.display());
        return load(Kubeconfig::read_from(path)).with_context(unusable);
    }
    let in_pod = context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let remedy = "no usable cluster credentials; pass --kubeconfig or set KUBECONFIG";
    match Kubeconfig::read() {
        Ok(file) if !in_pod || file.current_context.is_some() => {
            load(Ok(file)).context("cannot use the kubeconfig")
        }
        Err(error) if !in_pod => Err(error).context(remedy),
        _ => {
            let mut config = Config::incluster().context(remedy)?;
            config.proxy_url = proxies.to(&config.cluster_url)?;
            Ok(config)
        }
    }
}

/// kube's own conversion reads this process's `NO_PROXY`, and fails on lists that kubectl takes.
fn from_kubeconfig(file: &Kubeconfig, context: Option<&str>, proxies: &Proxies) -> Result<Config> {
    let name = context.or(file.current_context.as_deref());
    let name =
        name.context("it has no current-context; choose one with `kubectl config use-context`")?;
    let named = file.contexts.iter().find(|named| named.name == name);
    let context = named.and_then(|named| named.context.as_ref());
    let context = context.with_context(|| {
        format!("the context {name} is not in it; see `kubectl config get-contexts`")
    })?;
    let named = file
        .clusters
        .iter()
        .find(|named| named.name == context.cluster);
    let cluster = named.and_then(|named| named.cluster.as_ref());
    let cluster = cluster.with_context(|| format!("it has no cluster {}", context.cluster))?;
    let field = |field| format!("cannot use the {field} of its cluster {}", context.cluster);

    let server = cluster.server.as_deref().unwrap_or_default().parse();
    let mut config = Config::new(server.with_context(|| field("server"))?);
    config.root_cert = authorities(cluster).with_context(|| field("certificate-authority"))?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    config.proxy_url = match cluster.proxy_url.as_deref().filter(|url| !url.is_empty()) {
        Some(url) => Some(proxy::parse(url, "proxy-url")?),
        None => proxies.to(&config.cluster_url)?,
    };
    if let Some(namespace) = &context.namespace {
        config.default_namespace.clone_from(namespace);
    }
    let mut users = file.auth_infos.iter();
    let user = users.find(|named| Some(&named.name) == context.user.as_ref());
    config.auth_info = user
        .and_then(|named| named.auth_info.clone())
        .unwrap_or_default();
    let plugin = config.auth_info.exec.as_mut();
    if let Some(plugin) = plugin.filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(cluster.try_into()?);
    }
    Ok(config)
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let data = cluster.certificate_authority_data.as_deref();
    let data = data.filter(|data| !data.is_empty());
    let pem = match (data, &cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD.decode(data.split_whitespace().collect::<String>())?,
        (None, Some(path)) => fs::read(path).with_context(|| format!("cannot read {path}"))?,
        (None, None) => return Ok(None),
    };
    let each = CertificateDer::pem_slice_iter(&pem).map(|der| der.map(|der| der.to_vec()));
    Ok(Some(each.collect::<Result<_, _>>()?))
}

/// Whether no API server took the request. A server that is starting or shutting down
/// answers 503, and a load balancer with no server behind it answers 502 or 503.
pub fn is_away(error: &kube::Error) -> bool {
    use kube::Error::{Api, HyperError, ReadEvents, Service};
    match error {
        Api(status) => matches!(status.code, 502 | 503),
        _ => matches!(error, Service(_) | HyperError(_) | ReadEvents(_)),
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn a_server_that_is_shutting_down_is_away_and_one_that_refuses_is_not() {
        let answer = |code| kube::Error::Api(Status::failure("", "").with_code(code).boxed());
        let away = [403, 409, 500, 502, 503].map(|code| is_away(&answer(code)));
        assert_eq!(away, [false, false, false, true, true]);
    }
}
