//! Node objects as large as a kubelet makes them.

use jiff::Timestamp;
use refit_proto::node::{Feature, Features, keys};
use serde_json::{Value, json};

/// How a simulated node registers.
#[derive(Clone, Debug, Default)]
pub struct SimNode {
    pub name: String,
    pub labels: Vec<(String, String)>,
    /// The keys of its `NoSchedule` taints.
    pub taints: Vec<String>,
    /// How many images its status lists. A kubelet lists up to 50.
    pub images: usize,
    /// Whether no daemon runs on it.
    pub without_daemon: bool,
}

impl SimNode {
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    #[must_use]
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.push((key.to_owned(), value.to_owned()));
        self
    }

    pub(super) fn object(&self) -> Value {
        let mut labels = json!({
            "kubernetes.io/hostname": self.name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "beta.kubernetes.io/os": "linux",
            "beta.kubernetes.io/arch": "amd64",
            "node.kubernetes.io/instance-type": "general-16x64",
            "topology.kubernetes.io/region": "north",
        });
        for (key, value) in &self.labels {
            labels[key] = json!(value);
        }
        let mut annotations =
            json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
        if !self.without_daemon {
            annotations[keys::FEATURES] = Features::of(Feature::ALL).to_string().into();
        }
        let taint = |key| json!({"key": key, "effect": "NoSchedule"});
        let image = |n: usize| {
            let repository = format!("registry.example.com/platform/service-{n}");
            let names = [
                format!("{repository}@sha256:{n:064x}"),
                format!("{repository}:v1.{n}.0"),
            ];
            json!({"names": names, "sizeBytes": 100_000_000 + n})
        };
        let resources =
            json!({"cpu": "16", "memory": "64Gi", "ephemeral-storage": "200Gi", "pods": "110"});
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": self.name,
                "labels": labels,
                "annotations": annotations,
            },
            "spec": {"taints": self.taints.iter().map(taint).collect::<Vec<_>>()},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "addresses": [{"type": "Hostname", "address": self.name}],
                "conditions": conditions(true),
                "images": (0..self.images).map(image).collect::<Vec<_>>(),
                "nodeInfo": {
                    "architecture": "amd64",
                    "operatingSystem": "linux",
                    "osImage": "Debian GNU/Linux 12 (bookworm)",
                    "kernelVersion": "6.1.0-amd64",
                    "containerRuntimeVersion": "containerd://2.1.0",
                    "kubeletVersion": "v1.34.0",
                    "machineID": "0".repeat(32),
                    "systemUUID": "00000000-0000-0000-0000-000000000000",
                    "bootID": "00000000-0000-0000-0000-000000000000",
                },
            },
        })
    }
}

/// A kubelet's four conditions, as of now.
pub(super) fn conditions(ready: bool) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let condition = |(kind, holds): (&str, bool)| {
        json!({
            "type": kind,
            "status": if holds { "True" } else { "False" },
            "reason": format!("Kubelet{kind}Report"),
            "message": format!("the kubelet has looked at {kind}"),
            "lastHeartbeatTime": now,
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    };
    let all = [
        ("MemoryPressure", false),
        ("DiskPressure", false),
        ("PIDPressure", false),
        ("Ready", ready),
    ];
    all.into_iter().map(condition).collect()
}
