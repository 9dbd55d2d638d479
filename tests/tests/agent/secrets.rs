//! Which changes of a Secret start a rollout, and who may read its value.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, api::ListParams};
use refit_proto::{
    api::{ControllerConfig, MachineConfig, MachineConfigPool, names},
    secret::COPY_KEY,
};
use refit_tests::{
    Lab, consistently, eventually,
    fleet::{Fleet, SimNode},
    lab::Identity,
    manifests, scenarios,
};
use serde_json::json;

use crate::objects::*;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// `HIDDEN-1`, and the start of its base64 and of its SHA-256.
const TRACES: [&str; 3] = ["HIDDEN", "SElEREVO", "3d2420085e51"];

#[tokio::test]
async fn a_secret_reaches_the_nodes_of_its_pool_and_nothing_else() -> Result<()> {
    let lab = &Lab::api().await?;
    lab.install().await?;
    let agent = lab.start_agent(&["--listen=127.0.0.1:8797"]).await?;
    let fleet = &Fleet::new(lab.admin().client()?);
    let member = SimNode::named("member");
    fleet
        .add([member, SimNode::named("other").label(CONTROL_PLANE, "")])
        .await?;
    scenarios![
        a_missing_secret_or_key_keeps_the_last_good_target(lab),
        only_the_kubelets_of_members_can_read_and_only_the_copy(lab, fleet),
        labels_and_unused_keys_start_nothing(lab),
        the_value_shows_nowhere(lab, || agent.log()),
        a_new_value_rolls_out_and_an_undo_brings_the_old_one_back(lab),
        a_copy_goes_with_its_last_rendered_config(lab),
    ]
    .until_failure()
    .await
}

fn config() -> String {
    let file =
        json!({"path": "/etc/token", "secret": {"name": "app", "key": "token"}, "onChange": {}});
    manifests::machine_config("50-token", json!({"files": [file]}))
}

async fn wait(lab: &Lab) -> Result<String> {
    lab.refit(&["wait", "worker", "--timeout=60s"])
        .run()
        .await?;
    target(lab, "worker").await
}

/// The copy that the target refers to.
async fn copy(lab: &Lab) -> Result<String> {
    let config = decoded(lab, &target(lab, "worker").await?).await?;
    let copy = config.secrets().find_map(|(_, secret)| secret.copy_name());
    copy.context("the target names no copy")
}

fn secrets(who: &Identity) -> Result<Api<Secret>> {
    Ok(Api::namespaced(who.client()?, names::NAMESPACE))
}

async fn reads(who: &Identity, copy: &str, value: &str) -> Result<()> {
    eventually("the right to read", async || {
        let data = secrets(who)?.get(copy).await?.data.unwrap_or_default();
        ensure!(data[COPY_KEY].0 == value.as_bytes());
        Ok(())
    })
    .await
}

fn forbidden<T>(result: kube::Result<T>) -> Result<()> {
    ensure!(
        matches!(result, Err(kube::Error::Api(status)) if status.code == 403),
        "it was not forbidden"
    );
    Ok(())
}

async fn a_missing_secret_or_key_keeps_the_last_good_target(lab: &Lab) -> Result<()> {
    let good = wait(lab).await?;
    let planned = lab
        .refit(&["plan", "-f", "-"])
        .stdin(config())
        .output()
        .await?;
    ensure!(
        planned
            .stderr
            .contains("there is no Secret app in refit-system"),
        "{planned:?}"
    );
    lab.apply(&config()).await?;
    for (words, next) in [
        ("there is no Secret app", "other"),
        ("has no key token", "token"),
    ] {
        eventually(words, async || {
            let message = holds::<MachineConfigPool>(lab, "worker", "RenderDegraded").await?;
            ensure!(
                message.contains(words) && message.contains("50-token: spec.files[0].secret"),
                "{message}"
            );
            Ok(())
        })
        .await?;
        assert_eq!(target(lab, "worker").await?, good);
        ensure!(format!("{:#}", wait(lab).await.unwrap_err()).contains(words));
        lab.apply(&manifests::secret("app", json!({next: "HIDDEN-1"})))
            .await?;
    }
    assert_ne!(wait(lab).await?, good);
    Ok(())
}

