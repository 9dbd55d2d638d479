//! The daemon under an agent of a later release.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use refit_proto::node::{Feature, Features, State, keys};
use refit_tests::{Lab, NodeOptions, eventually, manifests};
use serde_json::json;

use crate::mentions;

#[tokio::test]
async fn a_daemon_announces_its_features_and_refuses_a_field_that_it_does_not_know() -> Result<()> {
    // No agent runs: the test assigns the config, as one that ignores the announcement would.
    let lab = Lab::cluster().await?;
    lab.install().await?;
    let node = lab.node(&NodeOptions::with_refitd()).await?;
    let field = json!([{
        "op": "add",
        "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/firmware",
        "value": {"type": "string"},
    }]);
    let crd = "crd/machineconfigs.machineconfiguration.openshift.io";
    let patch = lab.kubectl(&["patch", crd, "--type=json", "-p", &field.to_string()]);
    patch.run().await?;
    let storage = json!({"files": [manifests::file("/etc/motd.d/new", "text")]});
    let spec = json!({"config": {"storage": storage}, "firmware": "secret-version"});
    let config = manifests::machine_config("rendered-later", spec);
    eventually("the new field", async || lab.apply(&config).await).await?;

    let assign = format!("{}=rendered-later", keys::DESIRED_CONFIG);
    lab.kubectl(&["annotate", "node", node.name(), &assign])
        .run()
        .await?;
    let view = node.wait_ended("rendered-later").await?;
    assert_eq!(view.state, Some(State::Unreconcilable), "{view:#?}");
    let reason = view.reason.unwrap_or_default();
    mentions(&reason, &["spec.firmware", "upgrade refitd"])?;
    ensure!(!reason.contains("secret-version"), "{reason}");
    assert!(!node.exists("/etc/motd.d/new").await?);

    let announced = node
        .object()
        .await?
        .annotations()
        .get(keys::FEATURES)
        .cloned();
    assert_eq!(announced, Some(Features::of(Feature::ALL).to_string()));
    Ok(())
}
