//! k3s and RKE2, which run the kubelet and containerd inside a program of their own.

use anyhow::Result;
use serde::Deserialize;

use super::Distribution;
use crate::view::View;

pub const K3S: Distribution = Distribution {
    units: &["k3s.service", "k3s-agent.service"],
    embedded_arguments: Some(|view, command| {
        arguments(view, "/etc/rancher/k3s/config.yaml", command)
    }),
    kubeconfig: "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    config_dir: Some("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d"),
    runtime_socket: "/run/k3s/containerd/containerd.sock",
    images: Some("/var/lib/rancher/k3s/agent/containerd"),
    eviction: ["5%", "5%"],
    drop_ins_since: Some(32),
};

pub const RKE2: Distribution = Distribution {
    units: &["rke2-server.service", "rke2-agent.service"],
    embedded_arguments: Some(|view, command| {
        arguments(view, "/etc/rancher/rke2/config.yaml", command)
    }),
    kubeconfig: "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
    config_dir: Some("/var/lib/rancher/rke2/agent/etc/kubelet.conf.d"),
    images: Some("/var/lib/rancher/rke2/agent/containerd"),
    ..K3S
};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Config {
    kubelet_arg: Flags,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Flags {
    One(String),
    Several(Vec<String>),
}

/// The kubelet's flags among the words of the command, or else in the config file.
fn arguments(view: &View, config: &str, command: &[String]) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    let mut words = command.iter();
    while let Some(word) = words.find(|word| word.starts_with("--kubelet-arg")) {
        let joined = word.split_once('=').map(|(_, flag)| flag.to_owned());
        flags.extend(joined.or_else(|| words.next().cloned()));
    }
    if flags.is_empty() {
        let config = serde_saphyr::from_str::<Config>(&view.text(config)?.unwrap_or_default());
        flags = match config.map(|config| config.kubelet_arg) {
            Ok(Flags::One(flag)) => vec![flag],
            Ok(Flags::Several(flags)) => flags,
            Err(_) => Vec::new(),
        };
    }
    Ok(flags
        .iter()
        .map(|flag| format!("--{}", flag.trim_start_matches('-')))
        .collect())
}
