//! Inputs that go wrong in the field. Each gives the same result from a file
//! as through kubectl, the API server and the agent.

use refit_proto::{
    config::{Entry, Owner},
    plan::kubelet_settings,
};
use serde_json::json;

use super::*;

/// `hello\n`, as `gzip -n | base64` gives it.
const GZIPPED: &str = "H4sIAAAAAAAAA8tIzcnJ5wIAIDA6NgYAAAA=";

pub enum Expected {
    /// With these words among the warnings.
    Renders(Box<dyn Fn(&NodeConfig) -> bool>, &'static [&'static str]),
    /// With these words in the pool's `RenderDegraded`.
    Degrades(&'static [&'static str]),
    /// Offline with the first words, and by the API server with the second.
    Rejected(&'static [&'static str], &'static str),
}

use Expected::*;

fn gives_file(contents: &'static str, mode: u32, warnings: &'static [&'static str]) -> Expected {
    let (contents, owner) = (contents.into(), Owner::default());
    let wanted = Entry::File {
        contents,
        mode,
        owner,
    };
    Renders(
        Box::new(move |config| config.paths.get("/etc/a") == Some(&wanted)),
        warnings,
    )
}

fn gives_settings(wanted: Value) -> Expected {
    Renders(
        Box::new(move |config| json!(kubelet_settings(config)) == wanted),
        &[],
    )
}

/// Objects are named `NAME` and `NAME-2`, and are for `worker`.
#[rustfmt::skip]
fn cases() -> Vec<(String, Expected)> {
    let mode = |mode: &str| file("NAME", &format!("mode: {mode}, contents: {{source: 'data:,x'}}"));
    let plain = |members: &str| machine_config("NAME", &format!("files: [{{path: /etc/a, {members}}}]"));
    let source = |members: &str| file("NAME", &format!("contents: {{{members}}}"));
    let gzipped = source(&format!("compression: gzip, source: 'data:;base64,{GZIPPED}'"));
    let units = "{units: [{name: a.service, enabled: true}]}";
    let enables = |warnings| Renders(Box::new(|c| c.units["a.service"].enabled == Some(true)), warnings);
    let exported = "osImageURL: '', kernelType: '', fips: false, extensions: null, kernelArguments: null, \
        config: {ignition: {version: 3.2.0, config: {replace: {verification: {}}}, proxy: {}}, passwd: null, \
        storage: {files: [{path: /etc/a, user: {}, group: null, contents: {source: 'data:,x', compression: null}}]}}";
    vec![
        (mode("0644"), gives_file("x", 0o644, &[])),
        (mode("0o644"), gives_file("x", 0o644, &[])),
        (mode("420"), gives_file("x", 0o644, &[])),
        (mode("\"0644\""), gives_file("x", 0o644, &[])),
        (mode("0600"), gives_file("x", 0o600, &[])),
        (mode("644"), Degrades(&["/etc/a", "did you mean 0644?"])),
        (mode("500"), gives_file("x", 0o764, &["did you mean 0500?"])),
        (source("inline: text"), Degrades(&["/etc/a", "inline", "Butane"])),
        (
            machine_config("NAME", &format!("config: {{ignition: {{version: 3.4.0}}}}, systemd: {units}")),
            Rejected(&["spec.systemd", "belongs under spec.config"], "systemd belongs under spec.config"),
        ),
        (
            machine_config("NAME", &format!("config: {{ignition: {{version: 3.4.0, systemd: {units}}}}}")),
            Degrades(&["spec.config.ignition.systemd", "move it to spec.config.systemd"]),
        ),
        (ignition("NAME", "Systemd: {Units: [{name: a.service, enabled: yes}]}"), enables(&["read as systemd"])),
        (ignition("NAME", "networkd: {}, systemd: {units: [{name: a.service, enable: true}]}"), enables(&["Ignition 2"])),
        (file("NAME", "filesystem: root, contents: {source: 'data:,x'}"), gives_file("x", 0o644, &["Ignition 2"])),
        (machine_config("NAME", exported), gives_file("x", 0o644, &[])),
        (
            kubelet("NAME", "maxPods: 150, syncFrequency: 0s") + "status: {conditions: null, observedGeneration: 7}\n",
            gives_settings(json!({"maxPods": 150})),
        ),
        (source("source: 'data:text/plain'"), Degrades(&["MachineConfig/case-", "/etc/a", "data URL is malformed"])),
        (source("source: 'data:;base64,!!'"), Degrades(&["MachineConfig/case-", "/etc/a", "base64 is not valid"])),
        (source("source: 'data:,a#b'"), Degrades(&["/etc/a", "%23"])),
        (gzipped.replace("IDA6", "IDA7"), Degrades(&["MachineConfig/case-", "/etc/a", "not valid gzip"])),
        (gzipped + &file("NAME-2", "mode: 0600"), gives_file("hello\n", 0o600, &[])),
        (file("NAME", "mode: 0640"), Renders(Box::new(|c| matches!(c.paths["/etc/a"], Entry::Attributes(_))), &[])),
        (file("NAME", "mode: 0640, overwrite: true"), gives_file("", 0o640, &["empties the file"])),
        (machine_config("NAME", "config: {ignition: {version: 3.6.0}}, files: [{path: /etc/a, text: x}]"), gives_file("x", 0o644, &[])),
        (plain("text: x, mode: 0600"), gives_file("x", 0o600, &[])),
        (plain("text: x, mode: '0600', user: root, group: 0, onChange: {}"), gives_file("x", 0o600, &[])),
        (plain("text: ''"), gives_file("", 0o644, &[])),
        (plain("absent: true"), Renders(Box::new(|c| c.paths["/etc/a"] == Entry::Absent), &[])),
        (plain("block: b, text: x"), Renders(Box::new(|c| c.blocks["/etc/a"]["b"].text.as_deref() == Some("x\n")), &[])),
        (
            plain("text: x") + &plain("block: b, text: z").replace("NAME", "NAME-2"),
            gives_file("x\n# BEGIN refit b\nz\n# END refit b\n", 0o644, &[]),
        ),
        (plain(""), Rejected(&["/etc/a", "`text` or `absent: true`"], "either text or absent")),
        (plain("contents: x"), Rejected(&["write `text: |`"], "either text or absent")),
        (plain("text: x, absent: true"), Rejected(&["`text` or `absent: true`"], "either text or absent")),
        (plain("text: x, mode: 644"), Rejected(&["did you mean 0644?"], "spec.files[0].mode")),
        (plain("text: x, mode: '440'"), Rejected(&["as in \"0440\""], "spec.files[0].mode")),
        (plain("text: x, mode: 440"), Degrades(&["as in \"0440\""])),
        (plain("absent: true").replace("/etc/a", "/etc/passwd"), Degrades(&["cannot run without"])),
        (plain("text: x, user: ada").replace("/etc/a", "/etc/sudoers"), Degrades(&["sudo refuses everyone"])),
        (file("NAME", "mode: 0666").replace("/etc/a", "/etc/sudoers"), Degrades(&["sudo refuses everyone"])),
        (plain("text: Nice=1").replace("/etc/a", "/etc/systemd/system/a.service.d/a.conf"), Degrades(&["before any section"])),
        (plain("text: x, block: b, mode: 0600"), Rejected(&["keeps its mode"], "do not go with block")),
        (plain("text: x, block: 'a b'"), Rejected(&["name for a block"], "spec.files[0].block")),
        (plain("text: x, onChange: {restart: [nginx]}"), Rejected(&["not a unit name"], "onChange.restart[0]")),
        (plain("text: x").replace("/etc/a", "etc/a"), Rejected(&["not absolute"], "spec.files[0].path")),
        (plain("text: x").replace("/etc/a", "/etc/../a"), Rejected(&["not a plain path"], "spec.files[0].path")),
        (plain("block: b, text: '# END refit b'"), Degrades(&["a line is a block's marker"])),
        (plain("block: b, text: x") + &file("NAME-2", "mode: 0600"), Degrades(&["sets only its mode or owner"])),
        (plain("text: x}, {path: /etc/a, text: z"), Degrades(&["listed twice"])),
        (machine_config("NAME", "units: [{name: a.service}]"), Rejected(&["asks for nothing"], "text, enabled or both")),
        (machine_config("NAME", "units: [{name: a, enabled: true}]"), Rejected(&["not a unit name"], "spec.units[0].name")),
        (kubelet("NAME", "evictionMaxPodGracePeriod: 60"), gives_settings(json!({"evictionMaxPodGracePeriod": 60}))),
        (kubelet("NAME", "systemReserved: {ephemeral-storage: ''}"), Degrades(&["ephemeral-storage", "not a quantity"])),
        (kubelet("NAME", "evictionSoft: {memory.available: 1Gi}"), Degrades(&["evictionSoftGracePeriod"])),
        (
            kubelet("NAME", "evictionHard: {nodefs.available: 10%}"),
            gives_settings(json!({"evictionHard": {"nodefs.available": "10%"}})),
        ),
        (
            kubelet("NAME", "maxPods: 150") + &kubelet("NAME-2", "systemReserved: {cpu: 500m}"),
            gives_settings(json!({"maxPods": 150, "systemReserved": {"cpu": "500m"}})),
        ),
        (pool("NAME-2", "maxUnavailable: abc"), Rejected(&["spec.maxUnavailable"], "spec.maxUnavailable")),
        (pool("NAME-2", "maxUnavailable: -1"), Rejected(&["spec.maxUnavailable"], "spec.maxUnavailable")),
    ]
}

/// Each case in a pool of its own: the pool's name, the manifests and the result.
pub fn in_pools() -> impl Iterator<Item = (String, String, Expected)> {
    cases()
        .into_iter()
        .enumerate()
        .map(|(index, (text, expected))| {
            let name = format!("case-{index}");
            let text = text.replace("NAME", &name).replace("worker", &name);
            (name.clone(), pool(&name, "") + &text, expected)
        })
}
