//! Sysctls, which a container node cannot set.

use anyhow::Result;
use refit_proto::node::State;
use refit_tests::manifests;
use serde_json::json;

use crate::cluster;

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn an_undo_puts_back_every_key_that_a_pattern_matched() -> Result<()> {
    let cluster = cluster(0).await?;
    let vm = &cluster.nodes[0];
    vm.sh("sysctl -w net.ipv4.conf.lo.rp_filter=1").await?;
    let values = async || vm.sh("grep . /proc/sys/net/ipv4/conf/*/rp_filter").await;
    let (before, boot) = (values().await?, vm.boot_id().await?);

    // The trial fails only if the pattern has taken effect.
    let command = ["grep", "-qv", "2", "/proc/sys/net/ipv4/conf/lo/rp_filter"];
    let checks = json!([{"name": "strict", "command": command}]);
    // A probe pod would add interfaces, and so keys.
    let trial = json!({"timeout": "30s", "workloads": false, "checks": checks});
    cluster
        .patch_pool("worker", json!({"rollout": {"trial": trial}}))
        .await?;
    let file = (
        "/etc/sysctl.d/50-filter.conf",
        "net.ipv4.conf.*.rp_filter = 2\n",
    );
    let target = cluster
        .apply_config(&manifests::files("50-filter", &[file]))
        .await?;
    let view = vm.wait_ended(&target).await?;
    assert_eq!(view.state, Some(State::Degraded), "{view:#?}");
    assert!(view.reason.unwrap_or_default().starts_with("check strict"));
    assert_eq!(values().await?, before);
    assert_eq!(vm.boot_id().await?, boot);
    Ok(())
}
