//! Which cluster the commands talk to, and how they read from it.

use std::{fmt::Debug, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use kube::{Api, Client, api::ListParams};
use refit_support::{
    cluster::is_away,
    proxy::{self, Proxies},
    requests::{self, refusal},
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

/// A person is waiting: an address that drops packets should fail soon.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server itself gives up on a request after a minute.
const READ_TIMEOUT: Duration = Duration::from_secs(65);

/// How long a refusal is taken for that of an API server that has yet to read its
/// roles: from the first request on, and once the server has been seen otherwise.
const REFUSED_AT_FIRST: Duration = Duration::from_secs(5);
const REFUSED_LATER: Duration = Duration::from_secs(30);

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
    pub fn client(&self) -> Result<Client> {
        let (kubeconfig, context) = (self.kubeconfig.as_deref(), self.context.as_deref());
        let proxies = Proxies::of_this_process();
        let mut config = refit_support::cluster::config(kubeconfig, context, &proxies)?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = Some(READ_TIMEOUT);
        Client::try_from(config).context("cannot set up a client for the cluster")
    }
}

/// Every matching object, read a page at a time.
pub async fn list<K>(api: &Api<K>, params: ListParams) -> Result<Vec<K>>
where
    K: kube::Resource + Clone + DeserializeOwned + Debug,
{
    requests::pages(api, params.limit(PAGE)).try_concat().await
}

/// Whether the API server is unreachable or busy, so that asking again may help.
fn is_transient(error: &anyhow::Error) -> bool {
    let lacks_credentials =
        proxy::complaint(error).is_some_and(|complaint| complaint == proxy::NEEDS_CREDENTIALS);
    matches!(refusal(error), Some(410 | 429 | 500..))
        || error.downcast_ref().is_some_and(is_away) && !lacks_credentials
}

/// Tells which errors of a long wait are worth waiting out. An update may restart the API server.
#[derive(Default)]
pub struct Patience {
    seen_otherwise: bool,
    refused_since: Option<Instant>,
}

impl Patience {
    /// Call it with the result of every attempt. It returns whether that is such an error.
    pub fn outlasts<T>(&mut self, result: &Result<T>) -> bool {
        let error = result.as_ref().err();
        if !matches!(error.and_then(refusal), Some(401 | 403)) {
            (self.seen_otherwise, self.refused_since) = (true, None);
            return error.is_some_and(is_transient);
        }
        let refused_for = self
            .refused_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        if self.seen_otherwise {
            refused_for < REFUSED_LATER
        } else {
            refused_for < REFUSED_AT_FIRST
        }
    }
}
