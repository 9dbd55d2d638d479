//! Control planes that kubeadm made, on nodes that Refit manages.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use refit_tests::{
    Cluster, Lab, Node, NodeOptions, Witness, eventually,
    lab::{Kubernetes, Options},
    main_job,
    manifests::{self, for_master},
    scenarios,
};
use serde_json::{Value, json};

use crate::mentions;

const API_SERVER: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const ETCD: &str = "/etc/kubernetes/manifests/etcd.yaml";

/// With the agent and the daemons in pods.
async fn cluster(options: Options, nodes: usize) -> Result<Cluster> {
    let nodes = vec![NodeOptions::default(); nodes];
    Cluster::with_pods(Lab::start(options).await?, &nodes).await
}

/// A MachineConfig with the first node's own manifest, and one more flag in it.
async fn with_flag(cluster: &Cluster, path: &str, flag: &str) -> Result<String> {
    let mut pod: Value = serde_saphyr::from_str(&cluster.nodes[0].read(path).await?)?;
    let command = pod["spec"]["containers"][0]["command"].as_array_mut();
    command.context("it has no command")?.push(flag.into());
    Ok(for_master(&manifests::files(
        "50-flag",
        &[(path, &pod.to_string())],
    )))
}

async fn is_serving(cluster: &Cluster) -> bool {
    let ready = cluster.kubectl(&["get", "--raw=/readyz", "--request-timeout=3s"]);
    ready.run().await.is_ok()
}

