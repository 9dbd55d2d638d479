//! A service with its own account, a secret and a value of its node, through the daemon's pod.

use anyhow::{Result, ensure};
use refit_proto::node::{Progress, State};
use refit_tests::{Cluster, Node, manifests, scenarios};
use serde_json::json;

use crate::{failure, mentions, plain};

/// It prints a token that it rejects, as careless programs do, and waits for the test first.
const CHECK: &str = "#!/bin/sh
grep -q good /etc/app/token && exit
until [ -e /run/go ]; do sleep 0.1; done
echo \"error: $(cat /etc/app/token) is rejected\"
exit 1
";
const UNIT: &str = "[Service]
User=app
Environment=RACK={{ node.labels.rack }}
ExecStartPre=/usr/local/bin/check-token
ExecStart=/bin/sleep infinity
[Install]
WantedBy=multi-user.target
";

fn config() -> String {
    plain(json!({
        "files": [
            {"path": "/usr/local/bin/check-token", "mode": "0755", "text": CHECK},
            {"path": "/etc/app/token", "secret": {"name": "app", "key": "token"}, "user": "app", "onChange": {"restart": ["app.service"]}},
            {"path": "/etc/hosts", "block": "own", "template": "{{ node.address }} {{ node.name }}.{{ node.arch }}"},
        ],
        "units": [{"name": "app.service", "enabled": true, "template": UNIT}],
        "config": {"passwd": {"users": [{"name": "app", "shouldExist": true, "system": true}]}},
    }))
}

async fn set_token(cluster: &Cluster, token: &str) -> Result<String> {
    cluster
        .apply_config(&manifests::secret("app", json!({"token": token})))
        .await
}

async fn set_rack(cluster: &Cluster, node: &Node, rack: &str) -> Result<()> {
    let label = [
        "label",
        "--overwrite",
        "node",
        node.name(),
        &format!("rack={rack}"),
    ];
    cluster.kubectl(&label).run().await.map(drop)
}

async fn wait_token(node: &Node, token: &str) -> Result<()> {
    node.eventually(token, async || {
        ensure!(node.read("/etc/app/token").await? == token);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_service_gets_its_secret_and_its_values() -> Result<()> {
    let cluster = &Cluster::with_image(1).await?;
    let node = &cluster.nodes[0];
    scenarios![
        all_arrive_in_one_update(cluster, node),
        a_new_label_restarts_the_service(cluster, node),
        a_replaced_value_leaves_the_node(cluster, node),
        a_bad_value_is_rolled_back_with_the_api_server_away(cluster, node),
        all_go_with_the_config(cluster, node),
    ]
    .until_failure()
    .await
}

async fn all_arrive_in_one_update(cluster: &Cluster, node: &Node) -> Result<()> {
    set_rack(cluster, node, "r1").await?;
    cluster
        .apply(&manifests::secret("app", json!({"token": "good-f1rst"})))
        .await?;
    cluster.roll_out(&config()).await?;
    assert_eq!(node.sh("stat -c '%U %a' /etc/app/token").await?, "app 600");
    assert_eq!(node.unit("app", "Environment").await?, "RACK=r1");
    mentions(
        &node.read("/etc/hosts").await?,
        &[&format!("{} {}.a", node.address(), node.name())],
    )
}

async fn a_new_label_restarts_the_service(cluster: &Cluster, node: &Node) -> Result<()> {
    set_rack(cluster, node, "r2").await?;
    cluster
        .refit(&["wait", "worker", "--timeout=120s"])
        .run()
        .await?;
    let pid = node.unit("app", "MainPID").await?;
    mentions(
        &node.read(&format!("/proc/{pid}/environ")).await?,
        &["RACK=r2"],
    )
}

async fn a_replaced_value_leaves_the_node(cluster: &Cluster, node: &Node) -> Result<()> {
    set_token(cluster, "good-sec0nd").await?;
    cluster.wait_updated("worker").await?;
    node.eventually("one copy, for root alone", async || {
        let holding = "grep -rl -e good-f1rst -e good-sec0nd /etc /run/refit /var/lib/refit | xargs stat -c '%a %U'";
        let found = node.sh(holding).await?;
        ensure!(found == "600 app\n600 root", "{found}");
        Ok(())
    })
    .await
}

async fn a_bad_value_is_rolled_back_with_the_api_server_away(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let target = set_token(cluster, "expired-th1rd").await?;
    wait_token(node, "expired-th1rd").await?;
    cluster.stop_api_server().await;
    node.write("/run/go", "").await?;
    wait_token(node, "good-sec0nd").await?;
    node.eventually("the service", async || {
        node.sh("systemctl is-active app").await
    })
    .await?;

    cluster.restart_api_server().await?;
    let (_, reason) = failure(cluster, &target, State::Degraded).await?;
    mentions(&reason, &["app.service", "error: (redacted) is rejected"])?;
    let printed = [
        cluster
            .kubectl(&["get", "-A", "-o", "yaml", "nodes,mcp,events"])
            .run()
            .await?,
        node.sh("journalctl -u refit-guard; cat /var/log/pods/*refit*/*/*.log")
            .await?,
    ];
    ensure!(!printed.concat().contains("th1rd"));
    ensure!(node.sh("grep -rl th1rd /var/lib/refit").await.is_err());
    Ok(())
}

async fn all_go_with_the_config(cluster: &Cluster, node: &Node) -> Result<()> {
    cluster.roll_back(&config()).await?;
    node.wait_view("idle", |view| view.progress() == Progress::Idle)
        .await?;
    ensure!(
        node.sh("id app || ls -d /etc/app || ls -d /home/app")
            .await
            .is_err()
    );
    Ok(())
}
