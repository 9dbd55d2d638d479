//! The tour that `cargo xtask demo` gives. Each claim is checked before it is
//! printed, so the tour is also the test of Refit's main job.

use std::{collections::BTreeSet, process::Stdio, time::Instant};

use anyhow::{Context, Result, ensure};
use console::style;
use futures::future::try_join_all;
use refit_proto::{api::names::WORKER, node::State};
use refit_tests::{Cluster, Lab, Node, NodeOptions, Witness, eventually, main_job, manifests};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

const NODES: usize = 3;
const MAX_PODS: &str = include_str!("../manifests/max-pods.yaml");
const GREETER: &str = include_str!("../manifests/greeter.yaml");
const KUBELET: &str = include_str!("../manifests/kubelet.yaml");
const BAD_CA: &str = include_str!("../manifests/bad-ca.yaml");

/// Starts nodes in the lab, installs Refit through its image, and shows it at
/// work. It leaves the cluster healthy, and with no config of its own.
pub async fn tour(lab: impl Future<Output = Result<Lab>>) -> Result<Cluster> {
    heading("Starting a cluster: three nodes with systemd, containerd and a kubelet");
    let lab = lab.await?;
    let options = NodeOptions {
        images: vec![lab.refit_image()?],
        ..NodeOptions::default()
    };
    let nodes = lab.nodes(NODES, &options).await?;
    let web = manifests::deployment("web", 3, json!({})) + &manifests::budget("web", 2);
    lab.apply(&web).await?;
    lab.wait_available("web").await?;
    show(&lab, "kubectl get nodes,deployments,poddisruptionbudgets").await?;

    let started = Instant::now();
    let witness = Witness::telling(&lab, move |node, change| {
        let seconds = format!("{:4} s", started.elapsed().as_secs());
        println!("  {} {node}  {change}", style(seconds).dim());
    });
    let tour = Tour {
        witness: witness.await?,
        cluster: Cluster {
            nodes,
            agent: None,
            lab,
        },
    };
    let steps = tour.steps().await;
    steps.with_context(|| format!("see the logs in {}", tour.cluster.logs().display()))?;
    Ok(tour.cluster)
}

struct Tour {
    witness: Witness,
    cluster: Cluster,
}

impl Tour {
    async fn steps(&self) -> Result<()> {
        let original = self.on_each(CONFIGURATION).await?;
        self.install().await?;
        self.raise_max_pods().await?;
        self.add_a_service().await?;
        self.delete_both(&original).await?;
        self.break_the_kubelet(&original).await?;
        self.upgrade_to_a_broken_kubelet().await
    }

    async fn install(&self) -> Result<()> {
        heading("Installing Refit");
        let before = (self.on_each(SERVICES).await?, self.pods().await?);
        show(&self.cluster, "refit install").await?;
        self.cluster.wait_updated(WORKER).await?;
        show(&self.cluster, "kubectl get mcp").await?;

        let after = (self.on_each(SERVICES).await?, self.pods().await?);
        ensure!(before == after, "{before:#?} became {after:#?}");
        let seen = self.witness.take();
        ensure!(seen.cordoned.is_empty(), "{seen:#?}");
        claim("Nothing was restarted: no node, kubelet, container runtime or pod.");
        Ok(())
    }

    async fn raise_max_pods(&self) -> Result<()> {
        heading("A KubeletConfig raises maxPods");
        let before = (self.on_each(BOOT).await?, self.pods().await?);
        show_manifest(MAX_PODS);
        self.cluster.roll_out(MAX_PODS).await?;

        self.wait_capacity(250).await?;
        let after = (self.on_each(BOOT).await?, self.pods().await?);
        ensure!(before == after, "{before:#?} became {after:#?}");
        let seen = self.witness.take();
        ensure!(
            seen.cordoned.is_empty() && seen.most_unavailable == 1,
            "{seen:#?}"
        );
        claim("Every Node has a capacity of 250 pods, with no drain and no reboot.");
        Ok(())
    }

