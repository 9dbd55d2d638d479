//! No order of events gives a pool a partial config, or none.

use anyhow::{Result, ensure};
use refit_proto::{
    api::{
        ClusterOperator, ControllerConfig, ControllerConfigStatus, KubeletConfig,
        MachineConfigPool, names, pool_condition,
    },
    render,
};
use refit_tests::{Lab, eventually};
use serde_json::{from_value, json};

use crate::objects::*;

const DNS: &str = "10.96.0.10";

#[tokio::test]
async fn no_order_of_events_renders_a_partial_config_or_none() -> Result<()> {
    let lab = Lab::api().await?;
    lab.install().await?;
    a_cluster_with_no_kubelet_config_renders(&lab).await?;
    an_old_status_is_not_taken_for_complete(&lab).await?;
    a_pool_with_only_a_kubelet_config_renders(&lab).await?;
    the_first_config_is_whole_in_every_order(&lab).await
}

async fn a_cluster_with_no_kubelet_config_renders(lab: &Lab) -> Result<()> {
    let agent = lab.start_agent(&[]).await?;
    for pool in [names::MASTER, names::WORKER] {
        let target = target(lab, pool).await?;
        assert_eq!(decoded(lab, &target).await?, Default::default());
        holds::<MachineConfigPool>(lab, pool, pool_condition::UPDATED).await?;
    }
    let controller = api::<ControllerConfig>(lab)
        .get(names::CONTROLLER_CONFIG)
        .await?;
    assert!(controller.is_complete(), "{controller:?}");
    let templates = [
        "00-master",
        "00-worker",
        "01-master-kubelet",
        "01-worker-kubelet",
    ];
    assert_eq!(configs(lab, "0").await?, templates);
    assert_eq!(agent.terminate().await?, 0);
    Ok(())
}

