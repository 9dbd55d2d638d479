//! `refitd apply` and `recover` on real directories, as a user runs them.
#![cfg(test)]

mod accounts;
mod apply;
mod blocks;
mod downloads;
mod formats;
mod inspect;
mod meaning;
mod platforms;
mod preview;
mod values;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use serde_json::{Value, json};
use tempfile::TempDir;

/// A tree to change, with a place for manifests beside it.
struct Root(TempDir);

impl Root {
    fn new() -> Self {
        let root = Self(TempDir::new().unwrap());
        fs::create_dir_all(root.path("etc")).unwrap();
        root
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join("root").join(path)
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn refitd(&self, command: &str) -> Command {
        let mut refitd = Command::new(env!("CARGO_BIN_EXE_refitd"));
        refitd.arg(command).arg("--root").arg(self.path(""));
        refitd
    }

    fn applying(&self, manifest: &Value) -> Command {
        let file = self.0.path().join("manifest.json");
        fs::write(&file, manifest.to_string()).unwrap();
        let mut refitd = self.refitd("apply");
        refitd.arg("-f").arg(file);
        refitd
    }

    fn apply(&self, manifest: &Value) -> String {
        succeeds(&mut self.applying(manifest))
    }

    /// Every path but those in `/var`, where the state is.
    fn snapshot(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let mut all = BTreeMap::new();
        walk(&self.path(""), &mut all);
        all.retain(|path, _| !path.starts_with(self.path("var")));
        all
    }
}

fn walk(directory: &Path, all: &mut BTreeMap<PathBuf, (u32, Vec<u8>)>) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let found = path.symlink_metadata().unwrap();
        let contents = match fs::read_link(&path) {
            Ok(target) => target.into_os_string().into_encoded_bytes(),
            Err(_) if found.is_file() => fs::read(&path).unwrap(),
            Err(_) => {
                walk(&path, all);
                Vec::new()
            }
        };
        all.insert(path, (found.mode(), contents));
    }
}

fn ends_with(code: i32, command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    output
}

fn succeeds(command: &mut Command) -> String {
    String::from_utf8(ends_with(0, command).stdout).unwrap()
}

fn fails(command: &mut Command) -> String {
    String::from_utf8(ends_with(1, command).stderr).unwrap()
}

fn config(mut ignition: Value) -> Value {
    ignition["ignition"] = json!({"version": "3.4.0"});
    machine_config(json!({"config": ignition}))
}

fn machine_config(spec: Value) -> Value {
    json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfig",
        "metadata": {"name": "50-test", "labels": {"machineconfiguration.openshift.io/role": "worker"}},
        "spec": spec,
    })
}

fn files<'a>(paths: impl IntoIterator<Item = &'a str>, text: &str) -> Value {
    let file = |path| json!({"path": path, "mode": 0o600, "contents": {"source": format!("data:,{text}")}});
    config(json!({"storage": {"files": paths.into_iter().map(file).collect::<Vec<_>>()}}))
}

/// A KubeletConfig or a ContainerRuntimeConfig.
fn for_workers(kind: &str, mut spec: Value) -> Value {
    let label = json!({"pools.operator.machineconfiguration.openshift.io/worker": ""});
    spec["machineConfigPoolSelector"] = json!({"matchLabels": label});
    let version = "machineconfiguration.openshift.io/v1";
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}, "spec": spec})
}

fn max_pods() -> Value {
    for_workers("KubeletConfig", json!({"kubeletConfig": {"maxPods": 200}}))
}
