//! containerd.

use anyhow::{Result, ensure};
use refit_proto::{paths::CRIO_DROP_IN_PREFIX, plan::is_containerd_file};
use toml::{Table, Value};

use super::Runtime;
use crate::view::View;

pub const CONTAINERD: Runtime = Runtime {
    program: "containerd",
    unit: "containerd.service",
    socket: "/run/containerd/",
    images: "/var/lib/containerd",
    images_setting: Some(("/etc/containerd/config.toml", "root")),
    config: &["/etc/containerd"],
    pull_config: &["/etc/containerd/certs.d"],
    survives_upgrade: false,
};

/// Containers that run on one value of these keys cannot be managed with another value.
const REBOOT_KEYS: [&str; 4] = ["root", "state", "snapshotter", "SystemdCgroup"];
const DEFAULTS: [&str; 4] = ["", CONTAINERD.images, "/run/containerd", "overlayfs"];

/// Why the change of a file takes a reboot, if the runtime cannot take it up under running containers.
pub fn why_file_reboots(before: &View, after: &View, path: &str) -> Result<Option<String>> {
    if !is_containerd_file(path) {
        return Ok(None);
    }
    let [before, after] = [before.text(path)?, after.text(path)?].map(Option::unwrap_or_default);
    Ok(changed_key(&before, &after).map(|key| format!("it changes containerd's {key}")))
}

/// A file that does not parse needs no reboot to fail.
fn changed_key(before: &str, after: &str) -> Option<&'static str> {
    let (before, after) = (before.parse().ok()?, after.parse().ok()?);
    REBOOT_KEYS
        .into_iter()
        .find(|key| values(&before, key) != values(&after, key))
}

/// The values of a key, at any depth, that are not the default.
fn values<'a>(table: &'a Table, key: &str) -> Vec<&'a Value> {
    let is_default = |value: &Value| {
        value.as_bool() == Some(false)
            || value.as_str().is_some_and(|text| DEFAULTS.contains(&text))
    };
    let own = table.get(key).filter(|value| !is_default(value));
    let inner = table
        .values()
        .filter_map(Value::as_table)
        .flat_map(|inner| values(inner, key));
    let mut found: Vec<_> = own.into_iter().chain(inner).collect();
    found.dedup();
    found
}

pub fn refuse_settings_for_crio(desired: &View) -> Result<()> {
    ensure!(
        !desired
            .managed_paths()
            .any(|path| path.starts_with(CRIO_DROP_IN_PREFIX)),
        "a ContainerRuntimeConfig is for CRI-O, and this node runs containerd; use a \
         MachineConfig with /etc/containerd/config.toml, or for pidsLimit and logSizeMax \
         a KubeletConfig with podPidsLimit and containerLogMaxSize"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_new_value_of_a_key_that_containers_depend_on_counts() {
        let cgroups = |value| format!("[plugins.cri.runc.options]\nSystemdCgroup = {value}\n");
        for (before, after, expected) in [
            ("", "root = '/data'", Some("root")),
            ("", "root = '/var/lib/containerd'", None),
            ("", &cgroups(false), None),
            (&cgroups(false), &cgroups(true), Some("SystemdCgroup")),
            ("root = '/data'", "root = '/data'\noom_score = 1", None),
            ("root = '/data'", "root = ", None),
        ] {
            assert_eq!(
                super::changed_key(before, after),
                expected,
                "{before} to {after}"
            );
        }
    }
}
