//! The parts of a pool's spec that its nodes act on by themselves.

use std::collections::BTreeSet;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CheckId, Duration, check_id::skip_schema};

/// How a node decides that an update is good.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    /// How long a node may take to be healthy after an update without a reboot. Default `3m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// How long a node may take to be healthy after it has booted. Default `10m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reboot_timeout: Option<Duration>,
    /// Checks that must pass besides the built-in ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub checks: Vec<Check>,
    /// `false` turns off the checks on pods and on the Node's pressure and network conditions. Default `true`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workloads: Option<bool>,
    /// How long a node goes on checking itself after its trial, and goes back if its config is to blame for a failure. The pool does not wait for this. Default `10m`; `0s` for no watch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch: Option<Duration>,
    /// Checks that do not count, by the names that `refit check` shows. Use this for a change that is meant to end something, such as the use of a registry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "skip_schema")]
    pub skip: Vec<CheckId>,
}

impl Trial {
    /// How far a fault that nothing resolves prolongs a watch.
    pub const LONGEST_WATCH_EXTENSION: std::time::Duration =
        std::time::Duration::from_secs(2 * 60 * 60);

    pub fn watch(&self) -> Duration {
        self.watch.unwrap_or(Duration::from_secs(10 * 60))
    }

    /// The checks that `skip` and `workloads` turn off.
    pub fn skipped(&self) -> BTreeSet<CheckId> {
        let is_off =
            |id: &CheckId| self.skip.contains(id) || id.needs_pods() && !self.checks_workloads();
        CheckId::skippable().filter(is_off).collect()
    }

    pub fn checks_workloads(&self) -> bool {
        self.workloads.unwrap_or(true)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(3 * 60))
    }

    pub fn reboot_timeout(&self) -> Duration {
        self.reboot_timeout.unwrap_or(Duration::from_secs(10 * 60))
    }
}

/// One check of a trial. Set exactly one of `unit`, `command` and `url`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("[has(self.unit), has(self.command), has(self.url)].filter(given, given).size() == 1")
    .message("set exactly one of unit, command and url"))]
pub struct Check {
    /// What a failure calls the check. Default: its unit, program or URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A systemd unit that must be active.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// A program and its arguments, run as root with no shell, that must exit 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub command: Option<Vec<String>>,
    /// An `http://` URL on the node's loopback that must answer with a status below 400.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^http://(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]{1,5})?(/.*)?$"))]
    pub url: Option<String>,
}

/// What nodes do when a managed path changes outside Refit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// `Report` (the default) names node and path; `Repair` also writes the path again.
    #[serde(default)]
    pub mode: DriftMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DriftMode {
    #[default]
    Report,
    Repair,
}

/// When a node asks for a reboot that no config calls for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RebootWhen {
    /// The node asks while this file exists. One that outlives the reboot asks again only after it has been removed.
    #[schemars(pattern(r"^/.*[^/]$"))]
    pub file_exists: String,
}
