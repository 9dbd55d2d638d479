//! The examples that need a kernel of the node's own.

use anyhow::Result;
use refit_tests::{Cluster, Node, manifests, scenarios};
use serde_json::json;

use crate::cluster;

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn the_examples_reach_the_kernel() -> Result<()> {
    let cluster = cluster(0).await?;
    let vm = &cluster.nodes[0];
    scenarios![
        sysctls_come_and_go_with_no_reboot(&cluster, vm),
        modules_and_udev_rules_need_no_reboot(&cluster, vm),
        a_node_joins_the_gpu_pool_and_gets_huge_pages(&cluster, vm),
    ]
    .sequentially()
    .await
}

async fn sysctls_come_and_go_with_no_reboot(cluster: &Cluster, vm: &Node) -> Result<()> {
    let value = async || vm.sh("sysctl -n vm.max_map_count").await;
    let (before, boot, config) = (
        value().await?,
        vm.boot_id().await?,
        manifests::example("sysctls.yaml")?,
    );
    cluster.roll_out(&config).await?;
    assert_eq!(value().await?, "262144");
    cluster.roll_back(&config).await?;
    assert_eq!((value().await?, vm.boot_id().await?), (before, boot));
    Ok(())
}

async fn modules_and_udev_rules_need_no_reboot(cluster: &Cluster, vm: &Node) -> Result<()> {
    let boot = vm.boot_id().await?;
    let files = json!([
        {"path": "/etc/modules-load.d/a.conf", "text": "tun\n"},
        {"path": "/etc/udev/rules.d/90-a.rules", "text": "KERNEL==\"null\", SYMLINK+=\"nothing\"\n"},
    ]);
    cluster
        .roll_out(&manifests::machine_config(
            "50-rules",
            json!({"files": files}),
        ))
        .await?;
    assert!(vm.exists("/sys/module/tun").await? && vm.exists("/dev/nothing").await?);
    assert_eq!(vm.boot_id().await?, boot);
    Ok(())
}

async fn a_node_joins_the_gpu_pool_and_gets_huge_pages(cluster: &Cluster, vm: &Node) -> Result<()> {
    cluster
        .patch_pool("worker", json!({"paused": true}))
        .await?;
    cluster
        .apply_config(&manifests::example("huge-pages.yaml")?)
        .await?;
    cluster.apply(&manifests::example("gpu-pool.yaml")?).await?;
    let trial = json!({"timeout": "10m", "rebootTimeout": "15m"});
    cluster
        .patch_pool("gpu", json!({"rollout": {"trial": trial}}))
        .await?;
    cluster
        .kubectl(&["label", "node", vm.name(), "node-role.kubernetes.io/gpu="])
        .run()
        .await?;
    vm.wait_view("its new pool", |view| {
        view.pool.as_ref().is_some_and(|pool| pool.name == "gpu")
    })
    .await?;
    cluster.wait_updated("gpu").await?;
    assert!(vm.sh("cat /proc/cmdline").await?.contains("iommu=pt"));
    assert_eq!(vm.sh("sysctl -n vm.nr_hugepages").await?, "64");
    Ok(())
}
