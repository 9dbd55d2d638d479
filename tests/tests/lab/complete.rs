//! Each part of the complete lab works, and can be taken away.

use anyhow::{Result, ensure};
use refit_tests::{
    Cluster, eventually,
    lab::{
        Outage,
        complete::{API_SERVER_NAME, NAMESPACE, PROXY, PULL_SECRET, REGISTRY, WEB_PORT},
    },
    scenarios,
};

#[tokio::test]
async fn nodes_depend_on_names_a_registry_and_each_other() -> Result<()> {
    let cluster = &Cluster::complete(2).await?;
    scenarios![
        pods_are_reached(cluster),
        services_work(cluster),
        kubelets_check_their_callers(cluster),
        nodes_ask_the_name_server(cluster),
        the_proxy_tunnels(cluster),
        pulls_need_the_registry_and_the_login(cluster),
        cluster_dns_can_go_away(cluster),
        dns_outlives_a_node(cluster),
    ]
    .sequentially()
    .await
}

/// Gets `/tag` from a host, in the first node's pod.
async fn fetch(cluster: &Cluster, host: &str) -> Result<()> {
    let pod = cluster.web_pod(&cluster.nodes[0]).await?;
    let url = format!("http://{host}:{WEB_PORT}/tag");
    let wget = ["timeout", "3", "/busybox", "wget", "-qO-", &url];
    let tag = cluster.exec(NAMESPACE, &pod.name, &wget).run().await?;
    ensure!(tag == "1", "{tag}");
    Ok(())
}

async fn look_up(cluster: &Cluster) -> Result<String> {
    let pod = cluster.web_pod(&cluster.nodes[0]).await?;
    cluster.look_up(&pod.name).await
}

async fn pods_are_reached(cluster: &Cluster) -> Result<()> {
    let address = cluster.web_pod(&cluster.nodes[1]).await?.address;
    fetch(cluster, &address.to_string()).await?;
    let server = format!("{address}:{WEB_PORT}");
    assert_eq!(cluster.http_get(&server, "/tag").await?, (200, "1".into()));
    Ok(())
}

async fn services_work(cluster: &Cluster) -> Result<()> {
    // The Service may lead the pod back to itself, which has to work too.
    for _ in 0..6 {
        eventually("the Service", async || fetch(cluster, "web").await).await?;
    }
    let connect = "busybox nc -w 3 198.51.100.1 443 </dev/null";
    cluster.nodes[0].sh(connect).await.map(drop)
}

async fn kubelets_check_their_callers(cluster: &Cluster) -> Result<()> {
    let node = &cluster.nodes[1];
    let pod = cluster.web_pod(node).await?.name;
    let logs = cluster.kubectl(&["logs", "-n", NAMESPACE, &pod]);
    assert_eq!(logs.run().await?, "serving\n");

    let ports = format!("18080:{WEB_PORT}");
    let forward = cluster.kubectl(&["port-forward", "-n", NAMESPACE, &pod, &ports]);
    let _forward = forward.spawn("port-forward")?;
    let get = async || cluster.http_get("127.0.0.1:18080", "/tag").await;
    assert_eq!(eventually("the forwarded port", get).await?.1, "1");

    let kubelet = format!("--server=https://{}:10250", node.address());
    let direct = cluster.kubectl(&["get", "--raw=/pods", "--insecure-skip-tls-verify", &kubelet]);
    direct.clone().run().await?;
    let stranger = cluster.user("stranger", None).await?;
    let refusal = direct.identity(&stranger).output().await?.stderr;
    assert!(refusal.contains("Forbidden"), "{refusal}");
    Ok(())
}

async fn nodes_ask_the_name_server(cluster: &Cluster) -> Result<()> {
    let node = &cluster.nodes[0];
    let kubeconfig = node.read("/etc/kubernetes/kubelet.conf").await?;
    assert!(kubeconfig.contains(API_SERVER_NAME));
    let resolve = format!("getent hosts {API_SERVER_NAME}");
    cluster.begin_outage(Outage::NameServer).await?;
    let without = node.sh(&resolve).await;
    cluster.end_outage(Outage::NameServer).await?;
    assert!(without.is_err(), "{without:?}");
    node.sh(&resolve).await.map(drop)
}

async fn the_proxy_tunnels(cluster: &Cluster) -> Result<()> {
    // The registry answers plain HTTP with a complaint.
    let requests = format!(r"CONNECT {REGISTRY} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n");
    let script = format!(
        "printf '{requests}' | busybox nc {}",
        PROXY.replace(':', " ")
    );
    let answer = cluster.nodes[0].sh(&script).await?;
    assert!(answer.contains("HTTPS server"), "{answer}");
    Ok(())
}

/// Starts a pod with a new image on the second node, and waits until its status has `expected`.
async fn pull(cluster: &Cluster, tag: &str, expected: &str) -> Result<()> {
    let image = format!("--image={}", cluster.push_image(tag)?);
    let on_node = r#"--overrides={"spec": {"nodeName": "node-2"}}"#;
    let run = cluster.kubectl(&["run", tag, &image, on_node]);
    run.run().await?;
    eventually(expected, async || {
        let get = cluster.kubectl(&["get", "pod", tag, "-o=jsonpath={.status}"]);
        let status = get.run().await?;
        ensure!(status.contains(expected), "{status}");
        Ok(())
    })
    .await
}

async fn pulls_need_the_registry_and_the_login(cluster: &Cluster) -> Result<()> {
    pull(cluster, "new", &format!("{REGISTRY}/private/web@sha256:")).await?;
    cluster.begin_outage(Outage::Registry).await?;
    pull(cluster, "in-outage", "connection refused").await?;
    cluster.end_outage(Outage::Registry).await?;
    let forget = format!("rm {PULL_SECRET}; systemctl restart kubelet");
    cluster.nodes[1].sh(&forget).await?;
    pull(cluster, "no-login", "401 Unauthorized").await
}

async fn cluster_dns_can_go_away(cluster: &Cluster) -> Result<()> {
    cluster.begin_outage(Outage::ClusterDns).await?;
    eventually("a failed lookup", async || {
        ensure!(look_up(cluster).await.is_err(), "the name is found");
        Ok(())
    })
    .await?;
    cluster.end_outage(Outage::ClusterDns).await?;
    eventually("a lookup", async || look_up(cluster).await.map(drop)).await
}

async fn dns_outlives_a_node(cluster: &Cluster) -> Result<()> {
    cluster.wait_workloads(2).await?;
    cluster.nodes[1].power_off().await?;
    eventually("a lookup", async || look_up(cluster).await.map(drop)).await
}
