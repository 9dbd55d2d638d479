//! The examples that a container node can take. `vm-tests` has the others.

use anyhow::Result;
use refit_tests::{Cluster, Witness, lab::checkout, manifests};

use crate::{mentions, no_node_was_cordoned};

/// Each with a command that succeeds only while it is in effect.
#[rustfmt::skip]
const EXAMPLES: [(&str, &str); 12] = [
    ("account.yaml", "id -Gn oncall | grep adm"),
    ("rack.yaml", "grep 'is in rack r7' /etc/motd.d/rack"),
    ("registry-credential.yaml", "grep registry.example.com /var/lib/kubelet/config.json"),
    ("service.yaml", "systemctl is-active disk-alarm"),
    ("timer.yaml", "systemctl is-active trim-journal.timer"),
    ("sudoers.yaml", "sudo -l -U ubuntu systemctl restart kubelet"),
    ("hosts.yaml", "getent hosts registry.example.com"),
    ("containerd.yaml", "ss -ltn | grep 127.0.0.1:1338"),
    ("time-servers.yaml", "grep ntp1 /etc/chrony/conf.d/50-time-servers.conf"),
    ("registry-mirror.yaml", "grep mirror /etc/containerd/certs.d/docker.io/hosts.toml"),
    ("ssh-keys.yaml", "grep admin@ /home/ubuntu/.ssh/authorized_keys"),
    ("max-pods.yaml", "grep 200 /etc/kubernetes/kubelet.conf.d/50-refit.conf"),
];
const AUTHORITY: (&str, &str) = (
    "certificate-authority.bu",
    "grep -F \"$(sed -n 2p /run/example-ca.crt)\" /etc/ssl/certs/ca-certificates.crt",
);

#[tokio::test]
async fn the_examples_come_and_go_with_no_reboot() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let (boot, witness) = (node.boot_id().await?, Witness::start(cluster).await?);
    node.sh("useradd -m -G operator ubuntu").await?;
    let examples = checkout().join("examples");
    node.write(
        "/run/example-ca.crt",
        std::fs::read(examples.join("example-ca.crt"))?,
    )
    .await?;
    let convert = cluster
        .refit(&["convert", "-f"])
        .arg(examples.join(AUTHORITY.0));
    let mut all = convert.run().await? + "\n";
    for (name, _) in EXAMPLES {
        all += &manifests::example(name)?;
    }
    let pause = async |paused| {
        cluster
            .patch_pool("worker", serde_json::json!({"paused": paused}))
            .await
    };
    let assert_in_effect = async |expected| {
        for (name, check) in EXAMPLES.into_iter().chain([AUTHORITY]) {
            let result = node.sh(check).await;
            assert_eq!(result.is_ok(), expected, "{name}: {result:?}");
        }
    };

    let empty = node.view().await?.current.unwrap_or_default();
    let wait = async || {
        cluster
            .refit(&["wait", "worker", "--timeout=180s"])
            .run()
            .await
    };
    // The whole change is one target, however far apart its objects arrive.
    let resume_at = async |sources: usize| {
        refit_tests::eventually("the target", async || {
            let target = cluster.pool("worker").await?.spec.configuration;
            anyhow::ensure!(
                target
                    .source_names()
                    .filter(|name| name.starts_with("50-") || name.contains("generated"))
                    .count()
                    == sources,
                "{target:?}"
            );
            Ok(())
        })
        .await?;
        pause(false).await?;
        wait().await
    };

    for line in [
        "-n refit-system create secret docker-registry registry --docker-server=registry.example.com \
         --docker-username=nodes --docker-password=password",
        "label nodes --all example.com/rack=r7",
    ] {
        cluster
            .kubectl(&line.split(' ').collect::<Vec<_>>())
            .run()
            .await?;
    }
    pause(true).await?;
    cluster.apply(&all).await?;
    resume_at(EXAMPLES.len() + 1).await?;
    assert_in_effect(true).await;
    assert_eq!(node.pod_capacity().await?, 200);
    assert_eq!(node.unit("trim-journal.service", "ExecMainPID").await?, "0");
    mentions(
        &node.view().await?.notes.unwrap_or_default(),
        &["this node has no chronyd"],
    )?;
    no_node_was_cordoned(&witness).await?;

    pause(true).await?;
    cluster.delete(&all).await?;
    resume_at(0).await?;
    assert_eq!(node.view().await?.current, Some(empty));
    assert_in_effect(false).await;
    assert_eq!(node.boot_id().await?, boot);
    Ok(())
}
