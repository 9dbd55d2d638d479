//! Files from a web server and from a registry.

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use refit_packaging::Tree;
use refit_proto::node::{Phase, State};
use refit_tests::{Cluster, Node, Witness, lab::sha256, manifests, scenarios};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};

use crate::{mentions, no_node_was_cordoned, plain, reason_against, wait_status};

const PATH: &str = "/usr/local/bin/tool";
const HALF: usize = 3 << 20;

fn tool(download: Value) -> String {
    plain(json!({"files": [{"path": PATH, "mode": "0755", "download": [download]}]}))
}

async fn large_objects(node: &Node) -> Result<String> {
    node.sh("find /var/lib/refit/objects -size +1M").await
}

#[tokio::test]
async fn files_are_fetched_before_the_node_is_touched() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let (node, witness) = (&cluster.nodes[0], &Witness::start(cluster).await?);
    scenarios![
        the_pool_waits_for_a_server_that_is_down(cluster, node),
        a_cut_download_leaves_nothing_and_a_slow_one_completes(cluster, node),
        a_stalled_download_gives_way_to_the_next_config(cluster, node),
        an_image_gives_its_topmost_file_for_this_processor(cluster, node),
        a_full_disk_is_refused(cluster, node),
        programs_that_may_not_or_cannot_run_here_are_refused(cluster),
        the_proxy_of_the_same_config_is_used(cluster, node),
        no_node_was_cordoned(witness),
    ]
    .until_failure()
    .await
}

async fn the_pool_waits_for_a_server_that_is_down(cluster: &Cluster, node: &Node) -> Result<()> {
    let config = tool(cluster.web_server().await?.publish("tool", "1")?);
    cluster.apply_config(&config).await?;
    wait_status(
        cluster,
        &[
            "Downloading",
            "8080/tool",
            "Connection refused",
            "trying again",
        ],
    )
    .await?;
    let status = cluster.pool("worker").await?.status.unwrap_or_default();
    assert_eq!(
        (status.failed_target, status.degraded_machine_count),
        (None, 0)
    );
    assert_eq!(status.rollout.active_nodes[0].awaited_since, None);

    let _server = cluster.web_server().await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(
        (node.read(PATH).await?, node.view().await?.phase_detail),
        ("1".into(), None)
    );
    cluster.roll_back(&config).await.map(drop)
}

/// Sends half of a file, and the rest only for a permit. It cuts the first connection there.
struct Faulty {
    permits: Semaphore,
    requests: Mutex<Vec<String>>,
}

impl Faulty {
    async fn start(cluster: &Cluster, address: &'static str, cuts: bool) -> Result<Arc<Self>> {
        let server = Arc::new(Self {
            permits: Semaphore::new(0),
            requests: Mutex::default(),
        });
        let (listener, shared) = (
            cluster.spawn_inside(TcpListener::bind(address)).await??,
            server.clone(),
        );
        cluster.spawn_inside(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(shared.clone().answer(caller, cuts));
            }
        });
        Ok(server)
    }

    async fn answer(self: Arc<Self>, caller: TcpStream, cuts: bool) -> Result<()> {
        let (mut caller, mut head) = (BufReader::new(caller), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(caller.read_line(&mut head).await? > 0);
        }
        self.requests.lock().unwrap().push(head);
        caller
            .write_all(
                format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", 2 * HALF).as_bytes(),
            )
            .await?;
        caller.write_all(&vec![b'a'; HALF]).await?;
        self.permits.acquire().await?.forget();
        if !cuts || self.requests.lock().unwrap().len() > 1 {
            caller.write_all(&vec![b'a'; HALF]).await?;
        }
        Ok(())
    }

    fn config(host: &str) -> String {
        tool(
            json!({"url": format!("http://{host}/large?token=hunter2"), "sha256": sha256(vec![b'a'; 2 * HALF])}),
        )
    }
}

async fn a_cut_download_leaves_nothing_and_a_slow_one_completes(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let (server, config) = (
        Faulty::start(cluster, "192.0.2.1:8081", true).await?,
        Faulty::config("192.0.2.1:8081"),
    );
    cluster.apply_config(&config).await?;
    wait_status(cluster, &["8081/large: 3 of 6 MiB"]).await?;
    server.permits.add_permits(1);
    node.eventually("the second attempt", async || {
        ensure!(server.requests.lock().unwrap().len() == 2);
        Ok(())
    })
    .await?;
    mentions(&node.log(), &["the transfer broke off"])?;
    assert!(!node.exists(PATH).await? && !node.log().contains("hunter2"));
    server.permits.add_permits(1);
    cluster.wait_updated("worker").await?;
    assert_eq!(node.read(PATH).await?.len(), 2 * HALF);
    assert_eq!(large_objects(node).await?.lines().count(), 1);

    // The same file from another server changes nothing, and is not fetched.
    cluster.roll_out(&Faulty::config("192.0.2.1:1")).await?;
    cluster.roll_back(&config).await?;
    assert_eq!(large_objects(node).await?, "");
    Ok(())
}

async fn a_stalled_download_gives_way_to_the_next_config(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let (server, config) = (
        Faulty::start(cluster, "192.0.2.1:8082", false).await?,
        Faulty::config("192.0.2.1:8082"),
    );
    cluster.apply_config(&config).await?;
    node.wait_view("the download", |view| {
        view.phase == Some(Phase::Downloading)
    })
    .await?;
    let back = cluster.delete_config(&config).await?;
    node.wait_view("the next config", |view| view.desired() == Some(&back))
        .await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(server.requests.lock().unwrap().len(), 1);
    assert_eq!(
        (node.exists(PATH).await?, large_objects(node).await?),
        (false, String::new())
    );
    Ok(())
}

