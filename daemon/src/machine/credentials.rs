//! Reaching the API server as this node.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client, Config, api::PostParams, config::Kubeconfig};
use refit_support::proxy::Proxies;

use super::plugin;
use crate::store::Kubelet;

/// A client that never retries by itself: its callers have deadlines. It reads
/// its certificate once, so make a new one after an error.
pub fn client(kubeconfig: Option<&Path>, proxies: &Proxies) -> Result<Client> {
    connect(refit_support::cluster::config(kubeconfig, None, proxies)?)
}

/// The kubelet's kubeconfig, with the kubelet's proxies.
pub fn kubelet_config(kubelet: &Kubelet) -> Result<Config> {
    let proxies = Proxies(kubelet.proxies.clone());
    refit_support::cluster::config(Some(Path::new(&kubelet.kubeconfig)), None, &proxies)
}

/// A client for one check, which reaches the API server as the kubelet does.
pub async fn kubelet_client(kubelet: &Kubelet) -> Result<Client> {
    let mut config = kubelet_config(kubelet)?;
    plugin::run(&mut config.auth_info).await?;
    connect(config)
}

fn connect(mut config: Config) -> Result<Client> {
    config.default_retry = false;
    Client::try_from(config).context("cannot set up a client for the cluster")
}

/// A parser's message can quote the object, and so the contents of files.
pub fn redact(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::SerdeError(_) => anyhow!("the API server's answer cannot be read"),
        kube::Error::Api(status) => anyhow!("{} (status {})", status.message, status.code),
        error => error.into(),
    }
}

/// The kubeconfig, and the certificates that it names.
pub fn files(kubeconfig: &Path) -> Vec<PathBuf> {
    let users = Kubeconfig::read_from(kubeconfig)
        .unwrap_or_default()
        .auth_infos;
    let certificates = users
        .into_iter()
        .filter_map(|user| user.auth_info?.client_certificate);
    let files = certificates.map(PathBuf::from).chain([kubeconfig.into()]);
    files
        .filter_map(|file| std::path::absolute(file).ok())
        .collect()
}

/// The name that a kubelet gives its Node unless it is told another.
pub fn host_name() -> Result<String> {
    let name = nix::unistd::gethostname().context("cannot read the host's name")?;
    Ok(name.to_string_lossy().to_lowercase())
}

/// The Node that the credentials belong to, or else the host's name.
pub async fn node_name(client: &Client) -> Result<String> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let review = SelfSubjectReview::default();
    let user = match reviews.create(&PostParams::default(), &review).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => None,
        answer => answer.map_err(redact)?.status.and_then(|s| s.user_info),
    };
    let named = user.and_then(|user| {
        let kubelet = user
            .username?
            .strip_prefix("system:node:")
            .map(str::to_owned);
        kubelet.or_else(|| (user.extra?.remove("authentication.kubernetes.io/node-name"))?.pop())
    });
    named.map_or_else(host_name, Ok)
}
