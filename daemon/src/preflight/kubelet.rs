//! Kubelet settings that the node's kubelet would take without a complaint, and not act on.

use anyhow::{Result, ensure};
use refit_proto::plan::kubelet_settings;

use super::Update;
use crate::{machine::Machine, sys::Version};

/// The settings that a kubelet before this minor version ignores.
#[rustfmt::skip]
const SINCE: [(u32, &str); 4] = [
    (31, "failCgroupV1"),
    (32, "crashLoopBackOff resolvConf singleProcessOOMKill"),
    (33, "imagePullCredentialsVerificationPolicy mergeDefaultEvictionSettings \
        preloadedImagesVerificationAllowlist userNamespaces"),
    (35, "memoryReservationPolicy tlsCurvePreferences"),
];

/// Refuses the settings that the update changes, where the kubelet is too old for them.
pub async fn check<M: Machine>(machine: &M, update: &Update<'_, M>) -> Result<()> {
    let Some(launch) = update.launch else {
        return Ok(());
    };
    let [old, new] = update.configs.map(kubelet_settings);
    let changed = new
        .iter()
        .filter(|(key, value)| old.get(*key) != Some(value));
    let needs = changed.filter_map(|(key, _)| {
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
