//! Configs that would disable the guard. It survives them, or they are refused.

use anyhow::{Result, ensure};
use refit_proto::{
    api::{Condition, pool_condition},
    node::State,
};
use refit_tests::{Cluster, Scenarios, eventually, manifests};
use serde_json::json;

use crate::{failure, mentions, set_trial, unit};

const DEFAULTS: &str = "/etc/systemd/system.conf.d/a.conf";

fn file(path: &str, text: &str) -> String {
    manifests::files("50-file", &[(path, text)])
}

/// A file below `/etc/systemd`.
fn systemd(below: &str, text: &str) -> String {
    file(&format!("/etc/systemd/{below}"), text)
}

fn tmpfs(name: &str, place: &str) -> String {
    let contents = format!(
        "[Mount]\nWhat=tmpfs\nWhere={place}\nType=tmpfs\n[Install]\nWantedBy=local-fs.target\n"
    );
    unit(json!({"name": name, "enabled": true, "contents": contents}))
}

/// The node boots with these lines in `system.conf`, and goes back by itself.
async fn defaults_are_undone(lines: &str) -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    set_trial(&cluster, json!({"rebootTimeout": "30s"})).await?;
    let config = file(DEFAULTS, &format!("[Manager]\n{lines}\n"));
    let target = cluster.apply_config(&config).await?;
    let (_, reason) = failure(&cluster, &target, State::Degraded).await?;
    println!("{reason}");
    assert!(!node.exists(DEFAULTS).await?);
    node.wait_ready().await?;
    assert!(!node.is_cordoned().await?);
    cluster.roll_back(&config).await.map(drop)
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn a_tiny_default_stack_is_undone() -> Result<()> {
    defaults_are_undone("DefaultLimitSTACK=8192").await
}

/// Each of these alone stops a service that takes its defaults.
#[tokio::test]
async fn other_harmful_defaults_are_undone() -> Result<()> {
    defaults_are_undone(
        "DefaultLimitNOFILE=4\nDefaultLimitAS=1M\nDefaultLimitDATA=4096\nDefaultLimitFSIZE=1\n\
        DefaultLimitCPU=1\nDefaultLimitNPROC=1\nDefaultTasksMax=1\nDefaultTimeoutStartSec=1ms\n\
        DefaultStartLimitBurst=1\nDefaultStandardOutput=null\n\
        DefaultEnvironment=RUST_MIN_STACK=999999999999999 TOKIO_WORKER_THREADS=none",
    )
    .await
}

#[tokio::test]
async fn honest_defaults_limits_and_mounts_are_kept() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let defaults = "[Manager]\nDefaultLimitNOFILE=4000\nDefaultEnvironment=RUST_LOG=off\n";
    let files = [
        (DEFAULTS, defaults),
        ("/etc/fstab", "tmpfs /var/lib/scratch tmpfs size=1m 0 0\n"),
        (
            "/etc/systemd/system/system.slice.d/a.conf",
            "[Slice]\nTasksMax=4000\n",
        ),
        (
            "/etc/systemd/system/sysinit.target.d/a.conf",
            "[Unit]\nWants=data.mount\nAfter=data.mount\n",
        ),
    ];
    let data = tmpfs("data.mount", "/data").replace("WantedBy=local-fs", "RequiredBy=multi-user");
    let config = manifests::files("50-files", &files) + &data;
    cluster.apply_config(&config).await?;
    eventually("both mounts", async || {
        node.sh("mountpoint /data; mountpoint /var/lib/scratch")
            .await
    })
    .await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(node.unit("kubelet", "LimitNOFILE").await?, "4000");
    assert_eq!(node.unit("system.slice", "TasksMax").await?, "4000");

    // A container node enforces no limit of a slice, so this looks at where the guard is.
    let pid = node.unit("refit-guard", "MainPID").await?;
    let groups = node.read(&format!("/proc/{pid}/cgroup")).await?;
    ensure!(groups.contains("/refit-guard.service"), "{groups}");
    ensure!(!groups.contains("system.slice/refit-guard"), "{groups}");
    let environment = node.read(&format!("/proc/{pid}/environ")).await?;
    ensure!(!environment.contains("RUST_LOG"), "{environment}");
    Ok(())
}

