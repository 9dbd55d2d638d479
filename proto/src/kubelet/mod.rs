//! Kubelet settings: what one KubeletConfig sets, and which settings cannot
//! stand together once several are merged.

mod read;
mod schema;
mod tls;

use serde_json::{Map, Value, json};

use crate::{
    api::KubeletConfigSpec,
    field::{Field, Report},
    problem::Problem,
    quantity::seconds,
};

/// Merged like the kubelet's own settings, but not part of its drop-in.
pub const AUTO_SIZING: &str = "autoSizingReserved";
/// Where the kubelet's own settings stand in a KubeletConfig.
pub const FIELD: &str = "spec.kubeletConfig";

/// All that the spec sets, as fields of a KubeletConfiguration.
pub fn read(spec: &KubeletConfigSpec, report: &Report) -> Map<String, Value> {
    let field = report.field(FIELD, spec.kubelet_config.as_ref());
    let mut settings = read::structure(&field, schema::KUBELET);
    settings.retain(|key, _| key != "apiVersion" && key != "kind");

    let level = spec.log_level.map(Value::from);
    if let Some(level) = report
        .field("spec.logLevel", level.as_ref())
        .integer_in(0, 10)
        && let Value::Object(logging) = settings.entry("logging").or_insert(json!({}))
        && let Some(own) = logging.insert("verbosity".into(), level.into())
        && own != 0
        && own != level
    {
        let message = "this overrides kubeletConfig.logging.verbosity";
        report.warn("spec.logLevel", message, "remove one of the two");
    }
    if let Some(profile) = &spec.tls_security_profile {
        let (version, suites) = tls::resolve(profile, report);
        let suites = (!suites.is_empty()).then(|| ("tlsCipherSuites", json!(suites)));
        for (key, value) in suites
            .into_iter()
            .chain([("tlsMinVersion", json!(version))])
        {
            if *settings.entry(key).or_insert(value.clone()) != value {
                let message = "this overrides tlsSecurityProfile";
                field.get(key).warn(message, "remove one of the two");
            }
        }
    }
    warn_of_surprises(&settings, &field);
    if let Some(on) = spec.auto_sizing_reserved {
        settings.insert(AUTO_SIZING.into(), on.into());
    }
    settings
}

/// Settings that work on some clusters, and on most do not do what they seem to.
fn warn_of_surprises(settings: &Map<String, Value>, field: &Field) {
    let parallel = settings
        .get("maxParallelImagePulls")
        .and_then(Value::as_i64);
    if parallel > Some(1) && !settings.contains_key("serializeImagePulls") {
        field.get("maxParallelImagePulls").warn(
            "the kubelet does not start with this while pulls are serialized, as they are by default",
            "also set serializeImagePulls to false",
        );
    }
    if settings.get("serverTLSBootstrap") == Some(&Value::Bool(true)) {
        field.get("serverTLSBootstrap").warn(
            "`kubectl logs` and `exec` fail on a node until its serving certificate is approved, \
             and the trial does not notice",
            "make sure that something approves requests to kubernetes.io/kubelet-serving",
        );
    }
}

/// The settings that the kubelet would not start with, given the others, each by its key.
/// Checks only what is set. What depends on a node's own config is left to the trial.
pub fn conflicts(settings: &Value) -> Vec<(&'static str, Problem)> {
    let mut found = Vec::new();
    let mut refuse = |broken: bool, key: &'static str, message: &str, remedy: &str| {
        found.extend(broken.then(|| (key, Problem::error(message, remedy))));
    };
    let text = |key: &str| settings[key].as_str().filter(|text| !text.is_empty());
    let number = |key: &str| settings[key].as_i64();
    let length = |key| text(key).and_then(seconds);

    let soft = settings["evictionSoft"].as_object().into_iter().flatten();
    for (signal, _) in soft {
        refuse(
            settings["evictionSoftGracePeriod"][signal].is_null(),
            "evictionSoft",
            &format!("the soft threshold {signal} has no grace period"),
            "add it to evictionSoftGracePeriod",
        );
    }
    refuse(
        settings[AUTO_SIZING] == true && !settings["systemReserved"].is_null(),
        "systemReserved",
        "systemReserved cannot be set while autoSizingReserved is true",
        "remove one of the two",
    );
    refuse(
        text("systemReservedCgroup")
            .zip(text("systemCgroups"))
            .is_some_and(|(reserved, system)| reserved != system),
        "systemReservedCgroup",
        "systemReservedCgroup differs from systemCgroups",
        "give both the same value",
    );
    refuse(
        text("reservedSystemCPUs").is_some()
            && text("systemReservedCgroup")
                .or(text("kubeReservedCgroup"))
                .is_some(),
        "reservedSystemCPUs",
        "reservedSystemCPUs cannot go with systemReservedCgroup or kubeReservedCgroup",
        "remove one of the two",
    );
    refuse(
        number("imageGCLowThresholdPercent")
            .zip(number("imageGCHighThresholdPercent"))
            .is_some_and(|(low, high)| low >= high),
        "imageGCLowThresholdPercent",
        "imageGCLowThresholdPercent is not below imageGCHighThresholdPercent",
        "lower it",
    );
    refuse(
        length("shutdownGracePeriodCriticalPods")
            .zip(length("shutdownGracePeriod"))
            .is_some_and(|(critical, all)| critical > all),
        "shutdownGracePeriodCriticalPods",
        "shutdownGracePeriodCriticalPods is longer than shutdownGracePeriod",
        "shorten it: it is a part of the whole period",
    );
    refuse(
        settings["serializeImagePulls"] == true && number("maxParallelImagePulls") > Some(1),
        "maxParallelImagePulls",
        "maxParallelImagePulls cannot be above 1 while pulls are serialized",
        "set serializeImagePulls to false",
    );
    refuse(
        number("containerLogMaxFiles").is_some_and(|files| files < 2),
        "containerLogMaxFiles",
        "the kubelet keeps at least two log files",
        "use 2 or more",
    );
    found
}

/// The bytes of the drop-in. They are hashed into a rendered config's name, so their form is frozen.
pub fn drop_in(mut settings: Map<String, Value>) -> Vec<u8> {
    settings.insert("apiVersion".into(), "kubelet.config.k8s.io/v1beta1".into());
    settings.insert("kind".into(), "KubeletConfiguration".into());
    let mut settings = Value::Object(settings);
    settings.sort_all_objects();
    format!("{settings:#}\n").into_bytes()
}

/// Whether the kubelet has a top-level setting of this name.
pub fn is_setting(key: &str) -> bool {
    let mut lists = schema::KUBELET.iter();
    lists.any(|(_, names)| names.split_whitespace().any(|name| name == key))
}
