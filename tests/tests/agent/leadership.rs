//! Two replicas, of which one writes.

use std::time::Duration;

use anyhow::{Result, ensure};
use refit_proto::api::{ClusterOperator, MachineConfig, MachineConfigPool, names};
use refit_tests::{Lab, consistently, eventually, lab::Process};
use serde_json::{Value, json};

use crate::objects::*;

struct Replica {
    process: Process,
    address: String,
}

impl Replica {
    async fn start(lab: &Lab, name: &str, port: u16) -> Result<Self> {
        let address = format!("127.0.0.1:{port}");
        let identity = lab.service_account(names::NAMESPACE, names::AGENT).await?;
        let agent = lab.agent(&[
            "--listen",
            &address,
            "--lease-duration=8s",
            "--log-format=json",
        ]);
        let process = agent
            .env("POD_NAME", name)
            .identity(&identity)
            .spawn(&format!("agent-{name}"))?;
        eventually("readiness", async || {
            let answer = lab.http_get(&address, "/readyz").await?;
            ensure!(answer.0 == 200, "{answer:?}");
            Ok(())
        })
        .await?;
        Ok(Self { process, address })
    }

    /// All its metrics, once this sample is among them.
    async fn reports(&self, lab: &Lab, sample: &str) -> Result<String> {
        eventually(sample, async || {
            let (_, metrics) = lab.http_get(&self.address, "/metrics").await?;
            ensure!(metrics.lines().any(|line| line == sample), "{metrics}");
            Ok(metrics)
        })
        .await
    }
}

/// The resource versions of all that an agent writes, the Lease apart.
async fn versions(lab: &Lab) -> Result<String> {
    let columns = "-o=custom-columns=:.metadata.name,:.metadata.resourceVersion";
    lab.kubectl(&["get", "mc,mcp,controllerconfig,co,nodes", columns])
        .run()
        .await
}

#[tokio::test]
async fn only_the_holder_of_the_lease_writes() -> Result<()> {
    let lab = Lab::api().await?;
    lab.install().await?;
    create(&lab, &node("a", json!({}), json!({}))).await?;
    let first = Replica::start(&lab, "first", 8797).await?;
    let second = Replica::start(&lab, "second", 8798).await?;
    first.reports(&lab, "refit_agent_leader 1").await?;
    first
        .reports(&lab, r#"mco_machine_count{pool="worker"} 1"#)
        .await?;
    first
        .reports(
            &lab,
            r#"refit_pool_condition{pool="master",condition="Updated"} 1"#,
        )
        .await?;
    let standby = second.reports(&lab, "refit_agent_leader 0").await?;
    assert!(!standby.contains("pool=\""), "{standby}");

    // The frozen leader's watches fill with work that it must never do.
    let before = target(&lab, "worker").await?;
    first.process.freeze()?;
    create(&lab, &file("motd", "worker", "1")).await?;
    let after = new_target(&lab, "worker", &before).await?;
    assert!(leader(&lab).await?.starts_with("second_"));
    second.process.freeze()?;
    create(&lab, &file("issue", "worker", "1")).await?;
    delete::<ClusterOperator>(&lab, names::CLUSTER_OPERATOR).await?;
    delete::<MachineConfig>(&lab, "00-worker").await?;
    let claim = json!({"spec": {"holderIdentity": "third", "leaseDurationSeconds": 3600}});
    let set_lease = async |patch: Value| {
        let command = lab.kubectl(&[
            "patch",
            "-n",
            names::NAMESPACE,
            "lease",
            names::AGENT,
            "--type=merge",
        ]);
        command.args(["-p", &patch.to_string()]).run().await
    };
    set_lease(claim).await?;
    second.process.kill();
    let untouched = versions(&lab).await?;
    first.process.thaw()?;
    let deposed = first.reports(&lab, "refit_agent_leader 0").await?;
    assert!(!deposed.contains("mco_machine_count{"), "{deposed}");
    consistently(Duration::from_secs(2), "no write", async || {
        let now = versions(&lab).await?;
        ensure!(now == untouched, "{untouched}\nbecame\n{now}");
        Ok(())
    })
    .await?;

    // It leads again when its turn comes, and catches up.
    set_lease(json!({"spec": {"holderIdentity": null}})).await?;
    new_target(&lab, "worker", &after).await?;
    holds::<ClusterOperator>(&lab, names::CLUSTER_OPERATOR, "Available").await?;
    holds::<MachineConfigPool>(&lab, "master", "Updated").await?;
    for line in first.process.log().lines() {
        assert!(
            serde_json::from_str::<Value>(line)?["message"].is_string(),
            "{line}"
        );
    }

    // A leader that stops frees the Lease, so that no standby has to wait it out.
    assert_eq!(first.process.terminate().await?, 0);
    assert_eq!(leader(&lab).await.unwrap_err().to_string(), "nobody leads");
    Ok(())
}
