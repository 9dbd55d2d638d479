//! Configs that would strand a node, and do not.

use anyhow::{Result, ensure};
use refit_proto::node::State;
use refit_tests::{Cluster, Node, Witness, eventually, manifests};
use serde_json::json;

use crate::{at_boot, failure, mentions, set_trial, unit};

/// Every path under `/etc`, with its mode, owner, target and contents.
async fn etc(node: &Node) -> Result<String> {
    node.sh("find /etc -printf '%p %m %U %G %l\\n' -type f -exec cksum {} ';' | sort")
        .await
}

/// The config is tried on one node and undone. Deleting it heals the pool.
async fn is_undone(cluster: &Cluster, config: &str, cause: &[&str]) -> Result<()> {
    let old = cluster.wait_updated("worker").await?;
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
        assert_eq!(node.view().await?.current.as_ref(), Some(&old));
        assert_eq!(etc(node).await?, files);
        if index != failed {
            assert_eq!(node.view().await?.desired(), Some(&*old));
            assert_eq!(node.unit("kubelet", "InvocationID").await?, kubelet);
        }
    }
    assert_eq!(witness.take().worked.len(), 1);
    assert_eq!(cluster.roll_back(config).await?, old);
    Ok(())
}

/// With the default timeouts, which none of these waits for.
#[tokio::test]
async fn what_crashes_is_undone_at_once() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    let setting = manifests::kubelet_config(
        "bad",
        json!({"tlsCertFile": "/missing.crt", "tlsPrivateKeyFile": "/missing.key"}),
    );
    is_undone(&cluster, &setting, &["kubelet: crash loop", "/missing.crt"]).await?;

    let failing = at_boot(
        "fails.service",
        "/bin/sh -c 'echo no licence found; sleep 0.2; exit 3'",
    );
    is_undone(
        &cluster,
        &failing,
        &["unit fails.service", "no licence found"],
    )
    .await?;

    let flag = "[Service]\nEnvironment=KUBELET_KUBECONFIG_ARGS=--no-such-flag\n";
    let drop_in = unit(
        json!({"name": "kubelet.service", "dropins": [{"name": "20-bad.conf", "contents": flag}]}),
    );
    is_undone(
        &cluster,
        &drop_in,
        &["kubelet: crash loop", "--no-such-flag"],
    )
    .await
}

#[tokio::test]
async fn what_stays_unwell_is_undone_at_the_timeout() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    set_trial(&cluster, json!({"timeout": "15s", "rebootTimeout": "30s"})).await?;

    let offline = at_boot("offline.service", "/usr/bin/ip link set eth0 down");
    is_undone(&cluster, &offline, &["API server: it is unreachable"]).await?;

    let network = manifests::files("50-cni", &[("/etc/cni/net.d/10-pods.conflist", "{")]);
    is_undone(&cluster, &network, &["Node: it is not Ready", "cni plugin"]).await?;

    let masked = unit(json!({"name": "kubelet.service", "mask": true}));
    is_undone(&cluster, &masked, &["kubelet.service is inactive"]).await
}

#[tokio::test]
async fn what_a_ready_node_hides_is_undone() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    set_trial(&cluster, json!({"timeout": "15s", "rebootTimeout": "30s"})).await?;

    // The node is Ready, but no cure could ever reach it.
    let silencer = "[Unit]\nBefore=refitd.service\n[Service]\nType=oneshot\n\
        ExecStart=/bin/mount --bind /bin/false /usr/bin/refitd\n[Install]\nWantedBy=multi-user.target\n";
    let silencer = unit(json!({"name": "silencer.service", "enabled": true, "contents": silencer}));
    is_undone(
        &cluster,
        &silencer,
        &["refitd: it has not reached the cluster"],
    )
    .await?;

    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: broken}\nspec: {containers: []}\n";
    let pod = manifests::files("50-pod", &[("/etc/kubernetes/manifests/broken.yaml", pod)]);
    is_undone(
        &cluster,
        &pod,
        &["static pod broken.yaml", "spec.containers"],
    )
    .await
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
    let unjudged = [
        "check no-such-probe is unknown",
        "check always failed was failing before",
    ];
    crate::wait_event(&cluster, &unjudged).await?;
    assert_eq!(node.boot_id().await?, boot);
    Ok(())
}

#[tokio::test]
async fn what_a_node_cannot_do_is_refused_before_the_drain() -> Result<()> {
    let options = refit_tests::NodeOptions {
        kubelet_flags: vec!["--max-pods=50".into()],
        ..refit_tests::NodeOptions::with_refitd()
    };
    let cluster =
        Cluster::with_host_services(refit_tests::Lab::cluster().await?, &[options]).await?;
    let (witness, before) = (
        Witness::start(&cluster).await?,
        etc(&cluster.nodes[0]).await?,
    );
    let runtime = manifests::kubelet_config("crio", json!({"logLevel": "debug"}))
        .replace("KubeletConfig", "ContainerRuntimeConfig")
        .replace("kubeletConfig", "containerRuntimeConfig");
    let spec = |spec| manifests::machine_config("50-refused", spec);
    let stranger = json!({"name": "stranger", "sshAuthorizedKeys": ["ssh-ed25519 AAAA"]});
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
        let target = cluster.apply_config(&config).await?;
        mentions(
            &failure(&cluster, &target, State::Unreconcilable).await?.1,
            &[cause],
        )?;
        cluster.roll_back(&config).await?;
    }
    assert_eq!(etc(&cluster.nodes[0]).await?, before);
    assert!(witness.take().cordoned.is_empty());
    Ok(())
}
