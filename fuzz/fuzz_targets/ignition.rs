//! A MachineConfig's spec: Ignition, data URLs, gzip, unit syntax and kernel arguments.

#![no_main]

use refit_proto::{
    api::MachineConfig,
    render::{Rendered, decode, decode_json, default_pools},
};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Text that is not a spec goes straight to the parsers that lie deepest in one.
    let config = |section: &str, list: &str, entry| json!({"config": {"ignition": {"version": "3.5.0"}, section: {list: [entry]}}});
    let specs = match serde_json::from_str(text) {
        Ok(spec) => vec![spec],
        Err(_) => vec![
            config(
                "storage",
                "files",
                json!({"path": "/a", "contents": {"source": text}}),
            ),
            config(
                "systemd",
                "units",
                json!({"name": "a.service", "contents": text}),
            ),
            json!({"files": [{"path": "/a", "text": text}, {"path": "/a", "block": "b", "text": "c"}]}),
            json!({"units": [{"name": "a.service", "text": text, "enabled": true}]}),
            json!({"kernelArguments": [text]}),
        ],
    };
    for spec in specs.into_iter().flat_map(serde_json::from_value) {
        if let Ok(meaning) = decode(&MachineConfig::new("a", spec)) {
            let [_, worker] = default_pools();
            let rendered = Rendered::of(&worker, meaning);
            let published = json!(rendered.machine_config);
            assert_eq!(decode_json(&published), Ok(rendered.config));
        }
    }
});
