//! The files of the Helm chart, the kustomize components and Argo CD that repeat others in `deploy/`.

use std::{fmt::Write, fs};

use anyhow::Result;
use refit_proto::api::names;
use refit_tests::lab::checkout;
use serde_json::{Map, Value, json};

use super::NOTICE;

const CHECKED_KINDS: [&str; 4] = [
    "MachineConfigPool",
    "MachineConfig",
    "KubeletConfig",
    "ContainerRuntimeConfig",
];

fn read(name: &str) -> Result<String> {
    Ok(fs::read_to_string(checkout().join("deploy").join(name))?)
}

fn yaml(objects: &[Value]) -> Result<String> {
    let mut text = format!("# {NOTICE}\n");
    for object in objects {
        write!(text, "---\n{}", serde_saphyr::to_string(object)?)?;
    }
    Ok(text)
}

/// Each with its path below `deploy/`.
pub fn files() -> Result<[(&'static str, String); 4]> {
    let [mut chart, defaults] = refit::built_in_manifests()?;
    let monitor: Value = serde_saphyr::from_str(&read("monitoring/podmonitor.yaml")?)?;
    let rule = json!({
        "apiVersion": monitor["apiVersion"],
        "kind": "PrometheusRule",
        "metadata": monitor["metadata"],
        "spec": serde_saphyr::from_str::<Value>(&read("monitoring/alerts.yaml")?)?,
    });
    chart.extend([monitor, rule.clone()]);

    let lua = read("argocd/health.lua")?;
    let key = |kind| format!("resource.customizations.health.{}_{kind}", names::GROUP);
    let settings = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "argocd-cm"},
        "data": Map::from_iter(CHECKED_KINDS.map(|kind| (key(kind), json!(lua)))),
    });
    Ok([
        (
            "helm/objects.jsonl",
            chart.iter().map(|object| format!("{object}\n")).collect(),
        ),
        ("inline-defaults/defaults.yaml", yaml(&defaults)?),
        ("monitoring/prometheusrule.yaml", yaml(&[rule])?),
        ("argocd/argocd-cm.yaml", yaml(&[settings])?),
    ])
}
