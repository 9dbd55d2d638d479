//! Which cluster the commands talk to, and how they read from it.

use std::{fmt::Debug, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use kube::{
    Api, Client, Config,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::de::DeserializeOwned;

/// A person is waiting: an address that drops packets should fail soon.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Objects in one answer to a list, as kubectl has it.
const PAGE: u32 = 500;

/// The global flags.
#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Cluster {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or a pod's own credentials]
    #[arg(long, global = true, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl Cluster {
    /// Reads the credentials. Offline commands never call this.
    pub async fn client(&self) -> Result<Client> {
        let mut config = match &self.context {
            None => refit_support::cluster::config(self.kubeconfig.as_deref()).await?,
            Some(name) => {
                let config = self.context(name).await;
                config.with_context(|| format!("cannot use the context {name}"))?
            }
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        Client::try_from(config).context("cannot set up a client for the cluster")
    }

    async fn context(&self, name: &str) -> Result<Config> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let options = KubeConfigOptions {
            context: Some(name.to_owned()),
            ..KubeConfigOptions::default()
        };
        refit_support::resolver::load_no_modules();
        Ok(Config::from_custom_kubeconfig(file?, &options).await?)
    }
}

/// Every matching object, read a page at a time.
pub async fn list<K>(api: &Api<K>, params: ListParams) -> Result<Vec<K>>
where
    K: kube::Resource + Clone + DeserializeOwned + Debug,
{
    let mut params = params.limit(PAGE);
    let mut objects = Vec::new();
    loop {
        let page = api.list(&params).await.with_context(|| {
            let resource = api.resource_url().rsplit('/').next().unwrap_or_default();
            format!("cannot list {resource}")
        })?;
        objects.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// The HTTP status with which the API server refused, if it did.
pub fn refusal(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Whether the API server is unreachable or busy, so that asking again may help.
pub fn is_transient(error: &anyhow::Error) -> bool {
    matches!(refusal(error), Some(410 | 429 | 500..))
        || matches!(
            error.downcast_ref(),
            Some(kube::Error::Service(_) | kube::Error::HyperError(_))
        )
}
