//! What a new kubelet depends on in its cluster.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use super::credentials;
use crate::{store::Kubelet, sys::timed_out};

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct ClusterFacts {
    /// The API server's.
    pub version: String,
    /// Empty if there is no such ConfigMap, or if the node may not read it.
    pub config_map: BTreeMap<String, String>,
}

pub async fn ask(kubelet: &Kubelet, config_map: &str) -> Result<ClusterFacts> {
    let client = credentials::kubelet_client(kubelet).await?;
    let asking = async {
        let version = client.apiserver_version().await?.git_version;
        let maps = Api::<ConfigMap>::namespaced(client.clone(), "kube-system");
        let config_map = match maps.get(config_map).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => None,
            map => map?.data,
        };
        Ok(ClusterFacts {
            version,
            config_map: config_map.unwrap_or_default(),
        })
    };
    let why = match tokio::time::timeout(TIMEOUT, asking).await {
        Ok(Ok(facts)) => return Ok(facts),
        Ok(Err(error)) => credentials::redact(error).root_cause().to_string(),
        Err(_) => "it does not answer".to_owned(),
    };
    Err(timed_out(format!(
        "cannot ask the API server for its version: {why}"
    )))
}
