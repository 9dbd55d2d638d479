//! Inputs that go wrong in the field. Each gives the same result from a file
//! as through kubectl, the API server and the agent.

use anyhow::{Context, Result, ensure};
use kube::Api;
use refit_proto::{
    api::{Condition, MachineConfig, pool_condition},
    config::{Entry, NodeConfig, Owner},
    plan::kubelet_settings,
    render,
};
use refit_tests::{Lab, eventually};
use serde_json::json;

use super::*;

/// `hello\n`, as `gzip -n | base64` gives it.
const GZIPPED: &str = "H4sIAAAAAAAAA8tIzcnJ5wIAIDA6NgYAAAA=";

enum Expected {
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
fn in_pools() -> impl Iterator<Item = (String, String, Expected)> {
    cases()
        .into_iter()
        .enumerate()
        .map(|(index, (text, expected))| {
            let name = format!("case-{index}");
            let text = text.replace("NAME", &name).replace("worker", &name);
            (name.clone(), pool(&name, "") + &text, expected)
        })
}

#[test]
fn offline() {
    for (name, manifests, expected) in in_pools() {
        println!("{manifests}");
        let repository = Repository::with(manifests);
        let validated = repository.refit("validate -f a.yaml");
        let args = format!("-f a.yaml --pool {name}");
        match expected {
            Renders(is_right, warnings) => {
                let (_, config) = repository.render(&args);
                assert!(is_right(&config), "{config:#?}");
                assert_eq!(
                    (validated.code, validated.stderr.is_empty()),
                    (0, warnings.is_empty()),
                    "{validated:#?}"
                );
                assert_says(&validated.stderr, warnings);
            }
            Degrades(words) | Rejected(words, _) => {
                assert_refused(&validated, words);
                assert_refused(&repository.refit(&format!("render {args}")), words);
            }
        }
    }
    let idle = Repository::with(pool("idle", "maxUnavailable: 0")).refit("validate -f a.yaml");
    assert_eq!(idle.code, 0);
    assert_says(&idle.stderr, &["0 acts as 1"]);
}

async fn condition(lab: &Lab, pool: &str, kind: &str) -> Result<String> {
    eventually(&format!("{kind} on {pool}"), async || {
        let status = lab.pool(pool).await?.status.unwrap_or_default();
        let holding = Condition::holding(&status.conditions, kind);
        Ok(holding
            .with_context(|| format!("{status:#?}"))?
            .message
            .clone())
    })
    .await
}

#[tokio::test]
async fn through_the_api_server() -> Result<()> {
    let lab = Lab::api().await?;
    lab.install().await?;
    let (rejected, taken): (Vec<_>, Vec<_>) =
        in_pools().partition(|case| matches!(case.2, Rejected(..)));
    lab.apply(&taken.iter().map(|case| &*case.1).collect::<String>())
        .await?;
    let _agent = lab.start_agent(&[]).await?;

    for (name, manifests, expected) in rejected.into_iter().chain(taken) {
        println!("{manifests}");
        match expected {
            Renders(is_right, _) => {
                let target = eventually("a target", async || {
                    let pool = lab.pool(&name).await?;
                    Ok(pool
                        .target()
                        .with_context(|| format!("{pool:#?}"))?
                        .to_owned())
                });
                let target = target.await?;
                let rendered = Api::<MachineConfig>::all(lab.client()).get(&target).await?;
                ensure!(is_right(&render::decode(&rendered)?), "{rendered:#?}");
                let (offline, _) =
                    Repository::with(manifests).render(&format!("-f . --pool {name}"));
                assert_eq!(target, offline);
            }
            Degrades(words) => {
                assert_says(
                    &condition(&lab, &name, pool_condition::RENDER_DEGRADED).await?,
                    words,
                );
                assert_eq!(lab.pool(&name).await?.target(), None);
            }
            // As Helm and Argo CD send it, with unknown keys left to be pruned.
            Rejected(_, words) => {
                let apply = lab.kubectl(&["apply", "--validate=false", "-f", "-"]);
                let output = apply.stdin(manifests).output().await?;
                assert_eq!(output.code, 1);
                assert_says(&output.stderr, &[words]);
            }
        }
    }

    let labels = "{node-role.kubernetes.io/left: '', node-role.kubernetes.io/right: ''}";
    let node =
        format!("---\napiVersion: v1\nkind: Node\nmetadata: {{name: torn, labels: {labels}}}\n");
    lab.apply(&[pool("left", "maxUnavailable: 0"), pool("right", ""), node].concat())
        .await?;
    assert_says(
        &condition(&lab, "left", pool_condition::BUDGET_ADJUSTED).await?,
        &["1"],
    );
    for pool in ["left", "right"] {
        assert_says(
            &condition(&lab, pool, pool_condition::NODES_EXCLUDED).await?,
            &["torn"],
        );
    }

    super::butane::kubectl_reads_what_refit_prints(&lab).await
}
