//! Finding the API server, the same way in every program.

use std::{env, path::Path};

use anyhow::{Context, Result};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

/// Reads `kubeconfig` if given, else `KUBECONFIG`, `~/.kube/config` or a pod's own credentials.
pub async fn config(kubeconfig: Option<&Path>) -> Result<Config> {
    crate::resolver::load_no_modules();
    let Some(path) = kubeconfig else {
        let remedy = "no usable cluster credentials; pass --kubeconfig or set KUBECONFIG";
        // Outside a pod, the error should not dwell on a pod's credentials.
        return match env::var_os("KUBERNETES_SERVICE_HOST") {
            Some(_) => Config::infer().await.context(remedy),
            None => Config::from_kubeconfig(&KubeConfigOptions::default())
                .await
                .context(remedy),
        };
    };
    let unusable = || format!("cannot use the kubeconfig {}", path.display());
    let file = Kubeconfig::read_from(path).with_context(unusable)?;
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .with_context(unusable)
}

/// A client with kube's default retries.
pub async fn client(kubeconfig: Option<&Path>) -> Result<Client> {
    Client::try_from(config(kubeconfig).await?).context("cannot set up a client for the cluster")
}
