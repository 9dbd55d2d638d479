//! What `refit validate` finds, and how it says so.

use serde_json::json;

use super::*;

const FAULTY: &str = "apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: faulty
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  kernelArgs: [quiet]
  fips: maybe
  config:
    ignition:
      version: 3.4.0
    storage:
      files:
        - path: /etc/good
        - path: /etc/bad
          mode: 755
    systemd:
      units:
        - name: a.service
          contents: |
            [Service]
            ExecStart /bin/true
---
broken: a: b
---
apiVersion: machineconfiguration.openshift.io/v1
kind: KubeletConfig
metadata:
  name: typos
spec:
  machineConfigPoolSelector:
    matchLabels:
      pools.operator.machineconfiguration.openshift.io/worker: ''
  podPidsLimit: 4096
  kubeletConfig:
    maxPod: 200
    evictionHard:
      memory.available: 1 GB
";

#[test]
fn every_problem_is_reported_at_once_with_its_place() {
    let repository = Repository::with(FAULTY);
    let problems = repository.problems();
    let places: Vec<_> = problems
        .iter()
        .map(|p| json!([p["line"], p["severity"], p["field"]]))
        .collect();
    let expected = json!([
        [8, "error", "spec.kernelArgs"],
        [9, "error", "spec.fips"],
        [17, "error", "spec.config.storage.files[1].mode"],
        [21, "error", "spec.config.systemd.units[0].contents"],
        [25, "error", ""],
        [35, "error", "spec.podPidsLimit"],
        [37, "error", "spec.kubeletConfig.maxPod"],
        [
            39,
            "error",
            "spec.kubeletConfig.evictionHard.memory.available"
        ],
    ]);
    assert_eq!(json!(places), expected);
    assert!(problems.iter().all(|problem| problem["remedy"] != ""));
    let typo = json!({
        "file": "./a.yaml",
        "line": 37,
        "severity": "error",
        "object": {"kind": "KubeletConfig", "name": "typos"},
        "field": "spec.kubeletConfig.maxPod",
        "message": "unknown kubelet setting maxPod",
        "remedy": "did you mean maxPods?",
    });
    assert_eq!(problems[6], typo);
    let text = "a.yaml:37: error: KubeletConfig/typos: spec.kubeletConfig.maxPod: \
        unknown kubelet setting maxPod\n  fix: did you mean maxPods?\n";
    assert_refused(&repository.refit("validate -f a.yaml"), &[text, "8 errors"]);
}

#[test]
#[rustfmt::skip]
fn what_refit_cannot_do_is_refused_by_name() {
    let spec = |spec: &str| machine_config("a", spec);
    let storage = |members: &str| ignition("a", &format!("storage: {{{members}}}"));
    let unit = |members: &str| ignition("b", &format!("systemd: {{units: [{{{members}}}]}}"));
    let policy = |rule: &str| format!(
        "apiVersion: operator.openshift.io/v1\nkind: MachineConfiguration\nmetadata: {{name: cluster}}\n\
        spec: {{nodeDisruptionPolicy: {{files: [{{path: /etc/a, actions: [{rule}]}}]}}}}"
    );
    let cases: [(String, &[&str]); _] = [
        (spec("osImageURL: example.com/os"), &["osImageURL is not supported"]),
        (spec("extensions: [sandboxed-containers]"), &["no package", "sandboxed-containers"]),
        (spec("kernelType: 64k-pages"), &["spec.kernelType", "spec.packages"]),
        (spec("kernelType: real-time"), &["did you mean realtime?"]),
        (spec("fips: true"), &["fips is not supported"]),
        (spec("kernelArguments: ['a=\"b']"), &["quote is not closed"]),
        (spec("config: {ignition: {version: 3.9.0}}"), &["version 3.9.0 is not supported"]),
        (spec("config: {ignition: {version: 3.4.0, config: {merge: [{source: 'data:,{}'}]}}}"), &["does not merge"]),
        (spec("config: {ignition: {version: 2.2.0}, storage: {files: [{path: /etc/a}]}}"), &["filesystem: root"]),
        (storage("disks: [{device: /dev/sdb}]"), &["storage.disks", "running node"]),
        (storage("luks: [{name: data}]"), &["storage.luks"]),
        (storage("files: [{path: etc/a}]"), &["not absolute"]),
        (storage("files: [{path: /etc/../a}]"), &["not a plain path"]),
        (storage("files: [{path: /etc/kubernetes/kubelet.conf}]"), &["credentials"]),
        (storage("files: [{path: /var/lib/refit/x}]"), &["Refit's own"]),
        (storage("files: [{path: /etc/a}, {path: /etc/a}]"), &["listed twice"]),
        (file("a", "contents: {source: 's3://example/a'}"), &["remote sources"]),
        (file("a", "contents: {source: 'https://example.com/a'}"), &["needs a hash"]),
        (file("a", "append: [{source: 'data:,x'}]"), &["append"]),
        (file("a", "contents: {source: 'data:,x', verification: {hash: sha256-00}}"), &["do not match the hash"]),
        (ignition("a", "passwd: {users: [{name: a, groups: [wheel]}]}"), &["add `shouldExist: true`"]),
        (unit("name: chronyd"), &["not a unit name"]),
        (unit("name: refit-guard.service, mask: true"), &["Refit's own"]),
        (unit("name: a.service, contents: 'Type=simple'"), &["before any section"]),
        (file("a", "") + &ignition("b", "storage: {files: [{path: /etc/a/b}]}"), &["lies below /etc/a", "MachineConfig/a"]),
        (
            storage("files: [{path: /etc/systemd/system/a.service}]") + &unit("name: a.service, mask: true"),
            &["also written as a unit", "MachineConfig/b"],
        ),
        (pool("p", "maxUnavailble: 2"), &["did you mean maxUnavailable?"]),
        (pool("p", "waves: [1]"), &["move it under rollout"]),
        (pool("p", "rollout: {gates: [{name: a}]}"), &["gates[0]", "exactly one"]),
        (pool("p", "rollout: {windows: [{start: '22:00', end: '04:00', timeZone: Mars/Olympus}]}"), &["Mars/Olympus"]),
        (policy("{type: Restart}"), &["restart.serviceName"]),
        (policy("{type: Reboot}, {type: Drain}"), &["must stand alone"]),
    ];
    for (manifests, words) in cases {
        assert_refused(&Repository::with(manifests).refit("validate -f a.yaml"), words);
    }
}

