//! Properties of the rendered name. A change to it rolls a whole fleet.

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use super::*;
use crate::{
    butane::{LocalEntry, LocalFiles},
    manifest::Manifests,
    node::Feature,
};

const API: &str = "machineconfiguration.openshift.io/v1";
const VERSIONS: &[&str] = &[
    "2.0.0", "2.1.0", "2.2.0", "3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0",
];

/// Contents and mode.
type File = (Vec<u8>, Option<u32>);

/// What a MachineConfig and a KubeletConfig of one name mean.
#[derive(Clone, Debug)]
struct Source {
    files: Vec<(u8, File)>,
    units: Vec<(u8, (String, Option<bool>))>,
    arguments: Vec<String>,
    max_pods: Option<u8>,
}

/// One of the many ways to write them.
#[derive(Clone, Debug)]
struct Spelling {
    version: &'static str,
    url: u8,
    mode: u8,
    reversed: bool,
    joined: bool,
    format: u8,
}

fn source() -> impl Strategy<Value = Source> {
    // Few paths and names, so that sources override one another.
    let file = (
        vec(any::<u8>(), 0..40),
        option::of(select(&[0o600, 0o644, 0o755][..])),
    );
    let unit = ("[ -~é\t]{0,120}( |\n|\n\n)?", option::of(any::<bool>()));
    let parts = (
        btree_map(0..6u8, file, 0..4),
        btree_map(0..3u8, unit, 0..3),
        vec("[a-z0-9=,.:#*&!%]{1,8}|on|0644|~", 0..3),
        any::<Option<u8>>(),
    );
    parts.prop_map(|(files, units, arguments, max_pods)| Source {
        files: files.into_iter().collect(),
        units: units.into_iter().collect(),
        arguments,
        max_pods,
    })
}

fn spelling() -> impl Strategy<Value = Spelling> {
    let parts = (select(VERSIONS), 0..4u8, 0..3u8, any::<[bool; 2]>(), 0..4u8);
    parts.prop_map(
        |(version, url, mode, [reversed, joined], format)| Spelling {
            version,
            url,
            mode,
            reversed,
            joined,
            format,
        },
    )
}

impl Spelling {
    fn contents(&self, bytes: &[u8]) -> Value {
        let percent: String = bytes.iter().map(|byte| format!("%{byte:02X}")).collect();
        let hash = format!("sha512-{}", hex::encode(Sha512::digest(bytes)));
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(bytes).unwrap();
        let (plain, packed) = (
            STANDARD.encode(bytes),
            STANDARD.encode(gzip.finish().unwrap()),
        );
        match self.url {
            0 => json!({"source": format!("data:,{percent}")}),
            1 => {
                json!({"source": format!("data:text/plain;charset=utf-8,{}", percent.to_lowercase())})
            }
            2 => json!({"source": format!("data:text/plain;charset=utf8;base64,{plain}")}),
            _ => {
                json!({"source": format!("data:;base64,{packed}"), "compression": "gzip", "verification": {"hash": hash}})
            }
        }
    }

    fn objects(&self, name: &str, source: &Source) -> [Value; 2] {
        let mode = |mode: u32| {
            [
                json!(mode),
                json!(format!("0{mode:o}")),
                json!(format!("0o{mode:o}")),
            ][usize::from(self.mode)]
            .clone()
        };
        let files = source.files.iter().map(|(path, (bytes, bits))| {
            json!({
                "path": format!("/etc/{path}"),
                "filesystem": self.version.starts_with('2').then_some("root"),
                "mode": bits.map(mode),
                "contents": self.contents(bytes),
            })
        });
        let units = source.units.iter().map(|(name, (text, enabled))| {
            json!({"name": format!("{name}.service"), "enabled": enabled, "contents": format!("[Unit]\nDescription={text}")})
        });
        let (mut files, mut units): (Vec<_>, Vec<_>) = (files.collect(), units.collect());
        if self.reversed {
            files.reverse();
            units.reverse();
        }
        let joined = self.joined.then(|| vec![source.arguments.join(" ")]);
        let spec = json!({
            "config": {"ignition": {"version": self.version}, "storage": {"files": files}, "systemd": {"units": units}},
            "kernelArguments": joined.as_ref().unwrap_or(&source.arguments),
        });
        let metadata = json!({"name": name, "labels": {ROLE_LABEL: WORKER}});
        let selector =
            json!({"matchLabels": {"pools.operator.machineconfiguration.openshift.io/worker": ""}});
        let settings = json!({"machineConfigPoolSelector": selector, "kubeletConfig": {"maxPods": source.max_pods}});
        [
            json!({"apiVersion": API, "kind": "MachineConfig", "metadata": metadata, "spec": spec}),
            json!({"apiVersion": API, "kind": "KubeletConfig", "metadata": metadata, "spec": settings}),
        ]
    }

