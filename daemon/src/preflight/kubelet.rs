//! Kubelet settings that the node's kubelet would take without a complaint, and not act on.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use refit_proto::{
    paths::{KUBELET_CONFIG_DIR, KUBELET_DROP_IN},
    plan::kubelet_settings,
};
use serde_json::Value;

use super::Update;
use crate::{disk::file_name, machine::Machine, platform::kubernetes::Launch, sys::Version};

/// The settings that a kubelet before this minor version ignores.
#[rustfmt::skip]
const SINCE: [(u32, &str); 4] = [
    (31, "failCgroupV1"),
    (32, "crashLoopBackOff resolvConf singleProcessOOMKill"),
    (33, "imagePullCredentialsVerificationPolicy mergeDefaultEvictionSettings \
        preloadedImagesVerificationAllowlist userNamespaces"),
    (35, "memoryReservationPolicy tlsCurvePreferences"),
];

/// Looks only at the settings that the update changes.
pub async fn check<M: Machine>(update: &Update<'_, M>) -> Result<()> {
    let [old, mut changed] = update.configs.map(kubelet_settings);
    changed.retain(|key, value| old.get(key) != Some(value));
    let Some(launch) = update.launch.filter(|_| !changed.is_empty()) else {
        return Ok(());
    };
    refuse_overridden(update, launch, &changed)?;
    match update.machine {
        Some(machine) => refuse_too_new(machine, update, launch, &changed).await,
        None => Ok(()),
    }
}

/// The kubelet merges mappings, and a later file replaces every other value.
fn overrides(later: &Value, own: &Value) -> bool {
    match (later.as_object(), own.as_object()) {
        (Some(later), Some(own)) => later
            .iter()
            .any(|(key, later)| own.get(key).is_some_and(|own| overrides(later, own))),
        _ => later != own,
    }
}

/// A drop-in of the config's own may override a setting on purpose.
fn refuse_overridden<M>(
    update: &Update<'_, M>,
    launch: &Launch,
    changed: &BTreeMap<String, Value>,
) -> Result<()> {
    let (view, given) = (update.desired, launch.flag("config-dir"));
    let directory = given.filter(|path| path.starts_with('/'));
    let directory = view.resolve(directory.as_deref().unwrap_or(KUBELET_CONFIG_DIR))?;
    for name in view.list(&directory)? {
        let path = format!("{directory}/{name}");
        let is_later = name.ends_with(".conf") && *name > *file_name(KUBELET_DROP_IN);
        if !is_later || view.wants.contains_key(&path) {
            continue;
        }
        let later: Value =
            serde_saphyr::from_str(&view.text(&path)?.unwrap_or_default()).unwrap_or_default();
        for (key, own) in changed {
            ensure!(
                later.get(key).is_none_or(|later| !overrides(later, own)),
                "the kubelet setting {key} would have no effect, because {path} sets it later; \
                 remove it from that file, or the setting from the config"
            );
        }
    }
    Ok(())
}

async fn refuse_too_new<M: Machine>(
    machine: &M,
    update: &Update<'_, M>,
    launch: &Launch,
    changed: &BTreeMap<String, Value>,
) -> Result<()> {
    let needs = changed.keys().filter_map(|key| {
        let listed = SINCE
            .iter()
            .find(|(_, keys)| keys.split_whitespace().any(|listed| listed == key));
        let since = listed.map(|(since, _)| *since).max(launch.drop_ins_since());
        Some((since?, key))
    });
    let Some(((since, key), program)) = needs.max().zip(launch.program.as_ref()) else {
        return Ok(());
    };
    let printed = machine
        .run(program, &["--version"])
        .await
        .unwrap_or_default();
    if let Some(Version { minor, .. }) = update.new_kubelet.or(Version::find(&printed)) {
        ensure!(
            minor >= since,
            "the kubelet setting {key} would have no effect, because Kubernetes 1.{minor} on this \
             node does not read it from a drop-in; upgrade to 1.{since}, or remove the setting"
        );
    }
    Ok(())
}