    async fn add_a_service(&self) -> Result<()> {
        heading("A MachineConfig adds a file and a unit");
        let before = self.on_each(BOOT).await?;
        show_manifest(GREETER);
        self.cluster.roll_out(GREETER).await?;
        show(&self.cluster, "kubectl get mcp worker").await?;

        let greetings = self.on_each("cat /run/greeting").await?;
        ensure!(greetings == ["hello"; NODES], "{greetings:?}");
        let after = self.on_each(BOOT).await?;
        let rebooted = after.iter().all(|boot| !before.contains(boot));
        ensure!(rebooted, "not every node has rebooted");
        self.check_drained_in_turn()?;
        claim("Each node was drained and rebooted in turn, and runs the unit.");
        claim("Two of the three pods were ready throughout, as their budget asks.");
        Ok(())
    }

    async fn delete_both(&self, original: &[String]) -> Result<()> {
        heading("Deleting both");
        let both = format!("{MAX_PODS}---\n{GREETER}");
        // Paused, the pool goes to its last target in one step however slow the machine.
        show(&self.cluster, "refit pause worker").await?;
        println!("{}", style("$ kubectl delete …").cyan());
        self.cluster.delete_config(&both).await?;
        show(&self.cluster, "refit resume worker").await?;
        self.cluster.wait_updated(WORKER).await?;

        self.wait_capacity(110).await?;
        self.check_configuration(original).await?;
        self.check_drained_in_turn()?;
        claim("The nodes are as they were: every file in /etc, and the kubelet's command line.");
        Ok(())
    }

    async fn break_the_kubelet(&self, original: &[String]) -> Result<()> {
        heading("A bad config: it is valid, and the kubelet cannot start with it");
        show_manifest(BAD_CA);
        self.cluster.apply_config(BAD_CA).await?;
        let wait = self.cluster.refit(&["wait", WORKER, "--timeout=9m"]);
        let waited = wait.output().await?;
        ensure!(waited.code == 1, "{waited:#?}");
        let status = show(&self.cluster, "refit status worker").await?;
        ensure!(
            status.contains("typo.crt"),
            "the cause is not in the status"
        );

        for node in &self.cluster.nodes {
            node.wait_ready().await?;
            ensure!(!node.is_cordoned().await?, "{} is cordoned", node.name());
            ensure!(node.view().await?.state != Some(State::Working));
        }
        self.check_configuration(original).await?;
        let seen = self.witness.take();
        ensure!(seen.worked.len() == 1, "{seen:#?}");
        claim("One node tried it, undid it by itself, and is Ready. No other got it.");

        heading("Deleting the bad config");
        let before = self.on_each(SERVICES).await?;
        self.cluster.roll_back(BAD_CA).await?;
        show(&self.cluster, "kubectl get mcp worker").await?;
        ensure!(before == self.on_each(SERVICES).await?, "a node restarted");
        claim("The pool is healthy again, with nothing restarted.");
        Ok(())
    }

    async fn upgrade_to_a_broken_kubelet(&self) -> Result<()> {
        heading("A kubelet upgrade: the new kubelet crashes");
        let server = self.cluster.web_server().await?;
        let kubelet =
            manifests::fake_kubelet("v1.34.99", "echo panic: this build is broken; exit 2");
        let download = server.publish("kubelet", kubelet)?;
        let manifest = ["url", "sha256"]
            .iter()
            .fold(KUBELET.to_owned(), |text, key| {
                text.replace(
                    &key.to_uppercase(),
                    download[key].as_str().unwrap_or_default(),
                )
            });
        let before = self.on_each("md5sum /usr/bin/kubelet").await?;
        show_manifest(&manifest);
        let target = self.cluster.apply_config(&manifest).await?;
        main_job::failure(&self.cluster, &target).await?;
        let status = show(&self.cluster, "refit status worker").await?;
        ensure!(
            status.contains("this build is broken"),
            "the cause is not in the status"
        );
        let versions = show(&self.cluster, "kubectl get nodes").await?;
        let is_old = before == self.on_each("md5sum /usr/bin/kubelet").await?;
        ensure!(
            is_old && !versions.contains("v1.34.99"),
            "a node has the new kubelet"
        );
        let seen = self.witness.take();
        ensure!(
            seen.cordoned.len() == 1 && seen.fewest_pods >= 2,
            "{seen:#?}"
        );
        claim("One node downloaded it, was drained, tried it, and is Ready on its old kubelet.");
        self.cluster.roll_back(&manifest).await.map(drop)
    }

