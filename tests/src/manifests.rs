//! Manifests for the pool `worker`, as text. Each is one YAML document, so
//! several can be joined with `concat`.

use base64::{Engine, prelude::BASE64_STANDARD};
use refit_proto::api::names;
use serde_json::{Value, json};

use crate::lab::{PAUSE_IMAGE, checkout};

const API: &str = "machineconfiguration.openshift.io/v1";

/// A MachineConfig with this `spec`. Any `config` gets its Ignition version.
pub fn machine_config(name: &str, mut spec: Value) -> String {
    if let Some(config) = spec.get_mut("config") {
        config["ignition"] = json!({"version": "3.4.0"});
    }
    let metadata = json!({"name": name, "labels": {names::ROLE_LABEL: names::WORKER}});
    document(API, "MachineConfig", metadata, spec)
}

/// A kubelet that tells its version as the real one does, and otherwise runs a shell script.
pub fn fake_kubelet(version: &str, script: &str) -> String {
    format!("#!/bin/sh\n[ \"$1\" != --version ] || exec echo Kubernetes {version}\n{script}\n")
}

/// One of the repository's examples.
pub fn example(name: &str) -> std::io::Result<String> {
    let text = std::fs::read_to_string(checkout().join("examples").join(name))?;
    Ok(format!("---\n{text}"))
}

/// The same manifests for the pool `master`.
pub fn for_master(manifests: &str) -> String {
    let labels = [
        format!(r#""{}":"#, names::ROLE_LABEL) + "\"",
        names::POOL_LABEL_PREFIX.to_owned(),
    ];
    labels.iter().fold(manifests.to_owned(), |text, label| {
        text.replace(
            &format!("{label}{}", names::WORKER),
            &format!("{label}{}", names::MASTER),
        )
    })
}

/// A MachineConfig of files, each a path and its text.
pub fn files(name: &str, files: &[(&str, &str)]) -> String {
    let files: Vec<_> = files.iter().map(|(path, text)| file(path, text)).collect();
    machine_config(name, json!({"config": {"storage": {"files": files}}}))
}

/// An entry of Ignition's `storage.files`.
pub fn file(path: &str, text: &str) -> Value {
    let source = format!("data:;base64,{}", BASE64_STANDARD.encode(text));
    json!({"path": path, "mode": 0o644, "overwrite": true, "contents": {"source": source}})
}

/// A Secret in Refit's namespace, with these values as text.
pub fn secret(name: &str, values: Value) -> String {
    let encoded = values
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| {
            (
                key.clone(),
                BASE64_STANDARD
                    .encode(value.as_str().unwrap_or_default())
                    .into(),
            )
        });
    let metadata = json!({"name": name, "namespace": names::NAMESPACE});
    let data: serde_json::Map<_, _> = encoded.collect();
    format!(
        "---\n{}\n",
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
    )
}

/// A KubeletConfig with these settings.
pub fn kubelet_config(name: &str, settings: Value) -> String {
    let label = format!("{}{}", names::POOL_LABEL_PREFIX, names::WORKER);
    let spec = json!({
        "machineConfigPoolSelector": {"matchLabels": {label: ""}},
        "kubeletConfig": settings,
    });
    document(API, "KubeletConfig", json!({"name": name}), spec)
}

/// A Deployment of idle pods labelled `app: NAME`, spread over the nodes. `pod`
/// has further fields of their `spec`, or replaces `containers`.
pub fn deployment(name: &str, replicas: u32, pod: Value) -> String {
    let labels = json!({"app": name});
    let mut spec = json!({
        "containers": [{"name": "idle", "image": PAUSE_IMAGE}],
        "automountServiceAccountToken": false,
        "topologySpreadConstraints": [{
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": labels},
        }],
    });
    for (key, value) in pod.as_object().into_iter().flatten() {
        spec[key] = value.clone();
    }
    let spec = json!({
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": spec},
    });
    document("apps/v1", "Deployment", json!({"name": name}), spec)
}

/// A PodDisruptionBudget for the [`deployment`] of the same name.
pub fn budget(name: &str, min_available: u32) -> String {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": name}}});
    let metadata = json!({"name": name});
    document("policy/v1", "PodDisruptionBudget", metadata, spec)
}

fn document(version: &str, kind: &str, metadata: Value, spec: Value) -> String {
    let object = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec});
    format!("---\n{object}\n")
}