#[test]
fn an_override_warns_and_a_custom_pools_own_config_wins() {
    let own = file("10-own", "contents: {source: 'data:,own'}").replace("worker", "gpu");
    let repository = Repository::with(
        file(
            "99-shared",
            "mode: 0600, contents: {source: 'data:,shared'}",
        ) + &own,
    );
    let output = repository.refit("validate -f a.yaml");
    assert_eq!(
        (output.code, &*output.stdout),
        (0, "valid: 2 objects, 2 warnings\n")
    );
    assert_says(
        &output.stderr,
        &["overrides /etc/a of MachineConfig/99-shared", "no pool gpu"],
    );
    assert_eq!(repository.refit("validate --strict -f a.yaml").code, 1);
    assert_eq!(
        repository.render("-f . --pool gpu").1.file("/etc/a"),
        Some(&b"own"[..])
    );
    assert_eq!(
        repository.render("-f .").1.file("/etc/a"),
        Some(&b"shared"[..])
    );
}

#[test]
fn messages_hold_no_contents_and_no_escape_codes() {
    let manifests = [
        file("a", "contents: {source: 'data:,hunter2%'}"),
        ignition(
            "b",
            "systemd: {units: [{name: a.service, contents: hunter2}]}",
        ),
        ignition(
            "c",
            "passwd: {users: [{name: a, passwordHash: 'hunter2:'}]}",
        ),
        ignition("d", r#"storage: {files: [{path: "/a\e[2J"}]}, "\e[2J": 1"#),
    ];
    let output = Repository::with(manifests.concat()).refit("validate -f a.yaml");
    assert_refused(&output, &["4 errors", r"\u{1b}[2J"]);
    assert!(
        !output.stderr.contains("hunter2") && !output.stderr.contains('\x1b'),
        "{}",
        output.stderr
    );
}

#[test]
#[rustfmt::skip]
fn what_will_have_no_effect_draws_a_warning() {
    let at = |path: &str, text: &str| machine_config("a", &format!("files: [{{path: {path}, text: \"{text}\"}}]"));
    let enabled = |name: &str, install: &str| machine_config("a", &format!(
        "units: [{{name: '{name}', enabled: true, text: \"[Service]\\nExecStart=true\\n{install}\"}}]"
    ));
    for (manifests, words) in [
        (at("/run/a", "x"), "lost at the next boot"),
        (at("/usr/local/share/ca-certificates/a.pem", "x"), "end the name in .crt"),
        (at("/etc/sysctl.d/a", "x"), "end the name in .conf"),
        (at("/etc/sudoers.d/a.conf", "x"), "sudo skips"),
        (at("/etc/sudoers.d/a.conf, block: a", "x"), "sudo skips"),
        (at("/run/a, block: a", "x"), "lost at the next boot"),
        (at("/etc/systemd/system/a.d/a.conf", "x"), "did you mean a.service.d?"),
        (at("/etc/ssh/sshd_config, block: a", "x"), "write a file in /etc/ssh/sshd_config.d"),
        (machine_config("a", "files: [{path: /etc/a/*, absent: true}]"), "not a pattern"),
        (enabled("a.service", "[Install]\\nWantedBy=a.target").replace("enabled: true, ", ""), "add `enabled: true`"),
        (at("/etc/cron.d/a", "x"), "no line break"),
        (at("/etc/cron.d/a", "0 * * * * /bin/true\\n"), "needs a user"),
        (at("/etc/systemd/journald.conf.d/a.conf", "SystemMaxUse=1G"), "before any section"),
        (at("/etc/hosts", "192.0.2.10 a"), "lacks localhost"),
        (at("/etc/sudoers", "root ALL=(ALL) ALL"), "nothing reads /etc/sudoers.d"),
        (at("/usr/local/bin/a", "#!/bin/sh"), "not executable"),
        (enabled("a@.service", "[Install]\\nWantedBy=multi-user.target"), "only its instances"),
        (enabled("a@x.service", ""), "no [Install] section"),
        (enabled("a.service", "[Install]\\nWantedBy=multiuser.target"), "did you mean multi-user.target?"),
        (enabled("a.service", "[Install]\\nWantedBy=multi-user"), "not a unit"),
        (kubelet("a", "evictionMaxPodGracePeriodSeconds: 60"), "write evictionMaxPodGracePeriod"),
    ] {
        let output = Repository::with(manifests).refit("validate -f a.yaml");
        assert_eq!(output.code, 0, "{}", output.stderr);
        assert_says(&output.stderr, &["warning", words]);
    }
}
