//! Configs that would strand a node, and do not.

use anyhow::{Result, ensure};
use refit_proto::node::State;
use refit_tests::{
    Cluster, Lab, Node, NodeOptions, Scenarios, Witness, catch_panic, eventually, manifests,
    scenarios,
};
use serde_json::json;

use crate::{at_boot, failure, mentions, set_trial, unit};

/// Every path under `/etc`, with its mode, owner, target and contents.
async fn etc(node: &Node) -> Result<String> {
    node.sh("find /etc -printf '%p %m %U %G %l\\n' -type f -exec cksum {} ';' | sort")
        .await
}

/// The config is tried on one node and undone. Deleting it makes the pool healthy.
///
/// It is deleted even after a failure, so that the next scenario can run.
pub async fn is_undone(cluster: &Cluster, config: &str, cause: &[&str]) -> Result<()> {
    let old = cluster.wait_updated("worker").await?;
    let undone = catch_panic(apply_and_see_it_undone(cluster, config, cause, &old)).await;
    let deleted = cluster.roll_back(config).await;
    undone?;
    assert_eq!(deleted?, old);
    Ok(())
}

async fn apply_and_see_it_undone(
    cluster: &Cluster,
    config: &str,
    cause: &[&str],
    old: &str,
) -> Result<()> {
    let mut before = Vec::new();
    for node in &cluster.nodes {
        before.push((
            etc(node).await?,
            node.unit("kubelet", "InvocationID").await?,
        ));
    }
    let witness = Witness::start(cluster).await?;
    let target = cluster.apply_config(config).await?;
    let (failed, reason) = failure(cluster, &target, State::Degraded).await?;
    println!("{reason}");
    mentions(&reason, cause)?;
    let waited = cluster.refit(&["wait", "worker"]).output().await?;
    assert_eq!(waited.code, 1, "{waited:?}");

    for (index, (node, (files, kubelet))) in cluster.nodes.iter().zip(before).enumerate() {
        node.wait_ready().await?;
        assert!(!node.is_cordoned().await?);
        assert_eq!(node.view().await?.current.as_deref(), Some(old));
        assert_eq!(etc(node).await?, files);
        if index != failed {
            assert_eq!(node.view().await?.desired(), Some(old));
            assert_eq!(node.unit("kubelet", "InvocationID").await?, kubelet);
        }
    }
    assert_eq!(witness.take().worked.len(), 1);
    Ok(())
}

/// With the default timeouts, which none of these waits for.
#[tokio::test]
async fn what_crashes_is_undone_at_once() -> Result<()> {
    let cluster = &Cluster::start(2).await?;
    scenarios![
        a_bad_kubelet_setting(cluster),
        a_failing_unit(cluster),
        a_bad_kubelet_flag(cluster)
    ]
    .sequentially()
    .await
}

async fn a_bad_kubelet_setting(cluster: &Cluster) -> Result<()> {
    let settings = json!({"tlsCertFile": "/missing.crt", "tlsPrivateKeyFile": "/missing.key"});
    let config = manifests::kubelet_config("bad", settings);
    is_undone(cluster, &config, &["kubelet: crash loop", "/missing.crt"]).await
}

async fn a_failing_unit(cluster: &Cluster) -> Result<()> {
    let command = "/bin/sh -c 'echo no licence found; sleep 0.2; exit 3'";
    let cause = ["unit fails.service", "no licence found"];
    is_undone(cluster, &at_boot("fails.service", command), &cause).await
}

async fn a_bad_kubelet_flag(cluster: &Cluster) -> Result<()> {
    let flag = "[Service]\nEnvironment=KUBELET_KUBECONFIG_ARGS=--no-such-flag\n";
    let drop_in = json!({"name": "20-bad.conf", "contents": flag});
    let config = unit(json!({"name": "kubelet.service", "dropins": [drop_in]}));
    is_undone(cluster, &config, &["kubelet: crash loop", "--no-such-flag"]).await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn what_stays_unhealthy_is_undone_at_the_timeout() -> Result<()> {
    let cluster = &Cluster::start(2).await?;
    set_trial(cluster, json!({"timeout": "15s", "rebootTimeout": "30s"})).await?;
    scenarios![
        no_network(cluster),
        a_bad_cni_config(cluster),
        a_masked_kubelet(cluster)
    ]
    .sequentially()
    .await
}

async fn no_network(cluster: &Cluster) -> Result<()> {
    let config = at_boot("offline.service", "/usr/bin/ip link set eth0 down");
    is_undone(cluster, &config, &["API server: it is unreachable"]).await
}

async fn a_bad_cni_config(cluster: &Cluster) -> Result<()> {
    let config = manifests::files("50-cni", &[("/etc/cni/net.d/10-pods.conflist", "{")]);
    is_undone(cluster, &config, &["Node: it is not Ready", "cni plugin"]).await
}

async fn a_masked_kubelet(cluster: &Cluster) -> Result<()> {
    let config = unit(json!({"name": "kubelet.service", "mask": true}));
    is_undone(cluster, &config, &["kubelet.service is inactive"]).await
}

#[tokio::test]
async fn what_a_ready_node_hides_is_undone() -> Result<()> {
    let cluster = &Cluster::start(2).await?;
    set_trial(cluster, json!({"timeout": "15s", "rebootTimeout": "30s"})).await?;
    scenarios![
        a_daemon_that_cannot_start(cluster),
        a_bad_static_pod(cluster)
    ]
    .sequentially()
    .await
}

/// The node is Ready, but no fix could ever reach it.
async fn a_daemon_that_cannot_start(cluster: &Cluster) -> Result<()> {
    let silencer = "[Unit]\nBefore=refitd.service\n[Service]\nType=oneshot\n\
        ExecStart=/bin/mount --bind /bin/false /usr/bin/refitd\n[Install]\nWantedBy=multi-user.target\n";
    let config = unit(json!({"name": "silencer.service", "enabled": true, "contents": silencer}));
    let cause = ["refitd: it has not reached the cluster"];
    is_undone(cluster, &config, &cause).await
}

async fn a_bad_static_pod(cluster: &Cluster) -> Result<()> {
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: broken}\nspec: {containers: []}\n";
    let config = manifests::files("50-pod", &[("/etc/kubernetes/manifests/broken.yaml", pod)]);
    let cause = ["static pod broken.yaml", "spec.containers"];
    is_undone(cluster, &config, &cause).await
}

