//! The checks that ask the API server, with the kubelet's credentials.

use std::{fmt, fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;

use super::{Finding, Level, Log, pod};
use crate::{machine::credentials, store::Kubelet, sys::timed_out};

pub const API_SERVER: &str = "API server";
pub const NODE: &str = "Node";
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

pub(super) async fn with_timeout<T>(request: impl Future<Output = T>) -> Result<T> {
    let answer = tokio::time::timeout(TIMEOUT, request).await;
    answer.map_err(|_| timed_out("no answer within 8 s"))
}

/// `None` for an object that is missing, or that this node may not see.
pub(super) async fn request<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>> {
    match with_timeout(request).await.context(Unanswered)? {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(None),
        answer => Ok(Some(
            answer.map_err(credentials::redact).context(Unanswered)?,
        )),
    }
}

#[derive(Debug)]
struct Unanswered;

impl fmt::Display for Unanswered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the API server failed")
    }
}

/// Whether the error is that of a request which the API server did not answer.
pub fn is_unreachable(error: &anyhow::Error) -> bool {
    error.is::<Unanswered>()
}

/// `started` is when the kubelet did, in seconds since 1970.
pub async fn observe(kubelet: &Kubelet, name: &str, boot: &str, started: i64) -> Vec<Finding> {
    let server = Finding::good(API_SERVER);
    let client = match credentials::client(Some(Path::new(&kubelet.kubeconfig))).await {
        Ok(client) => client,
        Err(error) => return vec![server.with(Level::Failing, format!("{error:#}"))],
    };
    let node = match request(Api::<Node>::all(client.clone()).get(name)).await {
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
    let finding = Finding::good(NODE);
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
    match request(Api::<Pod>::namespaced(client.clone(), namespace).get(&name)).await {
        Ok(Some(pod)) => assess_pod(finding, pod),
        Ok(None) => finding
            .with_log(log)
            .with(Level::Failing, format!("no pod {namespace}/{name} runs")),
        Err(error) => finding.with(Level::Unreachable, error.root_cause()),
    }
}

fn assess_pod(mut finding: Finding, pod: Pod) -> Finding {
    let restarts = pod::containers(&pod).map(|c| c.restart_count.unsigned_abs());
    finding.restarts = restarts.sum();
    let version = pod.annotations().get("kubernetes.io/config.hash");
    finding.version = Some(version.cloned().unwrap_or_default());
    match pod::is_ready(&pod) || pod::phase(&pod) == "Succeeded" {
        true => finding,
        false => finding.with(
            Level::Failing,
            format!("it is not ready: {}", pod::problem(&pod)),
        ),
    }
}
