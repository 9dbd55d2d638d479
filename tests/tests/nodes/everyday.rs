//! Files that a running node takes up, and what it says about those that it cannot.

use anyhow::{Result, ensure};
use refit_proto::node::State;
use refit_tests::{Cluster, Node, Witness, manifests, scenarios};
use serde_json::json;

use crate::{mentions, no_node_was_cordoned, plain, reason_against, wait_status};

#[tokio::test]
async fn everyday_files_need_no_drain() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let witness = Witness::start(cluster).await?;
    scenarios![
        a_program_checks_its_file_before_that_is_live(cluster, node),
        an_account_from_sysusers_gets_its_key_and_its_paths(cluster, node),
        a_file_that_nothing_reads_shows_in_the_status(cluster),
        a_setting_that_is_newer_than_the_kubelet_is_refused(cluster),
        a_block_is_reported_and_put_back_when_its_file_is_rewritten(cluster, node),
        no_node_was_cordoned(&witness),
    ]
    .sequentially()
    .await
}

async fn a_program_checks_its_file_before_that_is_live(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    node.sh("ssh-keygen -A; systemctl start ssh").await?;
    for (directory, name, text, words) in [
        (
            "/etc/sudoers.d",
            "a",
            "ada ALL=(ALL ALL\n",
            ["visudo -c", "/etc/sudoers.d/a:1"],
        ),
        (
            "/etc/sudoers.d",
            "a",
            "root ALL=(ALL) RESTRT\n",
            ["visudo -c", "not defined"],
        ),
        (
            "/etc/ssh/sshd_config.d",
            "a.conf",
            "PermitRootLogn no\n",
            ["sshd -t", "a.conf: line 1"],
        ),
        (
            "/etc/ssh/sshd_config.d",
            "a.conf",
            "AuthorizedKeysCommand /bin/true\n",
            ["sshd -t", "without AuthorizedKeysCommandUser"],
        ),
        (
            "/etc/systemd/system",
            "a.service",
            "[Service]\nType=simple\n",
            ["a.service", "no ExecStart="],
        ),
    ] {
        let modified = async || node.sh(&format!("stat -c %y {directory}")).await;
        let before = modified().await?;
        let config =
            plain(json!({"files": [{"path": format!("{directory}/{name}"), "text": text}]}));
        mentions(
            &reason_against(cluster, &config, State::Unreconcilable).await?,
            &words,
        )?;
        assert_eq!(modified().await?, before);
    }
    Ok(())
}

async fn an_account_from_sysusers_gets_its_key_and_its_paths(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    node.sh("ssh-keygen -q -t ed25519 -N '' -f /run/key")
        .await?;
    let key = node.sh("cat /run/key.pub").await?;
    let config = plain(json!({
        "files": [
            {"path": "/etc/sysusers.d/ada.conf", "text": "u ada - Ada /home/ada /bin/sh\n"},
            {"path": "/etc/tmpfiles.d/ada.conf", "text": "d /run/ada 0700 ada ada\n"},
        ],
        "config": {"passwd": {"users": [{"name": "ada", "sshAuthorizedKeys": [key]}]}},
    }));
    cluster.roll_out(&config).await?;
    let login = "ssh -q -i /run/key -o StrictHostKeyChecking=no ada@127.0.0.1 stat -c %U /run/ada";
    assert_eq!(node.sh(login).await?, "ada");
    cluster.roll_back(&config).await.map(drop)
}

async fn a_file_that_nothing_reads_shows_in_the_status(cluster: &Cluster) -> Result<()> {
    let config = plain(json!({"files": [{"path": "/etc/chrony.conf", "text": "server a\n"}]}));
    cluster.roll_out(&config).await?;
    wait_status(
        cluster,
        &["nothing reads /etc/chrony.conf", "uses /etc/chrony"],
    )
    .await?;
    cluster.roll_back(&config).await?;
    cluster.nodes[0]
        .wait_view("no note", |view| view.notes.is_none())
        .await
        .map(drop)
}

async fn a_setting_that_is_newer_than_the_kubelet_is_refused(cluster: &Cluster) -> Result<()> {
    let config = manifests::kubelet_config("new", json!({"memoryReservationPolicy": "None"}));
    mentions(
        &reason_against(cluster, &config, State::Unreconcilable).await?,
        &[
            "memoryReservationPolicy would have no effect",
            "upgrade to 1.35",
        ],
    )
}

/// As cloud-init rewrites `/etc/hosts` in a boot.
async fn a_block_is_reported_and_put_back_when_its_file_is_rewritten(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let config =
        plain(json!({"files": [{"path": "/etc/hosts", "block": "a", "text": "192.0.2.10 a"}]}));
    cluster.roll_out(&config).await?;
    let unit = "[Unit]\nBefore=kubelet.service\n[Service]\nType=oneshot\n\
        ExecStart=sh -c 'echo 127.0.0.1 localhost >/etc/hosts'\n[Install]\nWantedBy=multi-user.target\n";
    node.write("/etc/systemd/system/hosts.service", unit)
        .await?;
    node.sh("systemctl enable hosts").await?;
    node.reboot().await?;
    node.wait_view("drift", |view| {
        view.drift
            .as_ref()
            .is_some_and(|drift| drift.contains("/etc/hosts"))
    })
    .await?;
    cluster
        .patch_pool("worker", json!({"drift": {"mode": "Repair"}}))
        .await?;
    node.eventually("the repair", async || {
        let hosts = node.sh("cat /etc/hosts").await?;
        ensure!(
            hosts == "127.0.0.1 localhost\n# BEGIN refit a\n192.0.2.10 a\n# END refit a",
            "{hosts}"
        );
        Ok(())
    })
    .await?;
    cluster.roll_back(&config).await?;
    assert_eq!(node.sh("cat /etc/hosts").await?, "127.0.0.1 localhost");
    Ok(())
}
