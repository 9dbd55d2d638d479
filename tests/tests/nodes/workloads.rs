//! A trial fails when pods no longer work, and only when the config is to blame.

use anyhow::{Result, ensure};
use refit_proto::node::Phase;
use refit_tests::{Cluster, Node, eventually, lab::PAUSE_IMAGE, manifests, scenarios};
use serde_json::{Value, json};

use crate::{at_boot, bad_configs::is_undone, mentions, set_trial, wait_event};

const CONTAINERD: &str = "/etc/containerd/config.toml";
const NO_FORWARDING: &str = "/usr/sbin/iptables -I FORWARD -j REJECT";

async fn with_short_trials(cluster: Cluster) -> Result<Cluster> {
    set_trial(&cluster, json!({"timeout": "30s", "rebootTimeout": "45s"})).await?;
    Ok(cluster)
}

fn max_pods(count: u32) -> String {
    manifests::kubelet_config("pods", json!({"maxPods": count}))
}

/// Starts a DaemonSet whose pods see the host's `/etc/app`, and waits until so many are ready.
async fn start_daemon_set(cluster: &Cluster, name: &str, probe: &str, ready: u32) -> Result<()> {
    let container = json!({
        "name": "app",
        "image": PAUSE_IMAGE,
        "readinessProbe": {"exec": {"command": ["/busybox", "sh", "-c", probe]}, "periodSeconds": 1},
        "volumeMounts": [{"name": "app", "mountPath": "/app"}],
    });
    let volume =
        json!({"name": "app", "hostPath": {"path": "/etc/app", "type": "DirectoryOrCreate"}});
    let labels = json!({"app": name});
    let pod =
        json!({"containers": [container], "volumes": [volume], "terminationGracePeriodSeconds": 1});
    let set = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"rollingUpdate": {"maxUnavailable": "100%"}},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    });
    cluster.apply(&set.to_string()).await?;
    let wait = format!("--for=jsonpath={{.status.numberReady}}={ready}");
    let set = format!("daemonset/{name}");
    cluster
        .kubectl(&["wait", &set, &wait, "--timeout=3m"])
        .run()
        .await
        .map(drop)
}

#[tokio::test]
async fn a_runtime_that_starts_no_pod_is_undone_on_the_first_node() -> Result<()> {
    let cluster = &with_short_trials(Cluster::with_image(2).await?).await?;
    scenarios![
        a_typo_in_the_cni_directory(cluster),
        a_missing_sandbox_image(cluster)
    ]
    .sequentially()
    .await
}

async fn containerd_with(cluster: &Cluster, right: &str, wrong: &str) -> Result<String> {
    let text = cluster.nodes[0].read(CONTAINERD).await?;
    ensure!(text.contains(right), "{text}");
    Ok(manifests::files(
        "50-containerd",
        &[(CONTAINERD, &text.replace(right, wrong))],
    ))
}

async fn a_typo_in_the_cni_directory(cluster: &Cluster) -> Result<()> {
    let config = containerd_with(cluster, "/usr/lib/cni", "/usr/lib/cnii").await?;
    is_undone(
        cluster,
        &config,
        &["new pod: refit-probe/probe-", "/usr/lib/cnii"],
    )
    .await
}

async fn a_missing_sandbox_image(cluster: &Cluster) -> Result<()> {
    let config = containerd_with(cluster, PAUSE_IMAGE, "localhost/pause:2").await?;
    is_undone(cluster, &config, &["new pod: ", "localhost/pause:2"]).await
}

#[tokio::test]
async fn a_threshold_that_puts_the_node_under_pressure_is_undone() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    cluster.nodes[0].keep_pause_image().await?;
    scenarios![memory_pressure(cluster), disk_pressure(cluster)]
        .sequentially()
        .await
}

async fn memory_pressure(cluster: &Cluster) -> Result<()> {
    let config =
        manifests::kubelet_config("bad", json!({"evictionHard": {"memory.available": "99%"}}));
    is_undone(
        cluster,
        &config,
        &["condition MemoryPressure: ", "insufficient memory"],
    )
    .await
}

async fn disk_pressure(cluster: &Cluster) -> Result<()> {
    let config = manifests::kubelet_config(
        "bad",
        json!({"evictionHard": {"nodefs.available": "99.9%"}}),
    );
    is_undone(cluster, &config, &["condition DiskPressure: "]).await
}