async fn an_image_gives_its_topmost_file_for_this_processor(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let layer = |files: &[(&str, &str)]| {
        let mut tree = Tree::new();
        files
            .iter()
            .for_each(|(path, text)| tree.file(path, 0o755, text).unwrap());
        tree.tar_gz().unwrap()
    };
    let own = vec![
        layer(&[
            ("bin/tool", "old"),
            ("bin/gone", "old"),
            ("bin/base", "base"),
        ]),
        layer(&[("bin/tool", "new"), ("bin/.wh.gone", "")]),
    ];
    let (registry, arch) = (
        cluster.registry().await?,
        node.sh("dpkg --print-architecture").await?,
    );
    let image = registry.add(
        "a/tool",
        &[
            ("s390x", vec![layer(&[("bin/tool", "other")])]),
            (&arch, own),
        ],
    )?;
    cluster
        .apply(&manifests::secret(
            "login",
            json!({"config": registry.docker_config()}),
        ))
        .await?;
    let config = |members: &[&str], has_ca: bool, has_login: bool| {
        let secret = has_login.then(|| json!({"name": "login", "key": "config"}));
        let file = |name: &&str| json!({"path": format!("/usr/local/bin/{name}"), "mode": "0755", "download": [{"image": image, "member": format!("/bin/{name}"), "secret": secret}]});
        let ca =
            json!({"path": "/usr/local/share/ca-certificates/lab.crt", "text": cluster.ca_pem()});
        plain(
            json!({"files": members.iter().map(file).chain(has_ca.then_some(ca)).collect::<Vec<_>>()}),
        )
    };
    for (config, words) in [
        (config(&["tool"], false, true), "certificate is not trusted"),
        (config(&["tool"], true, false), "401 Unauthorized"),
        (config(&["gone"], true, true), "a later layer deletes it"),
    ] {
        mentions(
            &reason_against(cluster, &config, State::Unreconcilable).await?,
            &[words],
        )?;
    }
    let config = config(&["tool", "base"], true, true);
    cluster.roll_out(&config).await?;
    assert_eq!(
        node.sh("cat /usr/local/bin/tool /usr/local/bin/base")
            .await?,
        "newbase"
    );
    node.sh("! grep -rq lab-password /var/lib/refit").await?;
    cluster.roll_back(&config).await.map(drop)
}

async fn a_full_disk_is_refused(cluster: &Cluster, node: &Node) -> Result<()> {
    let server = cluster.web_server().await?;
    let config = tool(server.publish("large", vec![0; 8 << 20])?);
    let store = "/var/lib/refit";
    node.sh(&format!("systemctl stop refit-guard; cp -a {store} /run/store; mount -t tmpfs -o size={}k,mode=700 small {store}; cp -a /run/store/. {store}; systemctl start refit-guard", node.sh(&format!("echo $(($(du -sk {store} | cut -f1) + 4096))")).await?)).await?;
    let reason = reason_against(cluster, &config, State::Unreconcilable).await?;
    node.sh(&format!("mount -o remount,size=2g {store}"))
        .await?;
    assert_eq!(
        (node.exists(PATH).await?, large_objects(node).await?),
        (false, String::new())
    );
    mentions(&reason, &["MiB free", "make room"])
}

async fn programs_that_may_not_or_cannot_run_here_are_refused(cluster: &Cluster) -> Result<()> {
    let server = cluster.web_server().await?;
    let mut foreign = std::fs::read("/bin/true")?;
    // The ELF header's processor: s390x.
    foreign[18] = 22;
    let later = manifests::fake_kubelet("v1.35.0", "exit 1").into_bytes();
    for (path, contents, words) in [
        (
            "/usr/bin/kubelet",
            &later,
            &["1.35.0", "newer than the API server's 1.34."][..],
        ),
        (
            "/usr/bin/kubelet",
            &foreign,
            &["/usr/bin/kubelet does not run on this node"],
        ),
        (
            "/usr/sbin/runc",
            &b"<html>".to_vec(),
            &["/usr/sbin/runc does not run on this node"],
        ),
        (
            "/usr/lib/cni/bridge",
            &foreign,
            &["/usr/lib/cni/bridge does not run on this node"],
        ),
    ] {
        let config = plain(json!({"files": [server.program(path, contents)?]}));
        mentions(
            &reason_against(cluster, &config, State::Unreconcilable).await?,
            words,
        )?;
    }
    Ok(())
}

async fn the_proxy_of_the_same_config_is_used(cluster: &Cluster, node: &Node) -> Result<()> {
    let proxy = Faulty::start(cluster, "192.0.2.1:3128", false).await?;
    proxy.permits.add_permits(1);
    cluster
        .patch_pool("worker", json!({"paused": true}))
        .await?;
    let settings = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "ControllerConfig",
        "metadata": {"name": "machine-config-controller"},
        "spec": {"proxy": {"httpProxy": "http://192.0.2.1:3128"}},
    });
    cluster.apply_config(&settings.to_string()).await?;
    cluster.apply_config(&Faulty::config("192.0.2.99")).await?;
    cluster
        .patch_pool("worker", json!({"paused": false}))
        .await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(node.read(PATH).await?.len(), 2 * HALF);
    mentions(
        &proxy.requests.lock().unwrap()[0],
        &["GET http://192.0.2.99/large"],
    )
}
