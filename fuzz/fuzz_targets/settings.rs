//! Kubelet, runtime and cluster-wide settings, quantities, durations, windows,
//! the annotations of the node protocol and the config server's `Accept` header.

#![no_main]

use refit_proto::{
    api::{ContainerRuntimeConfig, ControllerConfig, Duration, KubeletConfig, Window},
    manifest::Objects,
    node::NodeView,
    quantity::{quantity, seconds},
    render::{decode, default_pools, render},
    rollout::commands,
};
use serde_json::{Value, from_value, json};

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert!(quantity(text).is_none_or(f64::is_finite));
    assert!(seconds(text).is_none_or(f64::is_finite));
    refit_agent::negotiate(text);
    let _ = text.parse::<Duration>();
    let Ok(input @ Value::Object(_)) = serde_json::from_str(text) else {
        return;
    };

    let [_, mut worker] = default_pools();
    if let Ok(annotations) = from_value(input["annotations"].clone()) {
        NodeView::read(&annotations).progress();
        worker.metadata.annotations = Some(annotations);
        commands::Reboots::of(&worker).token("a", Default::default());
        refit_proto::hold::describe(&worker);
    }
    if let Ok(window) = from_value::<Window>(input["window"].clone()) {
        let _ = window.opening(Default::default());
    }

    let mut spec = input;
    spec["machineConfigPoolSelector"] = json!({"matchLabels": worker.metadata.labels});
    let name = "machine-config-controller";
    let mut objects = Objects::default();
    objects.extend(from_value(spec.clone()).map(|spec| KubeletConfig::new(name, spec)));
    objects.extend(from_value(spec.clone()).map(|spec| ContainerRuntimeConfig::new(name, spec)));
    objects.extend(from_value(spec).map(|spec| ControllerConfig::new(name, spec)));
    if let Ok(rendered) = render(&objects.inputs(), &worker) {
        assert_eq!(decode(&rendered.machine_config), Ok(rendered.config));
    }
});
