//! Which kubelet settings can change under running pods.
//!
//! A restarted kubelet admits its pods anew, and kills those that no longer
//! fit, past any PodDisruptionBudget. So a setting drains unless it is listed
//! here as safe.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Action, ChangeKind, Service, differences};
use crate::{config::NodeConfig, paths::KUBELET_DROP_IN};

/// The kubelet's own `maxPods`. The daemon drains after all if its node was
/// set up with more.
const DEFAULT_MAX_PODS: i64 = 110;

const SAFE: &str = "authentication authorization clusterDNS containerLogMaxFiles \
    containerLogMaxSize containerLogMaxWorkers containerLogMonitorInterval contentType \
    enableContentionProfiling enableDebugFlagsHandler enableDebuggingHandlers \
    enableProfilingHandler enableSystemLogHandler enableSystemLogQuery eventBurst eventRecordQPS \
    fileCheckFrequency httpCheckFrequency imageGCHighThresholdPercent imageGCLowThresholdPercent \
    imageMaximumGCAge imageMinimumGCAge kubeAPIBurst kubeAPIQPS logging maxParallelImagePulls \
    nodeLeaseDurationSeconds nodeStatusMaxImages nodeStatusReportFrequency \
    nodeStatusUpdateFrequency readOnlyPort registryBurst registryPullQPS rotateCertificates \
    runtimeRequestTimeout serializeImagePulls serverTLSBootstrap showHiddenMetricsForVersion \
    shutdownGracePeriod shutdownGracePeriodByPodPriority shutdownGracePeriodCriticalPods \
    streamingConnectionIdleTimeout syncFrequency tlsCipherSuites tlsMinVersion tracing \
    volumeStatsAggPeriod";

const CGROUPS: &str = "cgroupDriver cgroupRoot cgroupsPerQOS enforceNodeAllocatable \
    kubeReservedCgroup kubeletCgroups systemCgroups systemReservedCgroup";

const MANAGERS: &str = "cpuManagerPolicy cpuManagerPolicyOptions memoryManagerPolicy \
    reservedMemory reservedSystemCPUs";

/// A static manager's state records what these leave for pods.
const RESERVATIONS: &str = "evictionHard kubeReserved systemReserved";

/// The top-level settings in a config's kubelet drop-in.
pub fn kubelet_settings(config: &NodeConfig) -> BTreeMap<String, Value> {
    let file = config.file(KUBELET_DROP_IN).unwrap_or_default();
    let mut settings: BTreeMap<String, Value> = serde_json::from_slice(file).unwrap_or_default();
    settings.retain(|key, _| key != "apiVersion" && key != "kind");
    settings
}

pub(super) fn changes(
    old: &NodeConfig,
    new: &NodeConfig,
) -> Vec<(String, ChangeKind, Vec<Action>)> {
    let (old, new) = (kubelet_settings(old), kubelet_settings(new));
    let managed = [&old, &new].iter().any(|settings| {
        settings.contains_key("cpuManagerPolicy") || settings.contains_key("memoryManagerPolicy")
    });
    let max_pods = |value: Option<&Value>| {
        let set = value.and_then(Value::as_i64).filter(|pods| *pods != 0);
        set.unwrap_or(DEFAULT_MAX_PODS)
    };
    let actions = |key: &str| {
        let is = |list: &str| list.split_whitespace().any(|listed| listed == key);
        let restart = Action::Restart(Service::Kubelet);
        if is(SAFE) || key == "maxPods" && max_pods(new.get(key)) >= max_pods(old.get(key)) {
            vec![restart]
        } else if is(CGROUPS) {
            vec![Action::Reboot]
        } else if is(MANAGERS) || managed && is(RESERVATIONS) {
            vec![Action::Drain, Action::ResetKubeletState, restart]
        } else {
            vec![Action::Drain, restart]
        }
    };
    differences(&old, &new)
        .map(|(key, kind)| (key.clone(), kind, actions(key)))
        .collect()
}
