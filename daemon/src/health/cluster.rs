//! The checks that ask the API server, with the kubelet's credentials.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client};
use serde::Deserialize;

use super::{Finding, Level, Log};
use crate::{machine::credentials, store::Kubelet};

pub const API_SERVER: &str = "API server";
const TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Deserialize)]
struct Manifest {
    metadata: Names,
}

#[derive(Deserialize)]
struct Names {
    name: String,
    namespace: Option<String>,
}

/// The name of the check for the manifest of this name.
pub fn static_pod_check(file: &str) -> String {
    format!("static pod {file}")
}

/// `None` for an object that is missing, or that this node may not see.
async fn get<T>(request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
    let answer = tokio::time::timeout(TIMEOUT, request).await;
    match answer.ok().context("no answer within 8 s")? {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(None),
        answer => Ok(Some(answer.map_err(credentials::redact)?)),
    }
}

/// `started` is when the kubelet did, in seconds since 1970.
pub async fn observe(kubelet: &Kubelet, name: &str, boot: &str, started: i64) -> Vec<Finding> {
    let server = Finding::good(API_SERVER);
    let client = match credentials::client(Some(Path::new(&kubelet.kubeconfig))).await {
        Ok(client) => client,
        Err(error) => return vec![server.with(Level::Failing, format!("{error:#}"))],
    };
    let node = match get(Api::<Node>::all(client.clone()).get(name)).await {
        Ok(node) => node,
        Err(error) => {
            let cause = error.root_cause();
            return vec![server.with(Level::Unreachable, format!("it is unreachable: {cause}"))];
        }
    };
    let mut findings = vec![server, readiness(node.as_ref(), boot, started)];
    for path in kubelet.static_pods.iter().flat_map(manifests) {
        findings.push(static_pod(&client, &path, name, &kubelet.unit).await);
    }
    findings
}

fn readiness(node: Option<&Node>, boot: &str, started: i64) -> Finding {
    let finding = Finding::good("Node");
    let Some(status) = node.and_then(|node| node.status.as_ref()) else {
        return finding.with(Level::Failing, "it is not registered");
    };
    let mut conditions = status.conditions.iter().flatten();
    let ready = conditions.find(|condition| condition.type_ == "Ready");
    let reported = ready.and_then(|ready| ready.last_heartbeat_time.as_ref());
    let fresh = reported.is_some_and(|time| time.0.as_second() >= started)
        && status
            .node_info
            .as_ref()
            .is_some_and(|info| info.boot_id == boot);
    match ready {
        Some(ready) if fresh && ready.status == "True" => finding,
        Some(ready) if fresh => {
            let why = ready.message.as_deref().unwrap_or("no reason given");
            finding.with(Level::Failing, format!("it is not Ready: {why}"))
        }
        _ => finding.with(
            Level::Failing,
            "the kubelet has not reported since it started",
        ),
    }
}

/// The files that the kubelet reads at its `staticPodPath`.
fn manifests(path: impl AsRef<Path>) -> Vec<std::path::PathBuf> {
    let path = path.as_ref();
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let all = visible.map(|entry| entry.path()).chain([path.to_owned()]);
    let mut files: Vec<_> = all.filter(|path| path.is_file()).collect();
    files.sort();
    files
}

async fn static_pod(client: &Client, path: &Path, node: &str, kubelet: &str) -> Finding {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let finding = Finding::good(static_pod_check(&file));
    let log = Log::Mentioning {
        unit: kubelet.to_owned(),
        word: file.into_owned(),
    };
    // The parser's message would quote the file.
    let text = fs::read_to_string(path).unwrap_or_default();
    let Ok(Manifest { metadata }) = serde_saphyr::from_str(&text) else {
        return finding
            .with_log(log)
            .with(Level::Failing, "the file is not a Pod with a name");
    };
    let namespace = metadata.namespace.as_deref().unwrap_or("default");
    let name = format!("{}-{node}", metadata.name);
    match get(Api::<Pod>::namespaced(client.clone(), namespace).get(&name)).await {
        Ok(Some(pod)) => assess_pod(finding, pod),
        Ok(None) => finding
            .with_log(log)
            .with(Level::Failing, format!("no pod {namespace}/{name} runs")),
        Err(error) => finding.with(Level::Unreachable, error.root_cause()),
    }
}

fn assess_pod(mut finding: Finding, pod: Pod) -> Finding {
    let mut annotations = pod.metadata.annotations.unwrap_or_default();
    let status = pod.status.unwrap_or_default();
    let containers = [status.init_container_statuses, status.container_statuses];
    let containers: Vec<_> = containers.into_iter().flatten().flatten().collect();
    let restarts = containers.iter().map(|c| c.restart_count.unsigned_abs());
    finding.restarts = restarts.sum();
    finding.version = Some(
        annotations
            .remove("kubernetes.io/config.hash")
            .unwrap_or_default(),
    );
    let mut conditions = status.conditions.iter().flatten();
    if conditions.any(|c| c.type_ == "Ready" && c.status == "True")
        || status.phase.as_deref() == Some("Succeeded")
    {
        return finding;
    }
    let waiting = containers.iter().find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let (reason, message) = (waiting.reason.as_ref()?, waiting.message.as_deref());
        Some(format!(
            "{}: {reason} {}",
            container.name,
            message.unwrap_or("")
        ))
    });
    let why = waiting.or(status.message).or(status.phase);
    let why = why.unwrap_or_default();
    finding.with(
        Level::Failing,
        format!("it is not ready: {}", why.trim_end()),
    )
}