#[tokio::test]
async fn the_pool_s_own_checks_count_and_a_retry_tries_again() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let script =
        "test ! -e /etc/motd.d/new || test -e /run/allowed || { echo not allowed; exit 1; }";
    let checks = json!([
        {"name": "allowed", "command": ["sh", "-c", script]},
        {"name": "always failed", "command": ["false"]},
        {"command": ["no-such-probe"]},
        {"unit": "containerd.service"},
        {"url": "http://localhost:10248/healthz"},
    ]);
    set_trial(&cluster, json!({"timeout": "5s", "checks": checks})).await?;
    let boot = node.boot_id().await?;
    let config = manifests::files("50-motd", &[("/etc/motd.d/new", "new")]);
    let target = cluster.apply_config(&config).await?;
    let (_, reason) = failure(&cluster, &target, State::Degraded).await?;
    mentions(&reason, &["check allowed: ", "not allowed"])?;
    assert!(!node.exists("/etc/motd.d/new").await?);

    node.write("/run/allowed", "").await?;
    cluster.refit(&["wait", "worker"]).output().await?;
    cluster.refit(&["retry", "worker"]).run().await?;
    eventually("the retry", async || {
        let view = node.view().await?;
        ensure!(view.current.as_ref() == Some(&target), "{view:#?}");
        Ok(())
    })
    .await?;
    let ignored = [
        "check no-such-probe is unknown",
        "check always failed was failing before",
    ];
    crate::wait_event(&cluster, &ignored).await?;
    assert_eq!(node.boot_id().await?, boot);
    Ok(())
}

#[tokio::test]
async fn what_a_node_cannot_do_is_refused_before_the_drain() -> Result<()> {
    let options = NodeOptions {
        kubelet_flags: vec!["--max-pods=50".into()],
        ..NodeOptions::with_refitd()
    };
    let cluster = Cluster::with_host_services(Lab::cluster().await?, &[options]).await?;
    let runtime = manifests::kubelet_config("crio", json!({"logLevel": "debug"}))
        .replace("KubeletConfig", "ContainerRuntimeConfig")
        .replace("kubeletConfig", "containerRuntimeConfig");
    let spec = |spec| manifests::machine_config("50-refused", spec);
    let stranger = json!({"name": "stranger", "sshAuthorizedKeys": ["ssh-ed25519 AAAA"]});
    let mut refusals = Scenarios::default();
    for (config, cause) in [
        (runtime, "this node runs containerd"),
        (
            spec(json!({"kernelArguments": ["quiet"]})),
            "this node is a container",
        ),
        (
            manifests::kubelet_config("pods", json!({"maxPods": 200})),
            "--max-pods",
        ),
        (
            spec(json!({"config": {"passwd": {"users": [stranger]}}})),
            "no such account",
        ),
        (
            unit(json!({"name": "absent.service", "enabled": true})),
            "no such unit",
        ),
    ] {
        refusals = refusals.with(cause, is_refused(&cluster, config, cause));
    }
    refusals.sequentially().await
}

async fn is_refused(cluster: &Cluster, config: String, cause: &str) -> Result<()> {
    let witness = Witness::start(cluster).await?;
    let before = etc(&cluster.nodes[0]).await?;
    let target = cluster.apply_config(&config).await?;
    let refusal = failure(cluster, &target, State::Unreconcilable).await;
    cluster.roll_back(&config).await?;
    mentions(&refusal?.1, &[cause])?;
    assert_eq!(etc(&cluster.nodes[0]).await?, before);
    assert!(witness.take().cordoned.is_empty());
    Ok(())
}
