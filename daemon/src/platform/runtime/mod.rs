//! The container runtime: its unit, its files, and which changes of them need a reboot.

mod containerd;
mod crio;

use anyhow::Result;
use refit_proto::{paths::is_within, plan::Component};
use toml::Table;

pub use self::containerd::why_file_reboots;
use crate::{store::operations::PathEdit, sys::Version, view::View};

/// Where a kubelet looks for the runtime unless it is told otherwise.
pub(super) const DEFAULT_SOCKET: &str = "/run/containerd/containerd.sock";

const RUNTIMES: [&Runtime; 3] = [&crio::CRIO, &DOCKER, &containerd::CONTAINERD];

pub struct Runtime {
    /// The name of the runtime's program.
    pub program: &'static str,
    pub unit: &'static str,
    /// A part of the socket's path that no other runtime's socket has.
    socket: &'static str,
    images: &'static str,
    /// The TOML file, and the dotted key in it, that can move `images`.
    images_setting: Option<(&'static str, &'static str)>,
    /// The files and directories that the runtime reads as it starts.
    config: &'static [&'static str],
    /// The parts of `config` that the runtime reads anew for each pull.
    pull_config: &'static [&'static str],
    /// Whether a later or earlier minor version can take over running containers.
    survives_upgrade: bool,
}

const DOCKER: Runtime = Runtime {
    program: "cri-dockerd",
    unit: "cri-docker.service",
    socket: "/cri-dockerd",
    images: "/var/lib/docker",
    images_setting: None,
    config: &[],
    pull_config: &[],
    survives_upgrade: true,
};

impl Runtime {
    /// `None` for an unknown runtime, and for a runtime that a distribution runs inside the kubelet's unit.
    pub fn at_socket(socket: &str) -> Option<&'static Self> {
        RUNTIMES
            .into_iter()
            .find(|runtime| socket.contains(runtime.socket))
    }

    pub fn of_program(path: &str) -> Option<&'static Self> {
        let name = crate::disk::file_name(path);
        RUNTIMES.into_iter().find(|runtime| runtime.program == name)
    }

    /// Why going from one version to another takes a reboot, whatever a policy says.
    /// After an undo, the old version may lose track of the containers too.
    pub fn why_upgrade_reboots(&self, before: Version, after: Version) -> Option<String> {
        (!self.survives_upgrade && before.series() != after.series()).then(|| {
            format!(
                "{} {after} takes a reboot: it may not manage the containers that {before} started",
                self.program
            )
        })
    }
}

/// A file that is missing or does not parse has no settings.
fn settings(view: &View, path: &str) -> Result<Table> {
    Ok(view
        .text(path)?
        .unwrap_or_default()
        .parse()
        .unwrap_or_default())
}

/// Where the runtime at this socket keeps its images.
pub(super) fn image_directory(view: &View, socket: &str) -> Result<String> {
    let runtime = Runtime::at_socket(socket).unwrap_or(&containerd::CONTAINERD);
    let Some((file, key)) = runtime.images_setting else {
        return Ok(runtime.images.to_owned());
    };
    let settings = toml::Value::Table(settings(view, file)?);
    let value = key
        .split('.')
        .try_fold(&settings, |table, part| table.get(part));
    let named = value
        .and_then(toml::Value::as_str)
        .filter(|path| path.starts_with('/'));
    Ok(named.unwrap_or(runtime.images).to_owned())
}

/// Whether a mistake in the file can keep pods from getting a network.
pub fn affects_pod_network(path: &str) -> bool {
    let is_among = |places: &[&str]| places.iter().any(|place| is_within(path, place));
    is_among(&["/etc/cni", "/opt/cni"])
        || Component::at_path(path) == Some(Component::CniPlugin)
        || RUNTIMES
            .iter()
            .any(|runtime| is_among(runtime.config) && !is_among(runtime.pull_config))
}

/// The flag with which a helper of the runtime prints its version.
pub fn version_flag(helper: &str) -> &'static str {
    if helper.contains("-shim") {
        "-v"
    } else {
        "--version"
    }
}

/// Refuses the settings of a ContainerRuntimeConfig where they would have no effect.
pub fn refuse_ineffective(desired: &View, edits: &[PathEdit], socket: Option<&str>) -> Result<()> {
    if socket.is_some_and(|socket| socket.contains(containerd::CONTAINERD.program)) {
        containerd::refuse_settings_for_crio(desired)?;
    }
    crio::refuse_overridden(desired, edits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_tells_the_unit() {
        for (socket, unit) in [
            (DEFAULT_SOCKET, Some("containerd.service")),
            ("/var/run/crio/crio.sock", Some("crio.service")),
            ("/run/cri-dockerd.sock", Some("cri-docker.service")),
            ("/run/k3s/containerd/containerd.sock", None),
        ] {
            assert_eq!(Runtime::at_socket(socket).map(|runtime| runtime.unit), unit);
        }
    }

    #[test]
    fn the_settings_of_registries_do_not_affect_the_pod_network() {
        for (path, expected) in [
            ("/etc/containerd/config.toml", true),
            ("/etc/containerd/certs.d/docker.io/hosts.toml", false),
            ("/etc/crio/crio.conf.d/10-a.conf", true),
            ("/etc/cni/net.d/10-a.conflist", true),
            ("/etc/motd", false),
        ] {
            assert_eq!(affects_pod_network(path), expected, "{path}");
        }
    }
}