#[tokio::test]
async fn what_the_guard_cannot_survive_is_refused() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let boot = cluster.nodes[0].boot_id().await?;
    let typo = "[Unit]\nRequires=typo.service\n";
    let required = |contents: &str| {
        let contents = format!("{contents}[Install]\nRequiredBy=multi-user.target\n");
        unit(json!({"name": "mine.service", "enabled": true, "contents": contents}))
    };
    let masked = |name: &str| unit(json!({"name": name, "mask": true}));
    let linked = json!({"config": {"storage": {
        "files": [manifests::file("/etc/limits/a.conf", "[Slice]\nTasksMax=1\n")],
        "links": [{"path": "/etc/systemd/system/-.slice.d", "target": "/etc/limits"}],
    }}});
    let mut refusals = Scenarios::default();
    for (config, cause) in [
        (tmpfs("var-lib.mount", "/var/lib"), "mount at /var/lib "),
        (
            systemd("system.attached/var.mount", "[Mount]\nWhat=tmpfs\n"),
            "mount at /var ",
        ),
        (
            file("/etc/fstab", "tmpfs /var/lib/refit/ tmpfs defaults 0 0\n"),
            "mount at /var/lib/refit ",
        ),
        (
            systemd("system/system.slice.d/a.conf", typo),
            "system.slice requires it",
        ),
        (
            required(&format!("{typo}[Service]\nExecStart=/bin/true\n")),
            "typo.service does not exist, and mine.service requires it",
        ),
        (
            required("[Service]\nExecStrat=/bin/true\n"),
            "mine.service has no ExecStart=",
        ),
        (
            required("[Srvice]\nExecStart=/bin/true\n"),
            "Unknown section 'Srvice'",
        ),
        (
            required("[Service]\nExecStart=/bin/true\nExecStart=/bin/false\n"),
            "more than one ExecStart=",
        ),
        (
            required("[Unit]\nBefore=basic.target\n[Service]\nExecStart=/bin/true\n"),
            "Transaction order is cyclic",
        ),
        (
            required("[Unit]\nBefore=local-fs.target\n[Service]\nExecStart=/bin/true\n"),
            "an ordering cycle",
        ),
        (masked("basic.target"), "basic.target is masked"),
        (masked("reboot.target"), "reboot.target is masked"),
        (manifests::machine_config("50-link", linked), "TasksMax="),
    ] {
        refusals = refusals.with(cause, the_node_refuses(cluster, config, cause));
    }
    for (config, cause) in [
        (systemd("system/sysinit.target.d/a.conf", typo), "Requires="),
        (
            systemd("system.control/service.d/a.conf", typo),
            "could stop the guard",
        ),
        (file("/etc/grub.d/40_custom", "exit 1\n"), "GRUB's menu"),
    ] {
        refusals = refusals.with(cause, the_render_refuses(cluster, config, cause));
    }
    refusals.until_failure().await?;
    assert_eq!(cluster.nodes[0].boot_id().await?, boot);
    Ok(())
}

async fn the_node_refuses(cluster: &Cluster, config: String, cause: &str) -> Result<()> {
    let target = cluster.apply_config(&config).await?;
    let (_, reason) = failure(cluster, &target, State::Unreconcilable).await?;
    mentions(&reason, &[cause])?;
    cluster.roll_back(&config).await.map(drop)
}

async fn the_render_refuses(cluster: &Cluster, config: String, cause: &str) -> Result<()> {
    cluster.apply(&config).await?;
    eventually("the render to fail", async || {
        let status = cluster.pool("worker").await?.status.unwrap_or_default();
        let failed = Condition::holding(&status.conditions, pool_condition::RENDER_DEGRADED);
        mentions(failed.map_or("", |failed| &failed.message), &[cause])
    })
    .await?;
    cluster.delete(&config).await
}
