//! Which cluster the commands talk to.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use kube::Client;

/// A person is waiting: an address that drops packets should fail soon.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The global flags.
#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Cluster {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or a pod's own credentials]
    #[arg(long, global = true, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
}

impl Cluster {
    /// Reads the credentials. Offline commands never call this.
    pub async fn client(&self) -> Result<Client> {
        let mut config = refit_support::cluster::config(self.kubeconfig.as_deref()).await?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        Client::try_from(config).context("cannot set up a client for the cluster")
    }
}
