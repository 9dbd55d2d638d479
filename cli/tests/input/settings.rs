//! What KubeletConfigs and ContainerRuntimeConfigs render to.

use refit_proto::{
    paths::{AUTO_SIZING, CRIO_DROP_IN_PREFIX},
    plan::kubelet_settings,
};
use serde_json::json;

use super::*;

fn settings(manifests: &str, pool: &str) -> Value {
    let (_, config) = Repository::with(manifests).render(&format!("-f . --pool {pool}"));
    json!(kubelet_settings(&config))
}

#[test]
fn kubelet_configs_merge_by_key() {
    let manifests = [
        kubelet(
            "a",
            "maxPods: 150, systemReserved: {cpu: 1, memory: 1Gi}, enableDebuggingHandlers: true",
        ),
        kubelet(
            "b",
            "systemReserved: {memory: 2Gi}, enableDebuggingHandlers: false, readOnlyPort: 0, resolvConf: ''",
        ),
        kubelet("0-own", "maxPods: 30").replace("worker", "gpu"),
    ];
    let mut expected = json!({
        "maxPods": 150,
        "systemReserved": {"cpu": "1", "memory": "2Gi"},
        "enableDebuggingHandlers": false,
        "readOnlyPort": 0,
        "resolvConf": "",
    });
    assert_eq!(settings(&manifests.concat(), "worker"), expected);
    expected["maxPods"] = json!(30);
    assert_eq!(settings(&manifests.concat(), "gpu"), expected);
    assert_eq!(settings(&manifests.concat(), "master"), json!({}));
    let warnings = Repository::with(manifests.concat())
        .refit("validate -f .")
        .stderr;
    assert_says(
        &warnings,
        &["systemReserved.memory is overridden by KubeletConfig/b"],
    );
}

#[test]
fn log_level_tls_and_auto_sizing_are_rendered() {
    let custom = "{type: Custom, custom: {minTLSVersion: VersionTLS12, ciphers: [ECDHE-RSA-AES128-GCM-SHA256]}}";
    let manifests = for_worker(
        "KubeletConfig",
        "a",
        &format!("logLevel: 4, autoSizingReserved: true, tlsSecurityProfile: {custom}"),
    );
    let (_, config) = Repository::with(manifests).render("-f .");
    let expected = json!({
        "logging": {"verbosity": 4},
        "tlsMinVersion": "VersionTLS12",
        "tlsCipherSuites": ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"],
    });
    assert_eq!(json!(kubelet_settings(&config)), expected);
    assert_eq!(
        config.file(AUTO_SIZING),
        Some(&b"NODE_SIZING_ENABLED=true\n"[..])
    );
    for (profile, version) in [("Old", "VersionTLS10"), ("Modern", "VersionTLS13")] {
        let manifests = for_worker(
            "KubeletConfig",
            "a",
            &format!("tlsSecurityProfile: {{type: {profile}}}"),
        );
        assert_eq!(settings(&manifests, "worker")["tlsMinVersion"], version);
    }
}

fn runtime(settings: &str) -> String {
    for_worker(
        "ContainerRuntimeConfig",
        "a",
        &format!("containerRuntimeConfig: {{{settings}}}"),
    )
}

#[test]
fn runtime_settings_become_drop_ins_of_cri_o() {
    let all =
        "pidsLimit: 4096, logLevel: debug, logSizeMax: 1Mi, defaultRuntime: crun, overlaySize: 8G";
    let (_, config) = Repository::with(runtime(all)).render("-f .");
    for (key, text) in [
        ("pidsLimit", "[crio.runtime]\npids_limit = 4096\n"),
        ("logLevel", "[crio.runtime]\nlog_level = \"debug\"\n"),
        ("logSizeMax", "[crio.runtime]\nlog_size_max = 1048576\n"),
        (
            "defaultRuntime",
            "[crio.runtime]\ndefault_runtime = \"crun\"\n",
        ),
        (
            "overlaySize",
            "[crio]\nstorage_option = [\"overlay.size=8000000000\"]\n",
        ),
    ] {
        assert_eq!(
            config.file(&format!("{CRIO_DROP_IN_PREFIX}{key}")),
            Some(text.as_bytes())
        );
    }
}

#[test]
#[rustfmt::skip]
fn settings_that_would_stop_a_node_are_refused() {
    let spec = |spec| for_worker("KubeletConfig", "a", spec);
    let cases: [(String, &str); _] = [
        (kubelet("a", "maxPods: many"), "expected a whole number"),
        (kubelet("a", "cpuManagerPolicy: Static"), "did you mean static?"),
        (kubelet("a", "shutdownGracePeriod: 30"), "not a duration"),
        (kubelet("a", "cgroupDriver: cgroupfs"), "may not set this"),
        (kubelet("a", "clusterDNS: [10.0.0.1]"), "clusterDNSIP"),
        (kubelet("a", "imageGCLowThresholdPercent: 90") + &kubelet("b", "imageGCHighThresholdPercent: 80"), "not below"),
        (spec("logLevel: 11"), "from 0 to 10"),
        (spec("autoSizingReserved: true, kubeletConfig: {systemReserved: {cpu: 1}}"), "autoSizingReserved"),
        (format!("{HEAD}\nkind: KubeletConfig\nmetadata: {{name: a}}\nspec: {{logLevel: 1}}"), "selector is empty"),
        (runtime("pidsLimit: 5"), "20 or more"),
        (runtime("logSizeMax: 1k"), "8192"),
        (for_worker("ContainerRuntimeConfig", "a", "pidsLimit: 4096"), "move it under containerRuntimeConfig"),
    ];
    for (manifests, words) in cases {
        let repository = Repository::with(manifests);
        assert_refused(&repository.refit("validate -f ."), &[words]);
        assert_refused(&repository.refit("render -f ."), &[words]);
    }
}

#[test]
fn settings_that_need_another_step_are_warned_of() {
    for (settings, remedy) in [
        ("maxParallelImagePulls: 5", "serializeImagePulls to false"),
        ("serverTLSBootstrap: true", "approve"),
    ] {
        let output = Repository::with(kubelet("a", settings)).refit("validate -f .");
        assert_eq!(output.code, 0);
        assert_says(&output.stderr, &["warning", remedy]);
    }
    let parallel = kubelet("a", "maxParallelImagePulls: 5, serializeImagePulls: false");
    assert!(Repository::with(parallel).problems().is_empty());
}