    fn file(&self, objects: &[Value]) -> Vec<u8> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        let yaml = |value: &Value| format!("---\n{}", serde_saphyr::to_string(value).unwrap());
        match self.format {
            0 => list.to_string().into(),
            1 => objects.iter().map(yaml).collect::<String>().into(),
            2 => format!("\u{feff}{}", yaml(&list).replace('\n', "\r\n")).into(),
            _ => format!("\u{feff}{list:#}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
        }
    }
}

fn load(files: impl IntoIterator<Item = Vec<u8>>) -> Manifests {
    let mut manifests = Manifests::default();
    for file in files {
        manifests.add("a.yaml", &file, &NoLocalFiles);
    }
    manifests
}

fn written(index: usize, source: &Source, spelling: &Spelling) -> Vec<u8> {
    spelling.file(&spelling.objects(&format!("s{index}"), source))
}

fn rendered(manifests: &Manifests) -> Rendered {
    manifests.render(Some(WORKER)).unwrap().rendered
}

proptest! {
    #![proptest_config(Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn order_and_encoding_never_change_the_name(
        sources in vec((source(), spelling(), spelling(), any::<u8>()), 1..5),
    ) {
        let mut numbered: Vec<_> = sources.iter().enumerate().collect();
        let first = load(numbered.iter().map(|(n, (source, one, ..))| written(*n, source, one)));
        numbered.sort_by_key(|(_, (.., rank))| rank);
        let second = load(numbered.iter().map(|(n, (source, _, other, _))| written(*n, source, other)));
        let name = rendered(&first).name;
        prop_assert_eq!(&name, &rendered(&second).name);

        // The agent's caches hand the objects over in any order.
        let [_, worker] = default_pools();
        let mut inputs = second.objects.inputs();
        inputs.machine_configs.reverse();
        inputs.kubelet_configs.reverse();
        prop_assert_eq!(name, render(&inputs, &worker).unwrap().name);
    }

    #[test]
    fn rendering_a_rendered_config_changes_nothing(sources in vec((source(), spelling()), 1..4)) {
        let files = sources.iter().enumerate().map(|(n, (source, one))| written(n, source, one));
        let first = rendered(&load(files));
        prop_assert_eq!(&decode(&first.machine_config).unwrap(), &first.config);

        let printed = json!(first.machine_config);
        prop_assert_eq!(&decode_json(&printed).unwrap(), &first.config);
        let mut as_source = printed.clone();
        as_source["metadata"] = json!({"name": "copy", "labels": {ROLE_LABEL: WORKER}});
        for object in [printed, as_source] {
            let again = rendered(&load([sources[0].1.file(&[object])]));
            prop_assert_eq!(&again.machine_config, &first.machine_config);
        }
    }

    #[test]
    fn another_meaning_has_another_name(a in source(), b in source(), spelling in spelling()) {
        let [a, b] = [a, b].map(|source| rendered(&load([written(0, &source, &spelling)])));
        prop_assert_eq!(a.name == b.name, a.config == b.config);
    }
}

/// Every field that a daemon with no `refit/features` can apply.
const BASIC_FIELDS: &str = r#"
variant: openshift
version: 4.19.0
metadata: {name: all, labels: {machineconfiguration.openshift.io/role: worker}}
storage:
  files: [{path: /etc/a, user: {name: core}, group: {id: 7}, contents: {inline: a}}]
  directories: [{path: /etc/d, mode: 0755, user: {id: 0}, group: {id: 0}}]
  links: [{path: /etc/l, target: a}]
systemd:
  units: [{name: a.service, contents: "[Unit]", enabled: false, mask: false, dropins: [{name: a.conf, contents: "[Unit]"}]}]
passwd:
  users: [{name: core, password_hash: "!", ssh_authorized_keys: [ssh-ed25519 AAAA]}]
openshift: {kernel_arguments: [quiet]}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: KubeletConfig
metadata: {name: all}
spec:
  machineConfigPoolSelector: {matchLabels: {pools.operator.machineconfiguration.openshift.io/worker: ""}}
  tlsSecurityProfile: {type: Intermediate}
  kubeletConfig: {maxPods: 150, systemReserved: {cpu: 1}}
