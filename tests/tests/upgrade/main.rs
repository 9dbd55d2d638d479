//! Upgrading Refit from its released version, on a node that is in a trial.
//! The lab builds that version first, so these need `cargo xtask test --slow`.
#![cfg(test)]

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use refit_proto::node::{Phase, State};
use refit_tests::{
    Cluster, Lab, Node, NodeOptions,
    lab::{binary, checkout, tools},
    manifests,
};
use serde_json::{Value, json};

const RELEASE: &str = "4507020";
const GUARD: &str = "/var/lib/refit/bin/refitd";

/// A cluster that the release installed and runs, whose node manages `/etc/motd`.
struct Released {
    cluster: Cluster,
    programs: PathBuf,
}

async fn install_refitd(node: &Node, program: PathBuf) -> Result<()> {
    node.write("/usr/bin/refitd.new", fs::read(program)?)
        .await?;
    let replace = "chmod +x /usr/bin/refitd.new; mv /usr/bin/refitd.new /usr/bin/refitd";
    node.sh(replace).await.map(drop)
}

async fn format(node: &Node) -> Result<Value> {
    let journal: Value = serde_json::from_str(&node.read("/var/lib/refit/journal.json").await?)?;
    Ok(journal["format"].clone())
}

async fn guard_is_new(node: &Node) -> Result<bool> {
    let compare = node.command("cmp").args(["-s", GUARD, "/usr/bin/refitd"]);
    Ok(compare.output().await?.code == 0)
}

fn motd(text: &str) -> String {
    manifests::files("50-motd", &[("/etc/motd", text)])
}

impl Released {
    async fn start() -> Result<Self> {
        let (programs, lab) = (tools::release(RELEASE)?, Lab::cluster().await?);
        let install = lab.command(programs.join("refit"));
        install.args(["install", "--no-workloads"]).run().await?;
        let identity = lab.service_account("refit-system", "refit-agent").await?;
        let agent = lab
            .command(programs.join("refit-agent"))
            .identity(&identity);
        let agent = Some(agent.spawn("released-agent")?);

        let node = lab.node(&NodeOptions::default()).await?;
        install_refitd(&node, programs.join("refitd")).await?;
        let unit = fs::read(checkout().join("systemd/refitd.service"))?;
        node.write("/usr/lib/systemd/system/refitd.service", unit)
            .await?;
        node.sh("echo own >/etc/motd; systemctl enable --now refitd")
            .await?;
        let nodes = vec![node];
        let cluster = Cluster { nodes, agent, lab };
        cluster.wait_updated("worker").await?;
        cluster.roll_out(&motd("first")).await?;
        Ok(Self { cluster, programs })
    }

    /// Begins an update that reboots, and whose trial lasts until `/etc/released` exists.
    async fn begin_trial(&self, timeout: &str) -> Result<String> {
        let (cluster, node) = (&self.cluster, &self.cluster.nodes[0]);
        let held = ["sh", "-c", "test ! -e /etc/second || test -e /etc/released"];
        let trial =
            json!({"rebootTimeout": timeout, "checks": [{"name": "held", "command": held}]});
        cluster
            .patch_pool("worker", json!({"rollout": {"trial": trial}}))
            .await?;
        let files = [("/etc/motd", "second"), ("/etc/second", "")];
        let target = cluster
            .apply_config(&manifests::files("50-motd", &files))
            .await?;
        let in_trial = |view: &refit_proto::node::NodeView| view.phase == Some(Phase::Verifying);
        node.wait_view("the trial", in_trial).await?;
        Ok(target)
    }

    /// Upgrades the manifests, the agent and the daemon. The guard is left to the daemon.
    async fn upgrade(&mut self) -> Result<()> {
        let cluster = &mut self.cluster;
        cluster.install().await?;
        if let Some(agent) = cluster.agent.take() {
            agent.terminate().await?;
        }
        cluster.agent = Some(cluster.start_agent(&[]).await?);
        let node = &cluster.nodes[0];
        install_refitd(node, binary("refitd")).await?;
        node.sh("systemctl restart refitd").await.map(drop)
    }

    /// The new guard takes over, and gives back what the release took.
    async fn restores_the_original(&self) -> Result<()> {
        let node = &self.cluster.nodes[0];
        self.cluster.roll_back(&motd("")).await?;
        assert!(guard_is_new(node).await?);
        assert_eq!(node.read("/etc/motd").await?, "own\n");
        assert!(!node.exists("/etc/second").await?);
        assert_eq!(format(node).await?, 2);
        Ok(())
    }
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn the_released_guard_finishes_its_update_under_the_new_daemon() -> Result<()> {
    let mut released = Released::start().await?;
    let target = released.begin_trial("10m").await?;
    released.upgrade().await?;
    let (cluster, node) = (&released.cluster, &released.cluster.nodes[0]);
    // After a boot, the old guard knows only what the new daemon tells it.
    node.reboot().await?;
    assert!(!guard_is_new(node).await?);
    node.write("/etc/released", "").await?;
    assert_eq!(cluster.wait_updated("worker").await?, target);
    assert_eq!(node.read("/etc/motd").await?, "second");
    assert!(!node.is_cordoned().await?);
    released.restores_the_original().await?;

    // The release cannot read what is there now, says so, and changes nothing.
    node.sh("systemctl stop refitd").await?;
    install_refitd(node, released.programs.join("refitd")).await?;
    node.write("/root/motd.yaml", motd("third")).await?;
    let all = "find /etc /var/lib/refit -type f -exec cksum {} + | sort";
    let before = node.sh(all).await?;
    for command in ["run", "recover", "uninstall", "apply -f /root/motd.yaml"] {
        let output = node
            .command("refitd")
            .args(command.split(' '))
            .output()
            .await?;
        let refused =
            output.stderr.contains("has format 2") && output.stderr.contains("newer refitd");
        ensure!(output.code == 1 && refused, "{command}: {output:?}");
    }
    assert_eq!(node.sh(all).await?, before);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn a_new_target_reaches_a_node_whose_guard_is_the_released_one() -> Result<()> {
    let mut released = Released::start().await?;
    released.begin_trial("10m").await?;
    released.upgrade().await?;
    released.restores_the_original().await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn the_new_guard_undoes_an_update_that_the_released_one_began() -> Result<()> {
    let mut released = Released::start().await?;
    let target = released.begin_trial("60s").await?;
    let node = released.cluster.nodes[0].clone();
    node.sh(&format!(
        "systemctl stop refitd; systemctl stop refit-guard; cp /bin/false {GUARD}"
    ))
    .await?;
    assert_eq!(format(&node).await?, 1);
    released.upgrade().await?;
    let view = node.wait_ended(&target).await?;
    assert_eq!(view.state, Some(State::Degraded), "{view:#?}");
    assert!(view.reason.unwrap_or_default().starts_with("check held"));
    assert!(guard_is_new(&node).await?);
    assert_eq!(node.read("/etc/motd").await?, "first");
    released.restores_the_original().await
}
