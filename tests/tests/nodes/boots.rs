//! A change that needed no action is on trial again at the next boot.

use anyhow::Result;
use refit_proto::node::{NodeView, State};
use refit_tests::{Cluster, Node, lab::Deb, manifests, scenarios};
use serde_json::json;

use crate::{mentions, packages::Setting, plain, wait_status};

/// The kubelet does not start while this exists.
const HARMFUL: &str = "/etc/harmful";

/// The kubelet does not start in the one boot that finds this.
const SLOW_ONCE: &str = "/etc/slow-once";
const ACCESS: &str = "grep -ho 'key-[0-9]' /root/.ssh/authorized_keys; cat /etc/token; \
    grep -o '^admin[0-9]' /etc/passwd; ls /etc/sudoers.d | grep admin";
const VERSIONS: &str = "dpkg-query -W -f '${Version} ' needed ours theirs";
const LARGE_MIB: u64 = 32;

/// The keys, the sudo user, the token and the packages of one generation.
async fn roll_out_generation(setting: &Setting<'_>, generation: u32) -> Result<String> {
    let (version, admin) = (generation.to_string(), format!("admin{generation}"));
    let (mut files, names) = (setting.repository.files(), ["needed", "ours", "theirs"]);
    files.push(json!({"path": format!("/etc/sudoers.d/{admin}"), "mode": "0440", "text": format!("{admin} ALL=(ALL) ALL\n")}));
    files.push(json!({"path": "/etc/token", "secret": {"name": format!("token{generation}"), "key": "token"}, "onChange": {}}));
    let users = json!([
        {"name": "root", "sshAuthorizedKeys": [format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA key-{generation}")]},
        {"name": admin, "shouldExist": true},
    ]);
    let packages = names.map(|name| json!({"name": name, "version": version}));
    setting
        .repository
        .add(&names.map(|name| Deb::new(name, &version)))
        .await?;
    setting
        .cluster
        .apply(&manifests::secret(
            &format!("token{generation}"),
            json!({"token": format!("value-{generation}\n")}),
        ))
        .await?;
    let _server = setting.cluster.web_server().await?;
    setting
        .cluster
        .roll_out(&plain(
            json!({"files": files, "packages": packages, "config": {"passwd": {"users": users}}}),
        ))
        .await
}

fn access_of(generation: u32) -> String {
    format!("key-{generation}\nvalue-{generation}\nadmin{generation}\nadmin{generation}")
}

async fn wait_note(node: &Node, words: &str) -> Result<NodeView> {
    node.wait_view("its note", |view| {
        view.notes
            .as_ref()
            .is_some_and(|notes| notes.contains(words))
    })
    .await
}

fn with_no_action(name: &str, path: &str) -> String {
    manifests::machine_config(
        name,
        json!({"files": [{"path": path, "text": "a", "onChange": {}}]}),
    )
}

#[tokio::test]
async fn a_node_keeps_the_last_config_that_booted() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let setting = &Setting::new(cluster).await?;
    let drop_in = format!(
        "[Service]\nRestartSec=1\nExecStartPre=-mv {SLOW_ONCE} /run/slow\nExecStartPre=test ! -e {HARMFUL} -a ! -e /run/slow\n"
    );
    node.write("/etc/systemd/system/kubelet.service.d/own.conf", drop_in)
        .await?;
    scenarios![
        one_slow_boot_takes_nothing_back(setting),
        a_config_that_breaks_the_boot_goes_back_but_for_access_and_what_others_need(setting),
        a_boot_that_fails_for_another_cause_leaves_the_config(cluster, node),
    ]
    .until_failure()
    .await
}

async fn one_slow_boot_takes_nothing_back(setting: &Setting<'_>) -> Result<()> {
    let node = setting.node;
    roll_out_generation(setting, 1).await?;
    let large = json!({"files": [{"path": "/etc/large", "text": "small", "onChange": {}}]});
    let target = setting
        .cluster
        .roll_out(&manifests::machine_config("50-large", large))
        .await?;
    node.sh(&format!(
        "head -c {LARGE_MIB}M /dev/zero >/etc/large; touch {SLOW_ONCE}; systemctl reboot"
    ))
    .await?;
    let view = wait_note(node, "the config stays").await?;
    assert_eq!(
        (view.current, view.state),
        (Some(target), Some(State::Done))
    );
    assert_eq!(
        (node.sh(ACCESS).await?, node.sh(VERSIONS).await?),
        (access_of(1), "1 1 1".into())
    );

    // The check of a boot lasts ten seconds or more, and the guard looks for drift at each of its steps.
    let read = node
        .sh("sed -n 's/^rchar: //p' /proc/$(systemctl show -P MainPID refit-guard)/io")
        .await?;
    assert!(
        read.parse::<u64>()? >> 20 < 3 * LARGE_MIB,
        "the guard has read {read} bytes"
    );
    node.sh("printf small >/etc/large").await.map(drop)
}

async fn a_config_that_breaks_the_boot_goes_back_but_for_access_and_what_others_need(
    setting: &Setting<'_>,
) -> Result<()> {
    let (cluster, node) = (setting.cluster, setting.node);
    let (before, config) = (
        node.view().await?.current,
        with_no_action("50-harmful", HARMFUL),
    );
    roll_out_generation(setting, 2).await?;
    setting
        .install_by_hand(&[
            Deb::new("theirs", "3"),
            Deb::new("tool", "1").field("Depends: needed (>= 2)"),
        ])
        .await?;
    cluster.roll_out(&config).await?;
    cluster.refit(&["pause", "worker"]).run().await?;
    node.sh("systemctl reboot").await?;
    let is_held = |view: &NodeView| {
        view.phase_detail
            .as_ref()
            .is_some_and(|detail| detail.contains("resumed"))
    };
    node.wait_view("the pause", is_held).await?;
    cluster.refit(&["resume", "worker"]).run().await?;

    let view = node
        .wait_view("the return", |view| view.state == Some(State::Degraded))
        .await?;
    assert_eq!(view.current, before);
    mentions(
        &view.reason.unwrap_or_default(),
        &["the last config that booted", "kubelet"],
    )?;
    assert!(!node.exists(HARMFUL).await?);
    assert_eq!(
        (node.sh(ACCESS).await?, node.sh(VERSIONS).await?),
        (access_of(2), "2 1 3".into())
    );
    node.sh("apt-get check").await?;
    node.wait_ready().await?;
    wait_status(cluster, &["halted"]).await?;

    let _server = cluster.web_server().await?;
    cluster.roll_back(&config).await?;
    assert_eq!(node.sh(VERSIONS).await?, "2 2 3");
    Ok(())
}

async fn a_boot_that_fails_for_another_cause_leaves_the_config(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let target = cluster
        .roll_out(&with_no_action("50-innocent", "/etc/innocent"))
        .await?;
    node.write(HARMFUL, "").await?;
    node.sh("systemctl reboot").await?;
    let view = wait_note(node, "did not help").await?;
    assert_eq!(
        (view.current, view.state),
        (Some(target), Some(State::Done))
    );
    assert!(node.exists("/etc/innocent").await?);
    let boot = node.boot_id().await?;
    node.sh(&format!("rm {HARMFUL}")).await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(node.boot_id().await?, boot);
    Ok(())
}
