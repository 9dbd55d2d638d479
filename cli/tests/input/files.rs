//! Files as people save and arrange them.

use std::{fs::File, os::unix::fs::symlink};

use refit_proto::{
    api::NodeDisruptionPolicy,
    plan::{Disruption, plan},
};
use serde_json::json;

use super::*;

const FIRST: &str = "apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-greeter
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.2.0
    systemd:
      units:
        - name: greeter.service
          contents: |
            [Service]
            ExecStart=/bin/echo grüß dich 🌍
";

fn as_json(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_way_to_save_them_gives_one_result() {
    let second = kubelet("pods", "maxPods: 150");
    let clean = format!("{second}---\n{FIRST}");
    let (name, config) = Repository::with(&clean).render("-f a.yaml");
    let unit = config.units["greeter.service"].contents.as_deref();
    assert_eq!(unit, Some("[Service]\nExecStart=/bin/echo grüß dich 🌍\n"));

    let (one, two) = (as_json(FIRST), as_json(&second));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [one, two]});
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let foreign = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n";
    let merged = clean.replace("maxPods: 150", "<<: &shared {maxPods: 100}, maxPods: 150");
    let forms: [Vec<u8>; _] = [
        windows.clone().into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        clean.trim_end().into(),
        format!("\u{feff}{second}---\n\u{feff}{FIRST}").into(),
        format!("---\n---\n# nothing\n{clean}---\n{foreign}...\n---\n").into(),
        format!("{clean}{clean}").into(),
        merged.into(),
        list.to_string()
            .replace('🌍', r"\ud83c\udf0d")
            .replace('/', r"\/")
            .into(),
        format!("{list:#}").replace("  ", "\t").into(),
        format!("{one:#}\n{two:#}\n").into(),
        json!([one, two]).to_string().into(),
        serde_saphyr::to_string(&list).unwrap().into(),
    ];
    for form in forms {
        println!("{}", String::from_utf8_lossy(&form));
        assert_eq!(Repository::with(form).render("-f a.yaml").0, name);
    }

    let tree = Repository::new();
    tree.write("base/deep/greeter.yml", FIRST);
    tree.write("base/pods.JSON", two.to_string());
    tree.write("base/other.yaml", foreign);
    for ignored in ["README.md", ".git/config.yaml", "base/._pods.yaml"] {
        tree.write(ignored, b"\xff: [");
    }
    symlink("..", tree.path().join("base/loop")).unwrap();
    assert_eq!(tree.render("-f .").0, name);
    assert_eq!(tree.render("-f base/pods.JSON -f base/deep").0, name);
    assert_says(
        &tree.refit("validate -f .").stderr,
        &["note: skipped ConfigMap/other"],
    );

    let piped = Repository::with(&windows);
    let input = File::open(piped.path().join("a.yaml")).unwrap();
    let output = piped.run(
        Command::new(program())
            .args(["render", "-f", "-"])
            .stdin(input),
    );
    assert_says(&output.stdout, &[&name]);
    assert_eq!(Repository::with(output.stdout).render("-f a.yaml").0, name);
}

#[test]
fn what_cannot_be_read_is_named() {
    let latin1 = [&b"kind: MachineConfig\n# gr"[..], &[0xfc, 0xdf]].concat();
    let cases: [(Vec<u8>, &[&str]); _] = [
        (latin1, &["a.yaml:2", "not UTF-8"]),
        (
            utf16(FIRST, u16::to_le_bytes),
            &["UTF-16 with no byte-order mark"],
        ),
        ("a:\n\tb: 2\n".into(), &["a.yaml:2", "not valid YAML"]),
        (
            FIRST.repeat(2).replacen("greeter", "other", 2).into(),
            &["metadata is given twice", "---"],
        ),
        (
            FIRST.replace("50-greeter", "{{ .Values.name }}").into(),
            &["a.yaml:4", "template"],
        ),
        (
            FIRST
                .replace("kind: MachineConfig", "kind: MachineConfg")
                .into(),
            &["did you mean MachineConfig?"],
        ),
        (
            FIRST.replace("io/v1", "io/v2").into(),
            &["machineconfiguration.openshift.io/v1"],
        ),
        (
            FIRST.replace("kind: MachineConfig\n", "").into(),
            &["has no kind"],
        ),
        (
            FIRST.replace("50-greeter", "50_Greeter").into(),
            &["a.yaml:4", "lower-case"],
        ),
        (
            r#"{"ignition": {"version": "3.4.0"}}"#.into(),
            &["bare Ignition config"],
        ),
        (
            FIRST.replace("  labels", "\u{a0}\u{a0}labels").into(),
            &["a.yaml:5", "no-break space"],
        ),
        (
            FIRST
                .replace("      version", "    \u{a0}\u{a0}version")
                .replace("      units", "\u{a0}     units")
                .into(),
            &["no-break space"],
        ),
        ("just some words".into(), &["not a manifest"]),
        (
            [file("a", "mode: 0600"), file("a", "mode: 0640")]
                .concat()
                .into(),
            &["a.yaml:2 defines this object differently"],
        ),
    ];
    for (text, words) in cases {
        assert_refused(&Repository::with(text).refit("validate -f a.yaml"), words);
    }
    let empty = Repository::new();
    assert_refused(
        &empty.refit("validate -f gone.yaml"),
        &["gone.yaml", "No such file"],
    );
    assert_refused(&empty.refit("render -f ."), &["has no manifests"]);
    assert_refused(
        &Repository::with(FIRST).refit("render -f . --pool gpu"),
        &["no pool gpu"],
    );
    assert_eq!(empty.refit("validate").code, 2);
}

#[test]
fn the_examples_are_valid_and_cost_what_they_say() {
    let repository = Repository::new();
    symlink(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples"),
        repository.path().join("examples"),
    )
    .unwrap();
    let output = repository.refit("validate --strict -f examples");
    assert_eq!((output.code, &*output.stderr), (0, ""));
    for (example, expected) in [
        ("service.yaml", Disruption::Restart),
        ("timer.yaml", Disruption::Restart),
        ("sudoers.yaml", Disruption::None),
        ("hosts.yaml", Disruption::None),
        ("containerd.yaml", Disruption::Restart),
        ("time-servers.yaml", Disruption::Restart),
        ("sysctls.yaml", Disruption::Reload),
        ("registry-mirror.yaml", Disruption::None),
        ("certificate-authority.bu", Disruption::Restart),
        ("huge-pages.yaml", Disruption::Reboot),
        ("ssh-keys.yaml", Disruption::None),
        ("max-pods.yaml", Disruption::Restart),
        ("gpu-pool.yaml", Disruption::Reboot),
    ] {
        let (_, config) = repository.render(&format!("-f examples/{example}"));
        let plan = plan(
            &NodeConfig::default(),
            &config,
            &NodeDisruptionPolicy::default(),
        );
        assert_eq!(
            (plan.is_empty(), plan.disruption()),
            (false, expected),
            "{example}"
        );
    }
}
