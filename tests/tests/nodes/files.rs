//! What configs do to a node's files, and what is left when they go.

use anyhow::{Result, ensure};
use refit_tests::{Cluster, Node, Witness, lab::PAUSE_IMAGE, manifests, scenarios};
use serde_json::json;

use crate::{no_node_was_cordoned, set_disruption_policy, unit};

#[tokio::test]
async fn a_node_gets_back_what_it_had() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let nothing = json!([{"type": "None"}]);
    let policy = json!({
        "files": [{"path": "/etc/localtime", "actions": nothing}],
        "units": [{"name": "containerd.service", "actions": [{"type": "DaemonReload"}]}],
    });
    set_disruption_policy(&cluster, policy).await?;
    let witness = Witness::start(&cluster).await?;
    scenarios![
        a_file_and_a_link_are_restored(&cluster, node),
        only_the_managed_drop_in_is_removed(&cluster, node),
        a_key_and_a_password_are_added_and_removed(&cluster, node),
        no_node_was_cordoned(&witness),
    ]
    .sequentially()
    .await
}

async fn a_file_and_a_link_are_restored(cluster: &Cluster, node: &Node) -> Result<()> {
    node.sh("echo own >/etc/issue; chown 3:4 /etc/issue; chmod 640 /etc/issue; ln -sf /own /etc/localtime").await?;
    let look = async || {
        node.sh("cat /etc/issue; stat -c '%a %u %g' /etc/issue; readlink /etc/localtime")
            .await
    };
    let storage = json!({
        "files": [manifests::file("/etc/issue", "managed\n")],
        "links": [{"path": "/etc/localtime", "target": "../usr/share/zoneinfo/Asia/Tokyo"}],
    });
    let config = manifests::machine_config("50-files", json!({"config": {"storage": storage}}));
    cluster.roll_out(&config).await?;
    assert_eq!(
        look().await?,
        "managed\n644 0 0\n../usr/share/zoneinfo/Asia/Tokyo"
    );
    cluster.roll_back(&config).await?;
    assert_eq!(look().await?, "own\n640 3 4\n/own");
    Ok(())
}

async fn only_the_managed_drop_in_is_removed(cluster: &Cluster, node: &Node) -> Result<()> {
    let drop_in =
        json!({"name": "20-managed.conf", "contents": "[Service]\nEnvironment=MANAGED=1\n"});
    let config = unit(json!({"name": "containerd.service", "dropins": [drop_in]}));
    cluster.roll_out(&config).await?;
    assert_eq!(node.unit("containerd", "Environment").await?, "MANAGED=1");
    let other = "/etc/systemd/system/containerd.service.d/10-other.conf";
    node.write(other, "[Service]\nEnvironment=OTHER=1\n")
        .await?;
    cluster.roll_back(&config).await?;
    assert_eq!(node.unit("containerd", "Environment").await?, "OTHER=1");
    assert_eq!(node.unit("containerd", "UnitFileState").await?, "enabled");
    Ok(())
}

async fn a_key_and_a_password_are_added_and_removed(cluster: &Cluster, node: &Node) -> Result<()> {
    node.sh("useradd -m -p '*' ada; ssh-keygen -A; systemctl start ssh
        for key in own managed; do ssh-keygen -q -t ed25519 -N '' -f /run/$key; done
        install -d -o ada -m 700 ~ada/.ssh; install -o ada -m 600 /run/own.pub ~ada/.ssh/authorized_keys").await?;
    let logs_in = async |key: &str| -> Result<bool> {
        let options = "-o BatchMode=yes -o StrictHostKeyChecking=no -o IdentitiesOnly=yes";
        let script =
            format!("ssh {options} -i /run/{key} ada@127.0.0.1 echo in 2>/dev/null || true");
        Ok(node.sh(&script).await? == "in")
    };
    let hash = async || node.sh("getent shadow ada | cut -d: -f2").await;
    let key = node.sh("cat /run/managed.pub").await?;
    let user = json!({"name": "ada", "sshAuthorizedKeys": [key], "passwordHash": "$6$salt$hash"});
    let config =
        manifests::machine_config("50-ada", json!({"config": {"passwd": {"users": [user]}}}));
    cluster.roll_out(&config).await?;
    assert!(logs_in("managed").await? && logs_in("own").await?);
    assert_eq!(hash().await?, "$6$salt$hash");
    cluster.roll_back(&config).await?;
    assert!(!logs_in("managed").await? && logs_in("own").await?);
    assert_eq!(hash().await?, "*");
    Ok(())
}

#[tokio::test]
async fn a_static_pod_is_replaced_and_never_doubled() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let pod = |name| {
        let spec = json!({"containers": [{"name": "idle", "image": PAUSE_IMAGE}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
            .to_string()
    };
    let pods = async |wanted: &str| {
        node.eventually("the static pods", async || {
            let found = cluster
                .kubectl(&["get", "pods", "-o", "name"])
                .run()
                .await?;
            ensure!(found.trim() == wanted, "{found}");
            Ok(())
        })
        .await
    };
    let path = "/etc/kubernetes/manifests/pod.json";
    node.write(path, pod("old")).await?;
    pods("pod/old-node-1").await?;
    // A backup of the old manifest, where the kubelet sees it, would keep the old pod.
    cluster
        .roll_out(&manifests::files("50-pod", &[(path, &pod("new"))]))
        .await?;
    pods("pod/new-node-1").await?;
    assert_eq!(
        node.sh("ls -A /etc/kubernetes/manifests").await?,
        "pod.json"
    );
    Ok(())
}