async fn an_old_status_is_not_taken_for_complete(lab: &Lab) -> Result<()> {
    let good = target(lab, "worker").await?;
    let broken = set_controller(lab, json!({"clusterDNSIP": "nowhere"})).await?;
    let completed = ControllerConfigStatus::COMPLETED;
    holds::<ControllerConfig>(lab, names::CONTROLLER_CONFIG, completed).await?;
    create(lab, &file("motd", "worker", "hello")).await?;

    let agent = lab.start_agent(&[]).await?;
    let failing = ControllerConfigStatus::FAILING;
    let cause = holds::<ControllerConfig>(lab, names::CONTROLLER_CONFIG, failing).await?;
    assert!(cause.contains(r#"spec.clusterDNSIP: "nowhere""#), "{cause}");
    let controller = api::<ControllerConfig>(lab)
        .get(names::CONTROLLER_CONFIG)
        .await?;
    assert!(!controller.is_complete());
    assert_eq!(
        controller.status.unwrap().observed_generation,
        broken.metadata.generation
    );
    assert_eq!(
        holds::<ClusterOperator>(lab, names::CLUSTER_OPERATOR, "Degraded").await?,
        cause
    );
    let waiting = holds::<MachineConfigPool>(lab, "worker", pool_condition::WAITING).await?;
    assert!(waiting.contains("clusterDNSIP"), "{waiting}");
    assert_eq!(target(lab, "worker").await?, good);

    set_controller(lab, json!({"clusterDNSIP": DNS})).await?;
    let fixed = new_target(lab, "worker", &good).await?;
    assert_eq!(
        kubelet_settings(lab, &fixed).await?["clusterDNS"],
        json!([DNS])
    );
    assert_eq!(
        decoded(lab, &fixed).await?.file("/etc/motd"),
        Some(&b"hello"[..])
    );
    assert_eq!(configs(lab, "rendered-worker-").await?.len(), 2);
    agent.terminate().await.map(drop)
}

async fn a_pool_with_only_a_kubelet_config_renders(lab: &Lab) -> Result<()> {
    let agent = lab.start_agent(&[]).await?;
    let (worker, control_plane) = (
        "node-role.kubernetes.io/worker",
        "node-role.kubernetes.io/control-plane",
    );
    create(lab, &node("plain", json!({worker: ""}), json!({}))).await?;
    create(
        lab,
        &node("both", json!({worker: "", control_plane: ""}), json!({})),
    )
    .await?;
    let pool: MachineConfigPool = from_value(json!({
        "metadata": {"name": "tuned", "labels": {format!("{}tuned", names::POOL_LABEL_PREFIX): ""}},
        "spec": {
            "machineConfigSelector": {"matchLabels": {names::ROLE_LABEL: "tuned"}},
            "nodeSelector": {"matchLabels": {worker: ""}},
            "configuration": {"source": [{
                "apiVersion": "machineconfiguration.openshift.io/v1",
                "kind": "MachineConfig",
                "name": "99-tuned-generated-kubelet",
            }]},
        },
    }))?;
    create(
        lab,
        &kubelet_config("tuned", "tuned", json!({"maxPods": 200})),
    )
    .await?;
    let refusal = holds::<KubeletConfig>(lab, "tuned", "Failure").await?;
    assert!(
        refusal.contains("matches no MachineConfigPool"),
        "{refusal}"
    );
    create(lab, &pool).await?;

    let target = target(lab, "tuned").await?;
    assert_eq!(kubelet_settings(lab, &target).await?["maxPods"], 200);
    holds::<KubeletConfig>(lab, "tuned", "Success").await?;
    let excluded = holds::<MachineConfigPool>(lab, "tuned", pool_condition::NODES_EXCLUDED).await?;
    assert!(
        excluded.contains("both") && excluded.contains("master"),
        "{excluded}"
    );
    eventually("one member each for master and tuned", async || {
        let pools = api::<MachineConfigPool>(lab)
            .list(&Default::default())
            .await?;
        let counts: Vec<_> = pools
            .iter()
            .map(|p| p.status.as_ref().map(|s| s.machine_count))
            .collect();
        ensure!(counts == [Some(1), Some(1), Some(0)], "{counts:?}");
        Ok(())
    })
    .await?;

    delete::<ControllerConfig>(lab, names::CONTROLLER_CONFIG).await?;
    gone::<ControllerConfig>(lab, names::CONTROLLER_CONFIG).await?;
    agent.terminate().await.map(drop)
}

/// Each letter is a step: the agent starts; the ControllerConfig, the KubeletConfig
/// or the pool is created. The KubeletConfig is never last: nobody can wait for that.
const ORDERS: [&str; 18] = [
    "ackp", "akcp", "akpc", "apkc", "cakp", "ckap", "ckpa", "cpka", "kacp", "kapc", "kcap", "kcpa",
    "kpac", "kpca", "pakc", "pcka", "pkac", "pkca",
];

async fn the_first_config_is_whole_in_every_order(lab: &Lab) -> Result<()> {
    let identity = lab.service_account(names::NAMESPACE, names::AGENT).await?;
    let controller = ControllerConfig::new(
        names::CONTROLLER_CONFIG,
        from_value(json!({"clusterDNSIP": DNS}))?,
    );
    for name in ORDERS {
        let mut agent = None;
        for step in name.chars() {
            match step {
                'a' => {
                    agent = Some(lab.agent(&[]).identity(&identity).spawn("refit-agent")?);
                    eventually("a leader", async || leader(lab).await).await?;
                }
                'c' => create(lab, &controller).await?,
                'k' => create(lab, &kubelet_config(name, name, json!({"maxPods": 250}))).await?,
                _ => create(lab, &render::conventional_pool(name)).await?,
            }
        }
        let first = target(lab, name).await?;
        let settings = kubelet_settings(lab, &first).await?;
        assert_eq!(
            (&settings["maxPods"], &settings["clusterDNS"]),
            (&json!(250), &json!([DNS])),
            "{name}"
        );
        holds::<KubeletConfig>(lab, name, "Success").await?;
        assert_eq!(configs(lab, &format!("rendered-{name}-")).await?, [first]);

        delete::<ControllerConfig>(lab, names::CONTROLLER_CONFIG).await?;
        gone::<ControllerConfig>(lab, names::CONTROLLER_CONFIG).await?;
        agent.unwrap().terminate().await?;
        delete::<MachineConfigPool>(lab, name).await?;
        delete::<KubeletConfig>(lab, name).await?;
    }
    Ok(())
}
