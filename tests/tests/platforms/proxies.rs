//! An API server that can be reached only through a proxy.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::{Result, ensure};
use refit_tests::{
    Cluster, Lab, NodeOptions,
    lab::{API_SERVER, Command},
    main_job, manifests,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::mentions;

const PROXY: &str = "192.0.2.1:3128";
/// Only the proxy knows this address of the API server. Its certificate has the real one.
const HIDDEN: &str = "192.0.2.99:443";

/// Starts a proxy that takes every CONNECT to the API server, and counts them.
async fn proxy(lab: &Lab) -> Result<Arc<AtomicUsize>> {
    async fn tunnel(caller: TcpStream, count: Arc<AtomicUsize>) -> Result<()> {
        let (mut caller, mut head) = (BufReader::new(caller), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(caller.read_line(&mut head).await? > 0);
        }
        ensure!(head.starts_with("CONNECT "));
        // It needs no credentials, and of any that are given takes only me:p@ss.
        if head.contains("Basic ") && !head.contains("Basic bWU6cEBzcw==") {
            return Ok(caller.write_all(b"HTTP/1.1 407 No\r\n\r\n").await?);
        }
        count.fetch_add(1, Ordering::SeqCst);
        let mut server = TcpStream::connect(API_SERVER).await?;
        caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        copy_bidirectional(&mut caller, &mut server).await?;
        Ok(())
    }
    let listener = lab.spawn_inside(TcpListener::bind(PROXY)).await??;
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    lab.spawn_inside(async move {
        while let Ok((caller, _)) = listener.accept().await {
            tokio::spawn(tunnel(caller, counted.clone()));
        }
    });
    Ok(count)
}

/// A kubeconfig with further fields of its cluster.
fn with_cluster(kubeconfig: &str, fields: &[(&str, &str)]) -> Result<String> {
    let mut kubeconfig: Value = serde_saphyr::from_str(kubeconfig)?;
    for (key, value) in fields {
        kubeconfig["clusters"][0]["cluster"][key] = json!(value);
    }
    Ok(kubeconfig.to_string())
}

fn hidden(kubeconfig: &str) -> Result<String> {
    let server = format!("https://{HIDDEN}");
    with_cluster(
        kubeconfig,
        &[("server", &server), ("tls-server-name", "localhost")],
    )
}

#[tokio::test]
async fn the_cli_takes_the_way_that_kubectl_takes() -> Result<()> {
    let lab = Lab::api().await?;
    lab.install().await?;
    let (count, url) = (proxy(&lab).await?, format!("http://{PROXY}"));
    let admin = std::fs::read_to_string(lab.admin().kubeconfig())?;
    let own = lab.write("own.conf", with_cluster(&admin, &[("proxy-url", &url)])?)?;
    let own = own.to_string_lossy();
    let is_proxied = async |command: Command, variables: &[(&str, &str)]| -> Result<bool> {
        let before = count.load(Ordering::SeqCst);
        let command = variables
            .iter()
            .fold(command, |command, (name, value)| command.env(name, value));
        command.run().await?;
        Ok(count.load(Ordering::SeqCst) > before)
    };
    for (variables, expected) in [
        (&[("HTTPS_PROXY", &*url)][..], true),
        (
            &[("https_proxy", PROXY), ("NO_PROXY", ",localhost, .svc,")],
            true,
        ),
        (
            &[
                ("HTTPS_PROXY", &url),
                ("no_proxy", "10.0.0.0/8,192.0.2.0/24"),
            ],
            false,
        ),
        (
            &[("HTTPS_PROXY", &url), ("NO_PROXY", "192.0.2.1:6443")],
            true,
        ),
        (&[("HTTPS_PROXY", &format!("http://me:p@ss@{PROXY}"))], true),
        (&[("HTTP_PROXY", &url)], false),
        (&[("KUBECONFIG", &own), ("NO_PROXY", "*")], true),
    ] {
        for command in [lab.kubectl(&["get", "mcp"]), lab.refit(&["status"])] {
            let found = is_proxied(command.clone(), variables).await?;
            assert_eq!(found, expected, "{variables:?} {command:?}");
        }
    }
    let wait = lab.refit(&["wait", "worker"]);
    let wait = wait.env("HTTPS_PROXY", format!("me:wrong@{PROXY}"));
    mentions(&wait.output().await?.stderr, &["the proxy of", "407"])?;
    let bad = lab.refit(&["status"]).env("HTTPS_PROXY", "ftp://proxy");
    mentions(
        &bad.output().await?.stderr,
        &["HTTPS_PROXY is not a proxy's URL"],
    )
}

/// The daemon and the guard have no proxy of their own, and take the kubelet's.
#[tokio::test]
async fn the_agent_and_the_daemon_work_through_a_proxy() -> Result<()> {
    let lab = Lab::cluster().await?;
    lab.install().await?;
    proxy(&lab).await?;
    let identity = lab.service_account("refit-system", "refit-agent").await?;
    let kubeconfig = hidden(&std::fs::read_to_string(identity.kubeconfig())?)?;
    let agent = lab
        .agent(&[])
        .env("KUBECONFIG", lab.write("agent.conf", kubeconfig)?);
    let agent = Some(agent.env("HTTPS_PROXY", PROXY).spawn("refit-agent")?);

    let certificate = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    let mut kubeconfig: Value =
        serde_json::from_str(&hidden(&lab.admin().kubeconfig_via(API_SERVER))?)?;
    kubeconfig["users"][0]["user"] =
        json!({"client-certificate": certificate, "client-key": certificate});
    let drop_in = format!("[Service]\nEnvironment=HTTPS_PROXY={PROXY} NO_PROXY=203.0.113.0/24\n");
    let files = vec![
        (
            "/etc/kubernetes/kubelet.conf".into(),
            kubeconfig.to_string().into(),
        ),
        (
            "/etc/systemd/system/kubelet.service.d/proxy.conf".into(),
            drop_in.into(),
        ),
    ];
    let nodes = vec![
        lab.node(&NodeOptions {
            files,
            ..NodeOptions::with_refitd()
        })
        .await?,
    ];
    let cluster = Cluster { nodes, agent, lab };
    cluster.wait_updated("worker").await?;
    cluster
        .roll_out(&manifests::kubelet_config("pods", json!({"maxPods": 150})))
        .await?;
    assert_eq!(cluster.nodes[0].pod_capacity().await?, 150);
    main_job::roll_back(&cluster).await
}
