//! The free space below which the node's kubelet evicts pods.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::quantity::quantity;
use serde::Deserialize;
use serde_json::Value;

use super::{Settings, View, kubelet::Launch};
use crate::{
    disk::{Floors, Threshold},
    machine::Machine,
    store::Store,
};

const NODE: &str = "nodefs.available";
const IMAGES: &str = "imagefs.available";
const KUBELET_DEFAULTS: [(&str, &str); 2] = [(NODE, "10%"), (IMAGES, "15%")];
const RANCHER_DEFAULTS: [(&str, &str); 2] = [(NODE, "5%"), (IMAGES, "5%")];

type Signals = BTreeMap<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    eviction_hard: Option<Signals>,
    eviction_soft: Option<Signals>,
    merge_default_eviction_settings: bool,
}

/// `None` for a threshold that is switched off, as 100% is.
fn parse(value: &Value) -> Option<Threshold> {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    match text.strip_suffix('%') {
        Some("100") => None,
        Some(percent) => percent.parse().ok().map(Threshold::Percent),
        None => quantity(&text).map(|bytes| Threshold::Bytes(bytes as u64)),
    }
}

/// Reads `nodefs.available<1Gi,imagefs.available<5%`.
fn parse_flag(flag: String) -> Signals {
    let pairs = flag.split(',').filter_map(|pair| pair.split_once('<'));
    pairs
        .map(|(signal, value)| (signal.trim().into(), value.trim().into()))
        .collect()
}

/// The hard and the soft thresholds, by signal. `files` are the kubelet's config and then its drop-ins.
fn thresholds(
    defaults: [(&str, &str); 2],
    files: &[String],
    flag: impl Fn(&str) -> Option<String>,
) -> Vec<(String, Threshold)> {
    let mut hard: Signals = defaults
        .map(|(signal, value)| (signal.into(), value.into()))
        .into();
    let mut soft = Signals::new();
    for (index, text) in files.iter().enumerate() {
        let config: Config = serde_saphyr::from_str(text).unwrap_or_default();
        // Only the main file's thresholds take the place of all defaults.
        if index == 0 && config.eviction_hard.is_some() && !config.merge_default_eviction_settings {
            hard.clear();
        }
        hard.extend(config.eviction_hard.unwrap_or_default());
        soft.extend(config.eviction_soft.unwrap_or_default());
    }
    let hard = flag("eviction-hard").map_or(hard, parse_flag);
    let soft = flag("eviction-soft").map_or(soft, parse_flag);
    let all = hard.into_iter().chain(soft);
    all.filter_map(|(signal, value)| Some((signal, parse(&value)?)))
        .collect()
}

/// Where the container runtime at this socket keeps its images.
fn image_directory(view: &View, launch: &Launch, socket: &str) -> Result<String> {
    let (file, keys, default): (_, &[&str], _) = if socket.contains("/crio") {
        (
            "/etc/containers/storage.conf",
            &["storage", "graphroot"],
            "/var/lib/containers/storage",
        )
    } else if socket.contains("/cri-dockerd") {
        return Ok("/var/lib/docker".into());
    } else if let Some(agent) = launch.rancher.as_ref().filter(|_| socket.contains("/k3s/")) {
        return Ok(format!("{agent}/containerd"));
    } else {
        (
            "/etc/containerd/config.toml",
            &["root"],
            "/var/lib/containerd",
        )
    };
    let config = toml::from_str::<Value>(&view.text(file)?.unwrap_or_default()).unwrap_or_default();
    let named = keys.iter().fold(&config, |table, key| &table[key]).as_str();
    Ok(named
        .filter(|path| path.starts_with('/'))
        .unwrap_or(default)
        .to_owned())
}

/// The floors of the kubelet as it is set up now. A tree that is not running has none.
pub fn floors(store: &Store, machine: Option<&impl Machine>) -> Result<Floors> {
    let Some(machine) = machine else {
        return Ok(Floors::default());
    };
    let (view, settings) = (View::live(store), Settings::load(store.tree)?.kubelet);
    let Some(launch) = Launch::find(&view, &settings, |unit| machine.kubelet_arguments(unit))?
    else {
        return Ok(Floors::default());
    };
    let kubelet = launch.describe(&view, &settings)?;
    let images = image_directory(&view, &launch, &kubelet.runtime_socket)?;
    let defaults = if launch.is_rancher() {
        RANCHER_DEFAULTS
    } else {
        KUBELET_DEFAULTS
    };
    let files = launch.config_files(&view, &settings)?;
    let mut placed = Vec::new();
    for (signal, threshold) in thresholds(defaults, &files, |name| launch.flag(name)) {
        match &*signal {
            NODE => placed.push((view.resolve(&kubelet.root_dir)?, threshold)),
            IMAGES => placed.push((view.resolve(&images)?, threshold)),
            _ => {}
        }
    }
    Floors::new(store.tree, &placed)
}

#[cfg(test)]
mod tests {
    use super::{Threshold::*, *};

    #[test]
    fn thresholds_are_those_that_the_kubelet_would_use() {
        let own = "evictionHard: {nodefs.available: 80Mi}";
        let merged = format!("{own}\nmergeDefaultEvictionSettings: true");
        let (images, node) = ((IMAGES, Percent(15.0)), (NODE, Bytes(80 << 20)));
        let off = "evictionHard: {nodefs.available: 100%}\nevictionSoft: {imagefs.available: 2.5%}";
        for (files, flag, expected) in [
            (vec![""], None, vec![images, (NODE, Percent(10.0))]),
            (vec![own], None, vec![node]),
            (vec![&merged], None, vec![images, node]),
            (vec!["", own], None, vec![images, node]),
            (vec![own, off], None, vec![(IMAGES, Percent(2.5))]),
            (
                vec![own],
                Some("imagefs.available<1G"),
                vec![(IMAGES, Bytes(1_000_000_000))],
            ),
        ] {
            let files: Vec<_> = files.into_iter().map(String::from).collect();
            let flag = |name: &str| flag.filter(|_| name == "eviction-hard").map(String::from);
            let found = thresholds(KUBELET_DEFAULTS, &files, flag);
            let found: Vec<_> = found.iter().map(|(signal, at)| (&**signal, *at)).collect();
            assert_eq!(found, expected, "{files:?}");
        }
    }
}
