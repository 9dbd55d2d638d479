//! What the agent makes of good and bad sources, and how it keeps its own configs.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use refit_proto::{
    api::{
        ContainerRuntimeConfig, KubeletConfig, MachineConfig, MachineConfigPool, pool_condition,
    },
    node::keys,
};
use refit_tests::{Lab, eventually, lab::checkout};
use serde_json::{from_value, json};

use crate::objects::*;

#[tokio::test]
async fn sources_are_judged_and_generated_configs_kept() -> Result<()> {
    let lab = Lab::api().await?;
    install_over_the_generated_crds(&lab).await?;
    let _agent = lab.start_agent(&[]).await?;
    settings_merge_and_report(&lab).await?;
    a_bad_source_keeps_the_last_good_target(&lab).await?;
    an_unreadable_source_holds_up_only_its_pool(&lab).await?;
    a_rendered_config_is_restored(&lab).await?;
    old_configs_are_pruned_unless_a_node_names_them(&lab).await
}

async fn install_over_the_generated_crds(lab: &Lab) -> Result<()> {
    let apply = lab.kubectl(&["apply", "--server-side", "-f"]);
    apply.arg(checkout().join("deploy/crds")).run().await?;
    lab.install().await?;
    let generations = lab.kubectl(&["get", "crd", "-o=jsonpath={.items[*].metadata.generation}"]);
    assert_eq!(generations.run().await?, ["1"; 10].join(" "));
    Ok(())
}

async fn settings_merge_and_report(lab: &Lab) -> Result<()> {
    let empty = target(lab, "worker").await?;
    create(
        lab,
        &kubelet_config("a", "worker", json!({"maxPods": 120, "podPidsLimit": 4096})),
    )
    .await?;
    create(lab, &kubelet_config("b", "worker", json!({"maxPods": 130}))).await?;
    let lost = holds::<KubeletConfig>(lab, "a", "Overridden").await?;
    assert_eq!(lost, "maxPods is overridden by KubeletConfig/b in worker");
    let merged = kubelet_settings(lab, &target(lab, "worker").await?).await?;
    assert_eq!([&merged["maxPods"], &merged["podPidsLimit"]], [130, 4096]);
    assert_eq!(
        kubelet_settings(lab, "99-worker-generated-kubelet").await?,
        merged
    );

    let selector = kubelet_config("", "worker", json!({}))
        .spec
        .machine_config_pool_selector;
    let spec =
        json!({"machineConfigPoolSelector": selector, "containerRuntimeConfig": {"pidsLimit": 5}});
    create(lab, &ContainerRuntimeConfig::new("c", from_value(spec)?)).await?;
    let refusal = holds::<ContainerRuntimeConfig>(lab, "c", "Failure").await?;
    assert!(refusal.contains("pidsLimit"), "{refusal}");
    let fix = json!({"spec": {"containerRuntimeConfig": {"pidsLimit": 2048}}});
    patch::<ContainerRuntimeConfig>(lab, "c", fix).await?;
    holds::<ContainerRuntimeConfig>(lab, "c", "Success").await?;
    let status = api::<ContainerRuntimeConfig>(lab)
        .get("c")
        .await?
        .status
        .unwrap();
    assert_eq!(status.observed_generation, Some(2));
    assert_eq!(status.conditions.last().unwrap().kind, "Success");
    assert_eq!(configs(lab, "99-").await?.len(), 2);

    delete::<KubeletConfig>(lab, "a").await?;
    delete::<KubeletConfig>(lab, "b").await?;
    delete::<ContainerRuntimeConfig>(lab, "c").await?;
    gone::<MachineConfig>(lab, "99-worker-generated-kubelet").await?;
    gone::<MachineConfig>(lab, "99-worker-generated-containerruntime").await?;
    assert_eq!(target(lab, "worker").await?, empty);
    Ok(())
}