    fn check_drained_in_turn(&self) -> Result<()> {
        let seen = self.witness.take();
        let in_turn = seen.cordoned.len() == NODES && seen.most_unavailable == 1;
        ensure!(in_turn && seen.fewest_pods >= 2, "{seen:#?}");
        Ok(())
    }

    async fn check_configuration(&self, original: &[String]) -> Result<()> {
        for (before, after) in original.iter().zip(self.on_each(CONFIGURATION).await?) {
            let lines = |text| str::lines(text).collect::<BTreeSet<_>>();
            let (before, after) = (lines(before), lines(&after));
            let differences: Vec<_> = before.symmetric_difference(&after).collect();
            ensure!(differences.is_empty(), "a node differs: {differences:#?}");
        }
        Ok(())
    }

    async fn wait_capacity(&self, pods: u32) -> Result<()> {
        eventually("the nodes' capacity", async || {
            let each = self.cluster.nodes.iter().map(Node::pod_capacity);
            let capacities = try_join_all(each).await?;
            ensure!(capacities == [pods; NODES], "{capacities:?}");
            Ok(())
        })
        .await
    }

    async fn on_each(&self, script: &str) -> Result<Vec<String>> {
        try_join_all(self.cluster.nodes.iter().map(|node| node.sh(script))).await
    }

    /// The IDs of the containers of `web`.
    async fn pods(&self) -> Result<String> {
        let ids = "jsonpath={.items[*].status.containerStatuses[*].containerID}";
        self.cluster
            .kubectl(&["get", "pods", "-o", ids])
            .run()
            .await
    }
}

const BOOT: &str = "cat /proc/sys/kernel/random/boot_id";
/// Changes with any restart of the node, its kubelet or its container runtime.
const SERVICES: &str = "systemctl show --property InvocationID kubelet containerd";
/// All of /etc but the guard's own unit and links, and how the kubelet is run.
const CONFIGURATION: &str = r"
    find /etc ! -name refit-guard.service ! -name emergency.target.wants -printf '%p %y %m %U:%G %l\n'
    find /etc -type f ! -name refit-guard.service -exec md5sum {} +
    ps -C kubelet -o args=";

fn heading(text: &str) {
    println!("\n{}", style(format!("== {text}")).bold());
}

fn claim(text: &str) {
    println!("{} {text}", style("✓").green());
}

fn show_manifest(manifest: &str) {
    println!("{}", style("$ kubectl apply -f -").cyan());
    print!("{}", style(manifest).dim());
}

/// Runs `kubectl` or `refit`, and prints the command and its progress and result.
async fn show(lab: &Lab, line: &str) -> Result<String> {
    println!("{}", style(format!("$ {line}")).cyan());
    let words: Vec<_> = line.split(' ').collect();
    let command = match words[0] {
        "refit" => lab.refit(&words[1..]),
        _ => lab.kubectl(&words[1..]),
    };
    let mut command = tokio::process::Command::from(command.to_std()?);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut progress = BufReader::new(child.stderr.take().context("no pipe")?).lines();
    let relay = async {
        while let Some(line) = progress.next_line().await? {
            println!("{}", style(line).dim());
        }
        Ok(())
    };
    let ((), ended) = tokio::try_join!(relay, child.wait_with_output())?;
    let output = String::from_utf8_lossy(&ended.stdout).into_owned();
    print!("{output}");
    ensure!(ended.status.success(), "`{line}` failed");
    Ok(output)
}