#[tokio::test]
async fn a_reservation_that_leaves_pods_no_room_is_undone() -> Result<()> {
    let cluster = &Cluster::with_image(1).await?;
    let cores = cluster.kubectl(&["get", "nodes", "-o=jsonpath={..status.capacity.cpu}"]);
    let reserved = json!({"systemReserved": {"cpu": cores.run().await?.trim()}});
    let config = manifests::kubelet_config("bad", reserved);
    is_undone(cluster, &config, &["allocatable cpu: it is 0m"]).await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn what_harms_running_pods_is_undone() -> Result<()> {
    let cluster = &with_short_trials(Cluster::start(1).await?).await?;
    scenarios![
        a_file_that_a_daemon_set_cannot_use(cluster),
        a_firewall_before_the_services(cluster),
    ]
    .sequentially()
    .await
}

async fn a_file_that_a_daemon_set_cannot_use(cluster: &Cluster) -> Result<()> {
    start_daemon_set(cluster, "app", "test ! -e /app/bad", 1).await?;
    let config = manifests::files("50-app", &[("/etc/app/bad", "")]);
    is_undone(cluster, &config, &["pod default/app-", "it is not ready"]).await
}

async fn a_firewall_before_the_services(cluster: &Cluster) -> Result<()> {
    let config = at_boot("firewall.service", NO_FORWARDING);
    is_undone(
        cluster,
        &config,
        &["Service: a new pod cannot reach default/kubernetes"],
    )
    .await
}

#[tokio::test]
async fn a_good_config_is_not_blamed() -> Result<()> {
    let cluster = &Cluster::start(2).await?;
    let rollout = json!({"waves": ["100%"], "trial": {"watch": "0s"}});
    cluster
        .patch_pool("worker", json!({"maxUnavailable": 2, "rollout": rollout}))
        .await?;
    scenarios![
        the_probe_runs_on_a_tainted_node_and_is_removed(cluster, &cluster.nodes[0]),
        a_daemon_set_that_is_unready_elsewhere_or_rolls_out(cluster),
        a_probe_that_may_not_be_created_is_reported(cluster),
    ]
    .sequentially()
    .await
}

async fn the_probe_runs_on_a_tainted_node_and_is_removed(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let taint = async |taint| {
        cluster
            .kubectl(&["taint", "node", node.name(), taint])
            .run()
            .await
    };
    taint("a=b:NoExecute").await?;
    cluster.roll_out(&max_pods(120)).await?;
    taint("a-").await?;
    // Once before the update, and once in its trial.
    assert_eq!(node.log().matches("the probe pod runs").count(), 2);
    eventually("the probes to go", async || {
        let list = cluster.kubectl(&["-n", "refit-probe", "get", "jobs,pods", "-o", "name"]);
        let left = list.run().await?;
        ensure!(left.is_empty(), "{left}");
        Ok(())
    })
    .await
}

async fn a_daemon_set_that_is_unready_elsewhere_or_rolls_out(cluster: &Cluster) -> Result<()> {
    let [first, second] = [&cluster.nodes[0], &cluster.nodes[1]];
    second.write("/etc/app/bad", "").await?;
    start_daemon_set(cluster, "partly", "test ! -e /app/bad", 1).await?;
    start_daemon_set(cluster, "rolling", "true", 2).await?;
    let held = "! grep -q 130 /etc/kubernetes/kubelet.conf.d/* || test -e /run/released";
    set_trial(
        cluster,
        json!({"checks": [{"command": ["sh", "-c", held]}]}),
    )
    .await?;
    cluster.apply_config(&max_pods(130)).await?;
    for node in [first, second] {
        node.wait_view("the trial", |view| view.phase == Some(Phase::Verifying))
            .await?;
    }
    // The new revision never becomes ready.
    start_daemon_set(cluster, "rolling", "false", 0).await?;
    for node in [first, second] {
        node.write("/run/released", "").await?;
    }
    cluster.wait_updated("worker").await?;
    wait_event(
        cluster,
        &["deleted or replaced, and did not count: default/rolling-"],
    )
    .await?;
    wait_event(
        cluster,
        &["before the update, and did not count: default/partly-"],
    )
    .await
}

async fn a_probe_that_may_not_be_created_is_reported(cluster: &Cluster) -> Result<()> {
    let delete = ["-n", "refit-probe", "delete", "rolebinding", "refit-probe"];
    cluster.kubectl(&delete).run().await?;
    cluster.roll_out(&max_pods(140)).await?;
    wait_event(
        cluster,
        &[
            "new pod did not work before the update",
            "may not be created",
        ],
    )
    .await
}

#[tokio::test]
async fn a_node_may_start_only_its_own_probe() -> Result<()> {
    let lab = refit_tests::Lab::api().await?;
    lab.install().await?;
    let create = async |change: (&str, Value)| {
        let container = json!({"name": "probe", "image": PAUSE_IMAGE, "imagePullPolicy": "Never", "command": null, "livenessProbe": null});
        let pod = json!({
            "nodeName": "a", "restartPolicy": "Never", "automountServiceAccountToken": false,
            "containers": [container], "volumes": null, "serviceAccountName": null,
        });
        let mut job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"generateName": "probe-", "namespace": "refit-probe"},
            "spec": {"backoffLimit": 0, "parallelism": null, "template": {"metadata": null, "spec": pod}},
        });
        *job.pointer_mut(change.0).unwrap() = change.1;
        let create = lab.kubectl(&[
            "--as=system:node:a",
            "--as-group=system:nodes",
            "create",
            "-f",
            "-",
        ]);
        create.stdin(job.to_string()).output().await
    };
    let elsewhere = ("/spec/template/spec/nodeName", json!("b"));
    eventually("the policy", async || {
        mentions(
            &create(elsewhere.clone()).await?.stderr,
            &["only probes that run on itself"],
        )
    })
    .await?;
    let allowed = create(("/spec/backoffLimit", json!(0))).await?;
    assert_eq!(allowed.code, 0, "{allowed:?}");
    for change in [
        ("/metadata/namespace", json!("default")),
        ("/spec/parallelism", json!(100)),
        (
            "/spec/template/metadata",
            json!({"labels": {"inject": "a"}}),
        ),
        (
            "/spec/template/spec/containers/0/livenessProbe",
            json!({"exec": {"command": ["sh"]}}),
        ),
        (
            "/spec/template/spec/automountServiceAccountToken",
            json!(true),
        ),
        ("/spec/template/spec/serviceAccountName", json!("other")),
        (
            "/spec/template/spec/volumes",
            json!([{"name": "a", "secret": {"secretName": "a"}}]),
        ),
        ("/spec/template/spec/containers/0/command", json!(["sh"])),
        (
            "/spec/template/spec/containers/0/imagePullPolicy",
            json!("Always"),
        ),
    ] {
        mentions(&create(change).await?.stderr, &["forbidden"])?;
    }
    Ok(())
}
