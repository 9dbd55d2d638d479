//! Users' files, and `refit` run on them. The lab's tests of input use this module too.

#![allow(dead_code, reason = "each of the two harnesses uses a part")]

pub mod butane;
pub mod pitfalls;

use std::{fs, path::Path, process::Command};

use refit_proto::{api::MachineConfig, config::NodeConfig, render};
use serde_json::Value;
use tempfile::TempDir;

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A directory of a user's files, in which `refit` runs with no cluster.
pub struct Repository(TempDir);

impl Repository {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With one file, `a.yaml`.
    pub fn with(manifests: impl AsRef<[u8]>) -> Self {
        let repository = Self::new();
        repository.write("a.yaml", manifests);
        repository
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn run(&self, command: &mut Command) -> Output {
        let output = command
            .current_dir(self.path())
            .env_clear()
            .output()
            .unwrap();
        Output {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    pub fn refit(&self, args: &str) -> Output {
        self.run(Command::new(crate::program()).args(args.split(' ')))
    }

    /// The name and the meaning of what `refit render` prints.
    #[track_caller]
    pub fn render(&self, args: &str) -> (String, NodeConfig) {
        let output = self.refit(&format!("render -o json {args}"));
        assert_eq!(output.code, 0, "{}", output.stderr);
        let rendered: MachineConfig = serde_json::from_str(&output.stdout).unwrap();
        let config = render::decode(&rendered).unwrap();
        (rendered.metadata.name.unwrap(), config)
    }

    /// The problems that `refit validate` finds in the whole directory.
    pub fn problems(&self) -> Vec<Value> {
        let output = self.refit("validate -f . -o json");
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(
            output.code,
            i32::from(report["valid"] != true),
            "{output:#?}"
        );
        report["problems"].as_array().unwrap().clone()
    }
}

#[track_caller]
pub fn assert_says(text: &str, expected: &[&str]) {
    for part in expected {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

#[track_caller]
pub fn assert_refused(output: &Output, expected: &[&str]) {
    assert_eq!((output.code, &*output.stdout), (1, ""), "{}", output.stderr);
    assert_says(&output.stderr, expected);
}

pub const HEAD: &str = "apiVersion: machineconfiguration.openshift.io/v1";

/// A MachineConfig for `worker`, as text, so that its YAML stays as it is written.
pub fn machine_config(name: &str, spec: &str) -> String {
    let labels = "{machineconfiguration.openshift.io/role: worker}";
    format!(
        "---\n{HEAD}\nkind: MachineConfig\nmetadata: {{name: {name}, labels: {labels}}}\nspec: {{{spec}}}\n"
    )
}

/// The same with these sections of an Ignition 3 config.
pub fn ignition(name: &str, sections: &str) -> String {
    machine_config(
        name,
        &format!("config: {{ignition: {{version: 3.4.0}}, {sections}}}"),
    )
}

/// The same with the one file `/etc/a`.
pub fn file(name: &str, members: &str) -> String {
    ignition(
        name,
        &format!("storage: {{files: [{{path: /etc/a, {members}}}]}}"),
    )
}

/// A KubeletConfig or a ContainerRuntimeConfig for `worker`.
pub fn for_worker(kind: &str, name: &str, spec: &str) -> String {
    let selector = "{matchLabels: {pools.operator.machineconfiguration.openshift.io/worker: ''}}";
    format!(
        "---\n{HEAD}\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{machineConfigPoolSelector: {selector}, {spec}}}\n"
    )
}

pub fn kubelet(name: &str, settings: &str) -> String {
    for_worker(
        "KubeletConfig",
        name,
        &format!("kubeletConfig: {{{settings}}}"),
    )
}

/// A pool that selects the configs of its own role, with further members of its spec.
pub fn pool(name: &str, spec: &str) -> String {
    let label = format!("pools.operator.machineconfiguration.openshift.io/{name}: ''");
    format!(
        "---\n{HEAD}\nkind: MachineConfigPool\nmetadata: {{name: {name}, labels: {{{label}}}}}\nspec: {{\
        machineConfigSelector: {{matchLabels: {{machineconfiguration.openshift.io/role: {name}}}}}, \
        nodeSelector: {{matchLabels: {{node-role.kubernetes.io/{name}: ''}}}}, {spec}}}\n"
    )
}

/// A MachineConfig of files, each a path and its text.
pub fn files(name: &str, files: &[(&str, &str)]) -> String {
    let files = files
        .iter()
        .map(|(path, text)| serde_json::json!({"path": path, "text": text}));
    machine_config(name, &format!("files: {}", files.collect::<Value>()))
}
