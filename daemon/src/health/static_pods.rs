//! The checks of static pods. The runtime shows which manifest runs and whether
//! it crashes, even with no API server. Only readiness comes from the mirror pod.

use std::{
    fs,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt};
use refit_proto::{api::CheckId, text};
use serde::Deserialize;

use super::{Finding, Level, Log, api_server::request, cri, pod};
use crate::store::Kubelet;

#[derive(Deserialize)]
struct Manifest {
    metadata: Names,
}

#[derive(Deserialize)]
struct Names {
    name: String,
    namespace: Option<String>,
}

/// What the API server has of a static pod.
enum Mirror {
    Unreachable,
    Missing,
    Found(Box<Pod>),
}

/// The name of the check for the manifest of this name.
pub fn static_pod_check(file: &str) -> String {
    Finding::about(CheckId::StaticPods, file).check
}

/// `client` is `None` while the API server is unreachable.
pub async fn observe(kubelet: &Kubelet, node: &str, client: Option<&Client>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for path in kubelet.static_pods.iter().flat_map(manifests) {
        findings.push(static_pod(kubelet, node, client, &path).await);
    }
    findings
}

/// The files that the kubelet reads at its `staticPodPath`.
fn manifests(path: impl AsRef<Path>) -> Vec<PathBuf> {
    let path = path.as_ref();
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let all = visible.map(|entry| entry.path()).chain([path.to_owned()]);
    let mut files: Vec<_> = all.filter(|path| path.is_file()).collect();
    files.sort();
    files
}

async fn static_pod(
    kubelet: &Kubelet,
    node: &str,
    client: Option<&Client>,
    path: &Path,
) -> Finding {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let finding = Finding::about(CheckId::StaticPods, &file).with_log(Log::Mentioning {
        unit: kubelet.unit.clone(),
        word: file.into_owned(),
    });
    // The parser's message would quote the file.
    let text = fs::read_to_string(path).unwrap_or_default();
    let Ok(Manifest { metadata }) = serde_saphyr::from_str(&text) else {
        return finding.with(Level::Failing, "the file is not a Pod with a name");
    };
    let namespace = metadata.namespace.as_deref().unwrap_or("default");
    let name = format!("{}-{node}", metadata.name);
    let running = match cri::pod(&kubelet.runtime_socket, namespace, &name).await {
        Ok(running) => running,
        Err(error) => return finding.with(Level::Failing, text::quoted(&format!("{error:#}"))),
    };
    // The kubelet names a pod so where its container fails to start, and otherwise in other lines.
    let finding = match running {
        Some(_) => finding.with_log(Log::Mentioning {
            unit: kubelet.unit.clone(),
            word: format!("{name}_{namespace}("),
        }),
        None => finding,
    };
    let mirror = match client.map(|client| Api::<Pod>::namespaced(client.clone(), namespace)) {
        None => Mirror::Unreachable,
        Some(api) => match request(api.get(&name)).await {
            Ok(Some(pod)) => Mirror::Found(pod.into()),
            Ok(None) => Mirror::Missing,
            Err(error) => return finding.with(Level::Unreachable, error.root_cause()),
        },
    };
    assess(finding, &format!("{namespace}/{name}"), running, &mirror)
}

fn assess(mut finding: Finding, name: &str, running: Option<cri::Pod>, mirror: &Mirror) -> Finding {
    // Pods also crash because the API server is away, which may not be this node's fault.
    let bad = match mirror {
        Mirror::Unreachable => Level::Unreachable,
        Mirror::Missing | Mirror::Found(_) => Level::Failing,
    };
    // The mirror of an earlier manifest says nothing about this one.
    let hash = |pod: &Pod| pod.annotations().get("kubernetes.io/config.hash").cloned();
    let reported = match (mirror, &running) {
        (Mirror::Found(pod), Some(running)) if hash(pod).as_ref() == Some(&running.uid) => {
            Some(&**pod)
        }
        _ => None,
    };
    let has_finished = reported.is_some_and(|pod| pod::phase(pod) == "Succeeded");
    let Some(running) = running.filter(|running| running.is_up || has_finished) else {
        return finding.with(bad, format!("no pod {name} runs"));
    };
    if running.containers.is_empty() {
        finding.version = Some(running.uid);
        return finding.with(bad, format!("no container of {name} has started"));
    }
    let crash = |container: &cri::Container| container.exit_code.filter(|code| *code != 0);
    let containers = || running.containers.iter();
    finding.restarts = containers()
        .map(|container| container.restarts + u32::from(crash(container).is_some()))
        .sum();
    finding.version = Some(running.uid.clone());
    let suspect =
        containers().max_by_key(|container| (crash(container).is_some(), container.restarts));
    finding.log = suspect
        .and_then(|container| container.last_log.clone())
        .map(Log::Container);
    if let Some((container, code)) =
        suspect.and_then(|container| Some((&container.name, crash(container)?)))
    {
        return finding.with(
            bad,
            format!("container {container} of {name} exited with status {code}"),
        );
    }
    match (reported, mirror) {
        (_, Mirror::Unreachable) => finding,
        (None, _) => finding.with(
            bad,
            format!("{name} runs, and the kubelet has not reported it"),
        ),
        (Some(pod), _) if pod::is_ready(pod) || has_finished => finding,
        (Some(pod), _) => finding.with(bad, format!("it is not ready: {}", pod::problem(pod))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn running(restarts: u32, exit_code: Option<i32>) -> Option<cri::Pod> {
        let container = cri::Container {
            restarts,
            exit_code,
            ..Default::default()
        };
        Some(cri::Pod {
            uid: "new".into(),
            is_up: true,
            containers: vec![container],
        })
    }

    fn ready(hash: &str) -> Mirror {
        let pod = json!({
            "metadata": {"annotations": {"kubernetes.io/config.hash": hash}},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        Mirror::Found(serde_json::from_value(pod).unwrap())
    }

    #[test]
    fn the_runtime_counts_for_more_than_the_mirror() {
        let without_image = Some(cri::Pod {
            is_up: true,
            ..Default::default()
        });
        for (running, mirror, expected) in [
            (running(0, None), ready("new"), (Level::Good, 0)),
            (running(0, None), ready("old"), (Level::Failing, 0)),
            (running(1, Some(1)), ready("new"), (Level::Failing, 2)),
            (
                running(1, Some(1)),
                Mirror::Unreachable,
                (Level::Unreachable, 2),
            ),
            (None, ready("new"), (Level::Failing, 0)),
            (without_image, Mirror::Unreachable, (Level::Unreachable, 0)),
        ] {
            let finding = assess(
                Finding::good(CheckId::StaticPods),
                "a/b",
                running.clone(),
                &mirror,
            );
            assert_eq!((finding.level, finding.restarts), expected, "{running:?}");
        }
    }
}
