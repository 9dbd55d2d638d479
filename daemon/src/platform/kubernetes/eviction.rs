//! The free space below which the node's kubelet evicts pods.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::quantity::quantity;
use serde::Deserialize;
use serde_json::Value;

use super::Launch;
use crate::{
    disk::{Floors, Threshold},
    machine::Machine,
    platform::runtime,
    settings::Settings,
    store::Store,
    view::View,
};

const NODE: &str = "nodefs.available";
const IMAGES: &str = "imagefs.available";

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
    [node, images]: [&str; 2],
    files: &[String],
    flag: impl Fn(&str) -> Option<String>,
) -> Vec<(String, Threshold)> {
    let mut hard = Signals::from([(NODE.into(), node.into()), (IMAGES.into(), images.into())]);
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
    let distribution = launch.distribution;
    let images = match distribution.images {
        Some(images) if kubelet.runtime_socket == distribution.runtime_socket => images.to_owned(),
        _ => runtime::image_directory(&view, &kubelet.runtime_socket)?,
    };
    let files = launch.config_files(&view, &settings)?;
    let mut placed = Vec::new();
    for (signal, threshold) in thresholds(distribution.eviction, &files, |name| launch.flag(name)) {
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
            let found = thresholds(super::super::GENERIC.eviction, &files, flag);
            let found: Vec<_> = found.iter().map(|(signal, at)| (&**signal, *at)).collect();
            assert_eq!(found, expected, "{files:?}");
        }
    }
}