"#;

const OTHER_FIELDS: &str = r#"
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata: {name: other, labels: {machineconfiguration.openshift.io/role: worker}}
spec:
  files:
    - {path: /etc/b, text: b, user: core, onChange: {restart: [a.service], reload: [b.service], drain: true, reboot: true}}
    - {path: /etc/c, absent: true}
    - {path: /etc/e, block: e, text: e, onChange: {}}
  units: [{name: b.service, text: "[Unit]", enabled: false}]
  config:
    ignition: {version: 3.5.0}
    storage: {files: [{path: /etc/f, mode: 0600, user: {id: 7}, group: {name: core}}], directories: [{path: /etc/g}]}
    systemd: {units: [{name: b.service, dropins: [{name: b.conf, contents: ""}]}]}
"#;

const NODE_FIELDS: &str = r#"
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata: {name: node, labels: {machineconfiguration.openshift.io/role: worker}}
spec:
  files:
    - {path: /etc/h, template: "{{ node.name }}", user: app}
    - {path: /etc/i, secret: {name: a, key: b}, onChange: {}}
    - {path: /etc/j, block: j, template: "{{ node.address }}"}
  units: [{name: c.service, template: "{{ node.arch }}"}]
  config:
    ignition: {version: 3.5.0}
    passwd:
      groups: [{name: ops, gid: 900, system: true, shouldExist: true}]
      users:
        - {name: app, shouldExist: true, uid: 900, gecos: a, homeDir: /a, primaryGroup: ops, groups: [adm],
           shell: /bin/sh, noCreateHome: true, noUserGroup: true, system: true}
"#;

const SOFTWARE_FIELDS: &str = r#"
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata: {name: software, labels: {machineconfiguration.openshift.io/role: worker}}
spec:
  files:
    - path: /opt/k
      download:
        - {arch: amd64, url: "https://example.com/k.tar", sha256: HASH, member: k, secret: {name: a, key: c}}
        - {arch: arm64, image: "example.com/k@sha256:HASH", member: /k}
  packages: [{name: aa, version: "1", onChange: {drain: true}}, {name: bb, absent: true}]
  extensions: [sysstat]
  kernelType: realtime
"#;

#[test]
fn a_daemon_accepts_every_field_that_is_rendered() {
    let large = format!("inline: {}}}", "a".repeat(200_000));
    let software = SOFTWARE_FIELDS.replace("HASH", &"a".repeat(64));
    let all = [BASIC_FIELDS, OTHER_FIELDS, NODE_FIELDS, &software].concat();
    let compressed = all.replace("inline: a}", &large);
    let of_configs = Feature::ALL.strip_suffix(&[Feature::Repair]).unwrap();
    for (text, features) in [
        ("", &[][..]),
        (BASIC_FIELDS, &Feature::ALL[..4]),
        (&all, of_configs),
        (&compressed, of_configs),
    ] {
        let rendered = rendered(&load([text.into()]));
        assert_eq!(Feature::needed_by(&rendered.config), features);
        let decoded = decode_json(&json!(rendered.machine_config));
        assert_eq!(decoded, Ok(rendered.config));
    }
}

/// If this fails, an upgrade of Refit would give every pool a new target.
#[test]
fn names_are_the_same_in_every_release() {
    let names = ["", BASIC_FIELDS, OTHER_FIELDS, NODE_FIELDS]
        .map(|text| rendered(&load([text.into()])).name);
    let expected = [
        "rendered-worker-e3b0c44298fc1c149afbf4c8996fb924",
        "rendered-worker-fa06f162d35ad0c5ec4fdb87454097d3",
        "rendered-worker-7771edeae9c003fead2b1dd6c6133c94",
        "rendered-worker-14fec7637ea45a12a7902d8e8b827c97",
    ];
    assert_eq!(names, expected);
}

/// For input that comes from no directory.
struct NoLocalFiles;

impl LocalFiles for NoLocalFiles {
    fn read(&self, _: &str, _: usize) -> Result<Vec<u8>, String> {
        Err("this input has no directory".to_owned())
    }

    fn tree(
        &self,
        _: &str,
        _: usize,
    ) -> Result<std::collections::BTreeMap<String, LocalEntry>, String> {
        Err("this input has no directory".to_owned())
    }
}