#[tokio::test]
async fn one_control_plane_node() -> Result<()> {
    let cluster = &cluster(Options::kubeadm(1), 2).await?;
    scenarios![
        waiting_outlasts_a_restart_of_the_api_server(cluster),
        a_bad_flag_is_undone(cluster, API_SERVER, "unknown flag: --no-such-flag"),
    ]
    .until_failure()
    .await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn one_control_plane_node_with_a_broken_etcd_and_the_main_job() -> Result<()> {
    let cluster = &cluster(Options::kubeadm(1), 2).await?;
    // The kubelet is slow to start even a good etcd, which must not count against it.
    let good = with_flag(cluster, ETCD, "--log-level=info").await?;
    cluster.retarget("master", cluster.apply(&good)).await?;
    cluster.refit(&["wait", "master"]).run().await?;
    a_bad_flag_is_undone(cluster, ETCD, "not defined: -no-such-flag").await?;
    main_job::run(cluster, &cluster.nodes[1..]).await?;

    let manifest = cluster.nodes[0].read(API_SERVER).await?;
    let manifest = manifest.replace("/kube-apiserver:", "/kube-apiservr:");
    let typo = for_master(&manifests::files("50-flag", &[(API_SERVER, &manifest)]));
    let reason = is_undone(cluster, API_SERVER, &typo).await?;
    mentions(
        &reason,
        &[
            "no container of kube-system/kube-apiserver",
            "kube-apiservr",
        ],
    )
}

async fn waiting_outlasts_a_restart_of_the_api_server(cluster: &Cluster) -> Result<()> {
    let config = with_flag(cluster, API_SERVER, "--event-ttl=2h").await?;
    let plan = cluster
        .refit(&["plan", "-f", "-"])
        .stdin(&*config)
        .output()
        .await?;
    mentions(
        &plan.stdout,
        &["restart the static pod in kube-apiserver.yaml"],
    )?;

    let mut watch = cluster.refit(&["status", "--watch"]).spawn("status")?;
    cluster.apply(&config).await?;
    let waited = cluster.refit(&["wait", "master"]).output().await?;
    ensure!(
        waited.code == 0 && !waited.stderr.contains("no agent"),
        "{waited:#?}"
    );
    ensure!(watch.is_running(), "{}", watch.log());
    mentions(&watch.log(), &["the API server does not answer"])?;
    mentions(
        &cluster.nodes[0].sh("pgrep -a kube-apiserver").await?,
        &["--event-ttl=2h"],
    )
}

async fn a_bad_flag_is_undone(cluster: &Cluster, path: &str, complaint: &str) -> Result<()> {
    let config = with_flag(cluster, path, "--no-such-flag").await?;
    let reason = is_undone(cluster, path, &config).await?;
    let file = path.rsplit('/').next().unwrap_or_default();
    mentions(
        &reason,
        &[&format!("static pod {file}: crash loop"), complaint],
    )?;
    let logs = cluster.nodes[0]
        .sh("cat /var/log/pods/refit-system_refit-agent*/agent/*.log")
        .await?;
    mentions(&logs, &["waiting for the API server"])?;
    ensure!(
        !["refit install", "cannot watch", "cannot write to the pool"]
            .iter()
            .any(|noise| logs.contains(noise)),
        "{logs}"
    );
    Ok(())
}

/// Returns the reason. The pool is left halted on a config that the node has undone.
async fn is_undone(cluster: &Cluster, path: &str, config: &str) -> Result<String> {
    let node = &cluster.nodes[0];
    let before = node.read(path).await?;
    let target = cluster.retarget("master", cluster.apply(config)).await?;
    eventually("the bad manifest", async || {
        ensure!(node.read(path).await? != before);
        Ok(())
    })
    .await?;
    let written = Instant::now();
    eventually("the undo", async || {
        ensure!(node.read(path).await? == before);
        Ok(())
    })
    .await?;
    let undone = written.elapsed();
    eventually("the API server", async || {
        ensure!(is_serving(cluster).await);
        Ok(())
    })
    .await?;
    let outage = written.elapsed();
    println!("{path}: undone after {undone:.0?}, back after {outage:.0?}");
    // The trial's timeout is longer, so this shows that the runtime was asked.
    let limit = if path == ETCD { 180 } else { 120 };
    ensure!(outage < Duration::from_secs(limit), "{outage:?}");
    main_job::failure(cluster, &target).await
}

/// Whether the node's member of etcd can make a read that needs a quorum.
async fn has_quorum(cluster: &Cluster, node: &Node) -> Result<()> {
    let endpoint = format!("--endpoints=https://{}:2379", node.address());
    let files = [
        "--cacert=etcd-ca.crt",
        "--cert=etcd-client.crt",
        "--key=etcd-client.key",
    ];
    let get = cluster.command("etcdctl").arg(endpoint).args(files);
    get.args([
        "--dial-timeout=3s",
        "--command-timeout=10s",
        "get",
        "health",
    ])
    .run()
    .await
    .map(drop)
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn three_control_plane_nodes_reboot_and_etcd_keeps_its_quorum() -> Result<()> {
    let cluster = &cluster(Options::kubeadm(3), 3).await?;
    let mut boots = Vec::new();
    for node in &cluster.nodes {
        boots.push(node.boot_id().await?);
    }
    for (name, source) in [
        ("ca.crt", "ca.crt"),
        ("client.crt", "healthcheck-client.crt"),
        ("client.key", "healthcheck-client.key"),
    ] {
        let pem = cluster.nodes[0]
            .read(&format!("/etc/kubernetes/pki/etcd/{source}"))
            .await?;
        cluster.write(&format!("etcd-{name}"), pem)?;
    }
    // The pool asks for more at a time than etcd can spare.
    cluster
        .patch_pool("master", json!({"maxUnavailable": 3}))
        .await?;
    let witness = Witness::start(cluster).await?;
    let rollout = async {
        let config = for_master(&manifests::files("50-version", &[("/etc/version", "2")]));
        cluster.apply(&config).await?;
        cluster.refit(&["wait", "master"]).run().await
    };
    let quorum = async {
        loop {
            let members = cluster
                .nodes
                .iter()
                .map(|node| Box::pin(has_quorum(cluster, node)));
            if let Err(error) = futures::future::select_ok(members).await {
                return error;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::select! {
        ended = rollout => ended?,
        error = quorum => return Err(error.context("etcd has lost its quorum")),
    };
    assert_eq!(witness.take().most_unavailable, 1);
    for (node, boot) in cluster.nodes.iter().zip(boots) {
        assert_ne!(node.boot_id().await?, boot);
        has_quorum(cluster, node).await?;
    }

    let greedy = json!({"systemReserved": {"memory": "900Gi"}});
    let greedy = for_master(&manifests::kubelet_config("greedy", greedy));
    let reason = main_job::undone(cluster, "master", &greedy).await?;
    mentions(&reason, &["kubelet: "])
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn an_upgrade_keeps_the_kubelet_s_settings_and_is_never_taken_back() -> Result<()> {
    let options = Options {
        kubernetes: Kubernetes::V1_33,
        ..Options::kubeadm(1)
    };
    let cluster = &cluster(options, 2).await?;
    let (master, release) = (&cluster.nodes[0], Kubernetes::V1_34.release()?);
    let settings = |name| manifests::kubelet_config(name, json!({"maxPods": 150}));
    let flag = with_flag(cluster, API_SERVER, "--event-ttl=2h").await?;
    cluster
        .patch_pool("master", json!({"drift": {"mode": "Repair"}}))
        .await?;
    for config in [&flag, &for_master(&settings("masters"))] {
        cluster.retarget("master", cluster.apply(config)).await?;
    }
    cluster.wait_updated("master").await?;
    cluster.roll_out(&settings("workers")).await?;

    for node in &cluster.nodes {
        cluster.kubeadm_upgrade(node, Kubernetes::V1_34).await?;
        node.eventually("the new kubelet", async || {
            let info = node
                .object()
                .await?
                .status
                .and_then(|status| status.node_info);
            ensure!(info.is_some_and(|info| info.kubelet_version == release));
            Ok(())
        })
        .await?;
        assert_eq!(
            node.eventually("its capacity", async || node.pod_capacity().await)
                .await?,
            150
        );
    }
    let upgraded = master.read(API_SERVER).await?;
    mentions(&upgraded, &[&release])?;
    let reported = format!("{API_SERVER} (a manifest of the control plane is never repaired)");
    master
        .wait_view("the drift", |view| view.drift.as_ref() == Some(&reported))
        .await?;

    // A further change to the stale copy is refused. Deleting it leaves kubeadm's file.
    let stale = upgraded.replace(&release, &Kubernetes::V1_33.release()?);
    let stale = for_master(&manifests::files("50-flag", &[(API_SERVER, &stale)]));
    let target = cluster.retarget("master", cluster.apply(&stale)).await?;
    mentions(
        &main_job::failure(cluster, &target).await?,
        &["would take kube-apiserver back from 1.34"],
    )?;
    cluster.retarget("master", cluster.delete(&flag)).await?;
    cluster.wait_updated("master").await?;
    master
        .wait_view("no drift", |view| view.drift.is_none())
        .await?;
    assert_eq!(master.read(API_SERVER).await?, upgraded);
    Ok(())
}