async fn a_bad_source_keeps_the_last_good_target(lab: &Lab) -> Result<()> {
    let good = target(lab, "worker").await?;
    create(lab, &machine_config("bad", "worker", json!({"fips": true}))).await?;
    create(lab, &file("fine", "worker", "1")).await?;
    let cause = holds::<MachineConfigPool>(lab, "worker", pool_condition::RENDER_DEGRADED).await?;
    assert!(cause.contains("MachineConfig/bad: spec.fips"), "{cause}");
    eventually("an Event", async || {
        let events = lab.kubectl(&[
            "get",
            "events",
            "--field-selector=source=refit-agent,reason=RenderFailed",
        ]);
        let events = events.run().await?;
        ensure!(events.contains(&cause), "{events}");
        Ok(())
    })
    .await?;

    delete::<MachineConfig>(lab, &good).await?;
    eventually("the target's return", async || decoded(lab, &good).await).await?;
    assert_eq!(target(lab, "worker").await?, good);

    delete::<MachineConfig>(lab, "bad").await?;
    let fixed = new_target(lab, "worker", &good).await?;
    assert!(decoded(lab, &fixed).await?.file("/etc/fine").is_some());
    holds::<MachineConfigPool>(lab, "worker", pool_condition::UPDATED)
        .await
        .map(drop)
}

/// The API server takes deeper nesting than the agent's JSON parser does.
async fn an_unreadable_source_holds_up_only_its_pool(lab: &Lab) -> Result<()> {
    let (worker, master) = (target(lab, "worker").await?, target(lab, "master").await?);
    let deep = (0..150).fold(json!(1), |inner, _| json!({ "a": inner }));
    let deep = machine_config("deep", "worker", json!({ "config": deep }));
    lab.kubectl(&["create", "-f", "-"])
        .stdin(serde_json::to_vec(&deep)?)
        .run()
        .await?;
    let cause = holds::<MachineConfigPool>(lab, "worker", pool_condition::RENDER_DEGRADED).await?;
    assert!(cause.contains("deep cannot be read"), "{cause}");
    create(lab, &file("other", "master", "1")).await?;
    new_target(lab, "master", &master).await?;
    assert_eq!(target(lab, "worker").await?, worker);
    lab.kubectl(&["delete", "mc", "deep"]).run().await.map(drop)
}

async fn a_rendered_config_is_restored(lab: &Lab) -> Result<()> {
    let name = target(lab, "worker").await?;
    let whole = decoded(lab, &name).await?;
    patch::<MachineConfig>(lab, &name, json!({"spec": file_spec("edited", "x")})).await?;
    eventually("the edit to be undone", async || {
        ensure!(decoded(lab, &name).await? == whole, "it is as edited");
        Ok(())
    })
    .await
}

async fn old_configs_are_pruned_unless_a_node_names_them(lab: &Lab) -> Result<()> {
    let named = target(lab, "worker").await?;
    let annotations = json!({keys::CURRENT_CONFIG: named, keys::STATE: "Done"});
    let elsewhere = json!({"kubernetes.io/os": "windows"});
    create(lab, &node("old", elsewhere, annotations)).await?;
    let mut targets = vec![named.clone()];
    for round in 0..13 {
        patch::<MachineConfig>(
            lab,
            "fine",
            json!({"spec": file_spec("round", &round.to_string())}),
        )
        .await?;
        targets.push(new_target(lab, "worker", &targets[round]).await?);
    }
    holds::<MachineConfigPool>(lab, "worker", pool_condition::UPDATED).await?;
    let newest = &targets[targets.len() - 10..];
    let left = async |expected: &[String]| {
        let mut expected = expected.to_vec();
        expected.sort();
        eventually("pruning", async || {
            let left = configs(lab, "rendered-worker-").await?;
            ensure!(left == expected, "{left:#?} in place of {expected:#?}");
            Ok(())
        })
        .await
    };
    left(&[newest, &[named]].concat()).await?;
    delete::<Node>(lab, "old").await?;
    left(newest).await?;
    assert_eq!(configs(lab, "rendered-master-").await?.len(), 2);
    Ok(())
}
