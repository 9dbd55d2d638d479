//! The lab itself, which all other cluster tests rely on.

mod complete;
mod nodes;

use std::path::Path;

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use refit_tests::Lab;

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: kept}}";

#[tokio::test]
async fn survives_a_restart_and_leaves_nothing_behind() -> Result<()> {
    let lab = Lab::api().await?;
    lab.kubectl(&["create", "serviceaccount", "a"])
        .run()
        .await?;
    lab.apply(&format!("---\n{MAP}")).await?;
    lab.compact_etcd().await?;
    lab.restart_api_server().await?;
    let maps = Api::<ConfigMap>::default_namespaced(lab.client());
    maps.get("kept").await?;

    for identity in [
        lab.kubelet_identity("node-1").await?,
        lab.service_account("default", "a").await?,
    ] {
        let secrets = Api::<Secret>::all(identity.client()?);
        let refusal = secrets.list(&Default::default()).await.unwrap_err();
        assert!(refusal.to_string().contains("forbidden"), "{refusal}");
    }
    assert_eq!(lab.http_get("127.0.0.1:2379", "/health").await?.0, 200);

    let sleeper = lab.command("sleep").arg("inf").spawn("sleeper")?;
    sleeper.freeze()?;
    let process = format!("/proc/{}", sleeper.pid()?);
    let dir = lab.dir().to_owned();
    drop(lab);
    assert!(!Path::new(&process).exists());
    assert!(!dir.exists());
    Ok(())
}
