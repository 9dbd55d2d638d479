//! A kubeadm cluster's workers, from one minor version to the next.

use std::fs;

use anyhow::Result;
use refit_proto::node::Phase;
use refit_tests::{
    Cluster, Lab, Node, NodeOptions, Witness,
    lab::{Kubernetes, Options, System, system_root},
    main_job,
    manifests::{self, fake_kubelet},
    scenarios,
};
use serde_json::{Value, json};

use crate::mentions;

const KUBELET: &str = "/usr/bin/kubelet";
const CONTAINERD: &str = "/usr/bin/containerd";
const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
/// All that an upgrade replaces, but for the instance config.
const FILES: &str = "cd /var/lib/kubelet; md5sum config.yaml kubeadm-flags.env /usr/bin/kubelet /usr/bin/containerd /etc/containerd/config.toml";

fn config(files: Value) -> String {
    manifests::machine_config("50-software", json!({"files": files}))
}

fn program(version: Kubernetes, name: &str) -> Result<Vec<u8>> {
    Ok(fs::read(version.programs()?.join(name))?)
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn workers_are_upgraded_on_trial() -> Result<()> {
    let options = Options {
        kubernetes: Kubernetes::V1_33,
        ..Options::kubeadm(1)
    };
    let cluster =
        &Cluster::with_pods(Lab::start(options).await?, &vec![NodeOptions::default(); 3]).await?;
    let workers = &cluster.nodes[1..];
    for node in workers {
        node.import_kube_proxy(Kubernetes::V1_34).await?;
    }
    cluster
        .kubeadm_upgrade(&cluster.nodes[0], Kubernetes::V1_34)
        .await?;
    cluster.nodes[0]
        .eventually("the control plane's kubelet", async || {
            mentions(&cluster.nodes[0].kubelet_version().await?, &["v1.34"])
        })
        .await?;
    let rollout = json!({"orderBy": "kubernetes.io/hostname", "trial": {"timeout": "60s"}});
    cluster
        .patch_pool("worker", json!({"rollout": rollout}))
        .await?;
    cluster
        .apply(&(manifests::deployment("web", 2, json!({})) + &manifests::budget("web", 1)))
        .await?;
    cluster.wait_available("web").await?;
    scenarios![
        a_kubelet_that_converts_its_checkpoints_and_crashes_is_undone(cluster, &workers[0]),
        a_kubelet_that_has_dropped_a_flag_is_undone(cluster, &workers[0]),
        a_kubelet_that_reports_the_old_version_is_undone(cluster, &workers[0]),
        one_manifest_upgrades_the_workers(cluster, workers),
        a_containerd_that_starts_no_pod_is_undone(cluster, workers),
        a_containerd_without_its_cri_plugin_goes_back_with_its_config(cluster, workers),
        containerd_goes_to_the_next_minor_version_and_back(cluster, workers),
        an_undo_downgrades_with_a_reboot_and_a_drop_does_not(cluster, &workers[0]),
    ]
    .until_failure()
    .await
}

/// The server is stopped once the node asks for its drain. Returns the reason.
async fn is_undone(
    cluster: &Cluster,
    node: &Node,
    programs: &[(&str, &[u8])],
    others: &[Value],
) -> Result<String> {
    let (server, before, version) = (
        cluster.web_server().await?,
        node.sh(FILES).await?,
        node.kubelet_version().await?,
    );
    let mut files = others.to_vec();
    for (path, contents) in programs {
        files.push(server.program(path, contents)?);
    }
    let (config, boot) = (
        manifests::machine_config("60-bad", json!({"files": files})),
        node.boot_id().await?,
    );
    let target = cluster.apply_config(&config).await?;
    node.wait_view("its drain", |view| {
        view.desired() == Some(&target)
            && view.phase.is_some_and(|phase| phase != Phase::Downloading)
    })
    .await?;
    drop(server);
    let reason = main_job::failure(cluster, &target).await?;
    assert_eq!(
        (
            node.sh(FILES).await?,
            node.kubelet_version().await?,
            node.boot_id().await?
        ),
        (before, version, boot)
    );
    cluster.roll_back(&config).await?;
    cluster.wait_available("web").await?;
    Ok(reason)
}

async fn a_kubelet_that_converts_its_checkpoints_and_crashes_is_undone(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let script = "for it in allocated_pods actuated_pods cpu_manager; do echo v2 >/var/lib/kubelet/${it}_state; done; echo panic: broken build; exit 2";
    let kubelet = fake_kubelet("v1.34.0", script);
    let reason = is_undone(cluster, node, &[(KUBELET, kubelet.as_bytes())], &[]).await?;
    mentions(&reason, &["kubelet: ", "broken build"])?;
    node.sh("test -e /var/lib/kubelet/instance-config.yaml")
        .await
        .map(drop)
}

async fn a_kubelet_that_has_dropped_a_flag_is_undone(cluster: &Cluster, node: &Node) -> Result<()> {
    node.sh(&format!(
        "sed -i.old 's/=\"/&--register-schedulable=true /' {FLAGS}"
    ))
    .await?;
    let reason = is_undone(
        cluster,
        node,
        &[(KUBELET, &program(Kubernetes::V1_34, "kubelet")?)],
        &[],
    )
    .await?;
    node.sh(&format!("mv {FLAGS}.old {FLAGS}")).await?;
    mentions(&reason, &["unknown flag: --register-schedulable"])
}

async fn a_kubelet_that_reports_the_old_version_is_undone(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    node.sh("mkdir /opt/old; cp /usr/bin/kubelet /opt/old")
        .await?;
    let kubelet = fake_kubelet("v1.33.99", r#"exec /opt/old/kubelet "$@""#);
    let reason = is_undone(cluster, node, &[(KUBELET, kubelet.as_bytes())], &[]).await?;
    mentions(&reason, &["the Node reports v1.33.", "not v1.33.99"])
}

async fn one_manifest_upgrades_the_workers(cluster: &Cluster, workers: &[Node]) -> Result<()> {
    let (server, witness) = (cluster.web_server().await?, Witness::start(cluster).await?);
    let file = |name| {
        server.program(
            &format!("/usr/bin/{name}"),
            program(Kubernetes::V1_34, name)?,
        )
    };
    let boot = workers[1].boot_id().await?;
    workers[1]
        .sh("echo 'maxPods: 77' >>/var/lib/kubelet/config.yaml")
        .await?;
    cluster
        .roll_out(&config(json!([file("kubelet")?, file("kubeadm")?])))
        .await?;
    let seen = witness.take();
    assert!(
        seen.cordoned.len() == 2 && seen.most_unavailable == 1,
        "{seen:#?}"
    );
    assert_eq!(workers[1].boot_id().await?, boot);
    cluster.wait_available("web").await?;

    assert_eq!(workers[1].pod_capacity().await?, 77);
    workers[1]
        .sh("sed -i /^maxPods/d /var/lib/kubelet/config.yaml")
        .await?;

    // kubeadm's own upgrade finds nothing else to change.
    for node in workers {
        assert_eq!(node.kubelet_version().await?, Kubernetes::V1_34.release()?);
        let files = async || {
            let config: Value =
                serde_saphyr::from_str(&node.read("/var/lib/kubelet/config.yaml").await?)?;
            anyhow::Ok((config, node.read(FLAGS).await?))
        };
        let of_refit = files().await?;
        node.sh("kubeadm upgrade node --ignore-preflight-errors=all")
            .await?;
        assert_eq!(of_refit, files().await?);
    }
    Ok(())
}

/// The real containerd, with a change to the config that it is given.
async fn containerd_with(nodes: &[Node], change: &str) -> Result<String> {
    for node in nodes {
        node.sh("cp /usr/bin/containerd /opt/real-containerd")
            .await?;
    }
    Ok(format!(
        "#!/bin/sh\nsed '{change}' /etc/containerd/config.toml >/run/changed.toml\nexec /opt/real-containerd --config /run/changed.toml \"$@\"\n"
    ))
}

async fn a_containerd_that_starts_no_pod_is_undone(
    cluster: &Cluster,
    workers: &[Node],
) -> Result<()> {
    let containerd = containerd_with(workers, "s,localhost/pause:1,localhost/none:1,").await?;
    let reason = is_undone(
        cluster,
        &workers[0],
        &[(CONTAINERD, containerd.as_bytes())],
        &[],
    )
    .await?;
    mentions(&reason, &["pod"])
}

async fn a_containerd_without_its_cri_plugin_goes_back_with_its_config(
    cluster: &Cluster,
    workers: &[Node],
) -> Result<()> {
    let containerd = containerd_with(workers, "s,snapshotter.v1.aufs,grpc.v1.cri,").await?;
    let settings = json!({"path": "/etc/containerd/config.toml", "block": "new", "text": "[debug]\nlevel = \"info\"\n"});
    is_undone(
        cluster,
        &workers[0],
        &[(CONTAINERD, containerd.as_bytes())],
        &[settings],
    )
    .await
    .map(drop)
}

async fn containerd_goes_to_the_next_minor_version_and_back(
    cluster: &Cluster,
    workers: &[Node],
) -> Result<()> {
    let (server, root) = (cluster.web_server().await?, system_root(System::Debian13)?);
    let mut files = Vec::new();
    for path in [CONTAINERD, "/usr/bin/containerd-shim-runc-v2"] {
        files.push(server.program(path, fs::read(root.join(&path[1..]))?)?);
    }
    let config = manifests::machine_config("60-containerd", json!({"files": files}));
    cluster.roll_out(&config).await?;
    mentions(&workers[0].sh("ctr version | tail -4").await?, &["1.7."])?;
    mentions(
        &workers[0].view().await?.notes.unwrap_or_default(),
        &["containerd 1.7.", "takes a reboot"],
    )?;
    undo(cluster, "60-containerd").await?;
    mentions(&workers[0].sh("ctr version | tail -4").await?, &["1.6."])?;
    cluster.wait_available("web").await
}

async fn undo(cluster: &Cluster, source: &str) -> Result<()> {
    let source = format!("--source=MachineConfig/{source}");
    cluster.undo(&[&source]).await
}

async fn an_undo_downgrades_with_a_reboot_and_a_drop_does_not(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let boot = node.boot_id().await?;
    undo(cluster, "50-software").await?;
    assert_eq!(node.kubelet_version().await?, Kubernetes::V1_33.release()?);
    assert_ne!(node.boot_id().await?, boot);

    let server = cluster.web_server().await?;
    let kubelet = server.program(KUBELET, program(Kubernetes::V1_34, "kubelet")?)?;
    let upgrade = manifests::machine_config("70-kubelet", json!({"files": [kubelet]}));
    cluster.roll_out(&upgrade).await?;
    let started = node.unit("kubelet", "InvocationID").await?;
    cluster.roll_back(&upgrade).await?;
    assert_eq!(node.kubelet_version().await?, Kubernetes::V1_34.release()?);
    assert_eq!(node.unit("kubelet", "InvocationID").await?, started);
    cluster.wait_available("web").await
}