async fn only_the_kubelets_of_members_can_read_and_only_the_copy(
    lab: &Lab,
    fleet: &Fleet,
) -> Result<()> {
    let copy = &copy(lab).await?;
    let member = lab.kubelet_identity("member").await?;
    reads(&member, copy, "HIDDEN-1").await?;
    forbidden(secrets(&member)?.get("app").await)?;

    let spec = json!({"nodeName": "other", "serviceAccountName": "refit-daemon", "containers": [{"name": "a", "image": "a"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "daemon", "namespace": names::NAMESPACE}, "spec": spec});
    lab.apply(&pod.to_string()).await?;
    let pod = lab
        .pod_identity(names::NAMESPACE, names::DAEMON, "daemon")
        .await?;
    let other = lab.kubelet_identity("other").await?;
    for who in [&other, &pod] {
        forbidden(secrets(who)?.get("app").await)?;
        forbidden(secrets(who)?.get(copy).await)?;
        forbidden(secrets(who)?.list(&ListParams::default()).await)?;
    }

    let agent = lab
        .service_account(names::NAMESPACE, names::AGENT)
        .await?
        .client()?;
    forbidden(
        Api::<Secret>::all(agent.clone())
            .list(&ListParams::default())
            .await,
    )?;
    for namespace in ["default", "kube-system", names::PROBE_NAMESPACE] {
        forbidden(
            Api::<Secret>::namespaced(agent.clone(), namespace)
                .get("app")
                .await,
        )?;
    }

    fleet
        .patch(
            "other",
            json!({"metadata": {"labels": {CONTROL_PLANE: null}}}),
        )
        .await?;
    reads(&other, copy, "HIDDEN-1").await?;
    fleet
        .patch(
            "other",
            json!({"metadata": {"labels": {CONTROL_PLANE: ""}}}),
        )
        .await?;
    eventually("the right to end", async || {
        forbidden(secrets(&other)?.get(copy).await)
    })
    .await
}

async fn labels_and_unused_keys_start_nothing(lab: &Lab) -> Result<()> {
    let before = wait(lab).await?;
    // As a controller that owns the Secret may: it goes, and comes back with other metadata.
    secrets(lab.admin())?
        .delete("app", &Default::default())
        .await?;
    lab.apply(&manifests::secret(
        "app",
        json!({"token": "HIDDEN-1", "other": "new"}),
    ))
    .await?;
    lab.kubectl(&["label", "-n", names::NAMESPACE, "secret/app", "a=b"])
        .run()
        .await?;
    consistently(Duration::from_secs(2), "the same target", async || {
        ensure!(target(lab, "worker").await? == before);
        Ok(())
    })
    .await?;
    let planned = lab
        .refit(&["plan", "-f", "-"])
        .stdin(config())
        .run()
        .await?;
    ensure!(planned.contains("Pool worker: no change"), "{planned}");
    Ok(())
}

async fn the_value_shows_nowhere(lab: &Lab, log: impl Fn() -> String) -> Result<()> {
    let plan = lab
        .refit(&["plan", "--show-secrets", "--delete", "mc/50-token"])
        .run()
        .await?;
    ensure!(plan.contains("-key token of the Secret app"), "{plan}");
    lab.refit(&["must-gather", "--dest-dir", "report"])
        .run()
        .await?;
    let places = [
        plan,
        log(),
        lab.http_get("127.0.0.1:8797", "/metrics").await?.1,
        lab.kubectl(&["get", "-A", "-o", "yaml", "mc,mcp,co,nodes,events,roles"])
            .run()
            .await?,
        lab.command("grep").args(["-r", "", "report"]).run().await?,
    ];
    for place in places {
        ensure!(!TRACES.iter().any(|trace| place.contains(trace)), "{place}");
    }
    Ok(())
}

async fn a_new_value_rolls_out_and_an_undo_brings_the_old_one_back(lab: &Lab) -> Result<()> {
    let (first, member) = (wait(lab).await?, lab.kubelet_identity("member").await?);
    lab.apply(&manifests::secret("app", json!({"token": "HIDDEN-2"})))
        .await?;
    assert_ne!(wait(lab).await?, first);
    reads(&member, &copy(lab).await?, "HIDDEN-2").await?;

    lab.refit(&["undo", "worker"]).run().await?;
    assert_eq!(wait(lab).await?, first);
    reads(&member, &copy(lab).await?, "HIDDEN-1").await
}

async fn a_copy_goes_with_its_last_rendered_config(lab: &Lab) -> Result<()> {
    let (old, old_copy) = (target(lab, "worker").await?, copy(lab).await?);
    lab.apply(&manifests::secret("app", json!({"token": "HIDDEN-3"})))
        .await?;
    wait(lab).await?;
    reads(lab.admin(), &old_copy, "HIDDEN-1").await?;
    delete::<MachineConfig>(lab, &old).await?;
    eventually("the copy to go", async || {
        ensure!(secrets(lab.admin())?.get_opt(&old_copy).await?.is_none());
        Ok(())
    })
    .await?;

    delete::<ControllerConfig>(lab, names::CONTROLLER_CONFIG).await?;
    gone::<ControllerConfig>(lab, names::CONTROLLER_CONFIG).await?;
    let left = lab.kubectl(&[
        "get",
        "-n",
        names::NAMESPACE,
        "-o",
        "name",
        "secrets,roles,rolebindings",
    ]);
    let left = left.run().await?;
    ensure!(
        left.contains("secret/app")
            && !left.contains("refit-copy")
            && !left.contains("refit-secrets"),
        "{left}"
    );
    Ok(())
}
