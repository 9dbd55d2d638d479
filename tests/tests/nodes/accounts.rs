//! Accounts on a running node.

use anyhow::{Result, ensure};
use refit_proto::node::State;
use refit_tests::{Cluster, Node, Witness, scenarios};
use serde_json::{Value, json};

use crate::{mentions, no_node_was_cordoned, plain, reason_against};

const TABLES: &str = "cd /etc; cat passwd shadow group gshadow subuid subgid";

fn users(users: Value) -> Value {
    json!({"config": {"passwd": {"users": users}}})
}

#[tokio::test]
async fn accounts_come_and_go() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let witness = Witness::start(cluster).await?;
    node.sh("useradd -u 1500 -G adm kim").await?;
    scenarios![
        a_key_alone_logs_in_and_a_running_process_delays_no_removal(cluster, node),
        an_undo_takes_an_account_away_and_gives_another_its_groups_back(cluster, node),
        a_uid_that_the_node_uses_is_refused_before_the_drain(cluster),
        no_node_was_cordoned(&witness),
    ]
    .sequentially()
    .await
}

async fn a_key_alone_logs_in_and_a_running_process_delays_no_removal(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let before = node.sh(TABLES).await?;
    node.sh("ssh-keygen -A; ssh-keygen -q -t ed25519 -N '' -f /run/key; systemctl start ssh")
        .await?;
    node.sh("/usr/sbin/sshd -p 2222 -o UsePAM=no -o PidFile=none")
        .await?;
    let key = node.sh("cat /run/key.pub").await?;
    let config = plain(users(
        json!([{"name": "ada", "shouldExist": true, "groups": ["adm"], "sshAuthorizedKeys": [key]}]),
    ));
    cluster.roll_out(&config).await?;
    for port in [22, 2222] {
        let login = format!(
            "ssh -q -p {port} -i /run/key -o BatchMode=yes -o StrictHostKeyChecking=no ada@127.0.0.1"
        );
        assert_eq!(
            node.sh(&format!("{login} 'id -Gn; touch notes'")).await?,
            "ada adm"
        );
    }
    // No password has this hash. The node's own tools find nothing wrong with the rows.
    mentions(&node.sh("getent shadow ada").await?, &["ada:*:"])?;
    node.sh("pwck -rq; grpck -r").await?;

    node.sh("systemd-run --uid=ada --unit=job sleep infinity")
        .await?;
    cluster.roll_back(&config).await?;
    assert_eq!(node.sh(TABLES).await?, before);
    assert_eq!(node.sh("ls /home/ada").await?, "notes");
    ensure!(!node.exists("/home/ada/.ssh").await?);

    // With its home gone too, only the process still has the uid.
    node.sh("rm -r /home/ada").await?;
    let config = plain(users(json!([{"name": "eve", "shouldExist": true}])));
    cluster.roll_out(&config).await?;
    let job = node.unit("job", "MainPID").await?;
    assert_ne!(
        node.sh("id -u eve").await?,
        node.sh(&format!("stat -c %u /proc/{job}")).await?
    );
    cluster.roll_back(&config).await?;
    node.sh("systemctl stop job").await.map(drop)
}

async fn an_undo_takes_an_account_away_and_gives_another_its_groups_back(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let before = node.sh(TABLES).await?;
    let mut spec = users(json!([
        {"name": "app", "shouldExist": true, "system": true},
        {"name": "kim", "shouldExist": true, "groups": ["app"]},
    ]));
    let text = "[Service]\nType=oneshot\nUser=app\nExecStart=sh -c 'echo error: kim is in $(id -Gn kim); exit 1'\n\
        [Install]\nWantedBy=multi-user.target\n";
    spec["units"] = json!([{"name": "app.service", "enabled": true, "text": text}]);
    mentions(
        &reason_against(cluster, &plain(spec), State::Degraded).await?,
        &["kim is in kim app"],
    )?;
    assert_eq!(node.sh(TABLES).await?, before);
    Ok(())
}

async fn a_uid_that_the_node_uses_is_refused_before_the_drain(cluster: &Cluster) -> Result<()> {
    let mut spec = users(json!([{"name": "bob", "shouldExist": true, "uid": 1500}]));
    spec["files"] = json!([{"path": "/etc/a", "text": "a", "onChange": {"drain": true}}]);
    let reason = reason_against(cluster, &plain(spec), State::Unreconcilable).await?;
    mentions(&reason, &["account bob: kim has the uid 1500"])
}
