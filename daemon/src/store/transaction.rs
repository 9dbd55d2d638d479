//! One update as data: all that it takes to do it or to undo it, with no
//! cluster, no settings file and no config to consult.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use refit_proto::api::{self, CheckId};
use serde::{Deserialize, Serialize};

use super::operations::{Operation, Packages};
use crate::disk::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    /// The [`super::Record`] that a commit makes current.
    pub record: Digest,
    pub operations: Vec<Operation>,
    pub disruption: Disruption,
    /// The mount points that the operations write to.
    pub mounts: BTreeSet<String>,
    /// The mount points that the operations need only while units are stopped.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub activation_mounts: BTreeSet<String>,
    /// `None` under `--root`.
    pub trial: Option<Trial>,
    pub reboot_when: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Disruption {
    None,
    Drain,
    /// A drain, and then a reboot.
    Reboot,
}

impl Disruption {
    pub fn of(drains: bool, reboots: bool) -> Self {
        match (drains, reboots) {
            (_, true) => Self::Reboot,
            (true, false) => Self::Drain,
            (false, false) => Self::None,
        }
    }
}

impl Transaction {
    pub fn drains(&self) -> bool {
        self.disruption != Disruption::None
    }

    pub fn reboots(&self) -> bool {
        self.disruption == Disruption::Reboot
    }

    pub fn packages(&self) -> Option<&Packages> {
        self.operations
            .iter()
            .find_map(|operation| match operation {
                Operation::Packages(packages) => Some(packages),
                _ => None,
            })
    }

    pub fn is_empty(&self) -> bool {
        self.operations.is_empty() && !self.reboots()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub timeout: Duration,
    pub reboot_timeout: Duration,
    /// How long other programs' shutdown locks may delay the reboot.
    pub inhibitor_timeout: Duration,
    /// How long every check must pass without a break.
    pub stable_for: Duration,
    /// What to check on the old config, and on the new.
    pub before: Probes,
    pub after: Probes,
    /// The checks that failed before the update.
    pub excused: BTreeSet<String>,
    /// By check, the version of a static pod that the update replaces.
    pub replaced: BTreeMap<String, String>,
    /// Whether a cluster gave the order, and so must be reachable afterwards.
    pub from_cluster: bool,
    /// `None` if pods are not checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workloads: Option<Workloads>,
    /// After how long a hang the hardware watchdog resets the node. `None` if it is not used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watchdog: Option<Duration>,
    /// Whether a unit may leave behind what only a reboot removes, such as firewall rules.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undo_may_reboot: bool,
    /// The checks that passed before the update. One of them that cannot be made afterwards has failed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub passed: BTreeSet<String>,
    /// The checks that the pool has turned off.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub skip: BTreeSet<CheckId>,
    /// Whether the node is the first of its rollout, and so makes every check.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_first: bool,
    /// Whether a watch follows if the update is kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_watched: bool,
    #[serde(default, skip_serializing_if = "Connections::is_empty")]
    pub connections: Connections,
}

/// What the host could use before the update, and so must be able to use after it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connections {
    /// The host names that resolved.
    pub names: Vec<String>,
    /// The address of the Service `default/kubernetes`.
    pub service: Option<SocketAddr>,
    pub pulls: Vec<Pull>,
}

impl Connections {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pull {
    /// `REGISTRY/REPOSITORY@DIGEST`.
    pub image: String,
    pub answer: PullAnswer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PullAnswer {
    Pulled,
    /// The image needs a login that only its pods have, or the registry no longer has the image.
    Refused,
    RateLimited,
}

/// The probe pod from before the update, which runs through the trial.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OldPod {
    pub job: String,
    pub address: IpAddr,
}

/// What worked for pods before the update, and so must work after it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workloads {
    /// How long the kubelet must have run before its lack of pressure means anything.
    pub pressure_delay: Duration,
    /// The pressure and network conditions that the Node had already.
    pub conditions: BTreeSet<String>,
    /// Whether a new pod started, and whether it reached a Service and its name server.
    pub new_pod: bool,
    pub service: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dns: bool,
    pub pods: Vec<StayingPod>,
    /// The least that must stay allocatable, in thousandths of each resource's unit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub room: BTreeMap<String, u64>,
    /// The checks in which the agent reached the node, or had yet to answer.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub reached: BTreeSet<CheckId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_pod: Option<OldPod>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StayingPod {
    /// `NAMESPACE/NAME`.
    pub name: String,
    pub uid: String,
    /// `UID/REVISION` of the DaemonSet that owns it.
    pub daemon_set: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probes {
    pub node: String,
    pub kubelet: Option<Kubelet>,
    /// The units that the update changes, reloads or restarts.
    pub units: BTreeSet<String>,
    pub checks: Vec<PoolCheck>,
    /// Whether to make only the checks that cost the cluster nothing.
    #[serde(skip)]
    pub spares_api_server: bool,
}

impl Probes {
    /// Only the checks of the kubelet, the runtime and the Node.
    pub fn without_unit_checks(&self) -> Self {
        Self {
            node: self.node.clone(),
            kubelet: self.kubelet.clone(),
            ..Self::default()
        }
    }
}

/// One of the pool's own checks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolCheck {
    pub name: String,
    /// `None` if the pool gave nothing that this release can run.
    pub probe: Option<Probe>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Probe {
    Unit(String),
    Command {
        program: String,
        arguments: Vec<String>,
    },
    Url(String),
}

impl From<&api::Check> for PoolCheck {
    fn from(check: &api::Check) -> Self {
        let command_line = check.command.as_ref().map(|words| words.join(" "));
        let names = [&check.name, &check.unit, &command_line, &check.url];
        let words = check.command.as_deref().and_then(<[_]>::split_first);
        let command = words.map(|(program, arguments)| Probe::Command {
            program: program.clone(),
            arguments: arguments.to_vec(),
        });
        let (unit, url) = (check.unit.clone(), check.url.clone());
        Self {
            name: names
                .into_iter()
                .flatten()
                .next()
                .cloned()
                .unwrap_or_default(),
            probe: unit.map(Probe::Unit).or(command).or(url.map(Probe::Url)),
        }
    }
}

/// How a node's kubelet is set up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kubelet {
    pub unit: String,
    pub kubeconfig: String,
    pub root_dir: String,
    pub healthz: Option<String>,
    pub runtime_socket: String,
    pub runtime_unit: Option<String>,
    pub static_pods: Option<String>,
    /// The `--config-dir` that its unit passes.
    pub config_dir: Option<String>,
    pub max_pods: i64,
    /// The proxy variables that its unit sets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub proxies: BTreeMap<String, String>,
    /// What the Node must report, after an update that replaces the kubelet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential_providers: Option<CredentialProviders>,
}

impl Kubelet {
    /// Whether the unit is the kubelet's or its runtime's.
    pub fn has_unit(&self, unit: &str) -> bool {
        self.unit == unit || self.runtime_unit.as_deref() == Some(unit)
    }
}

/// Where the kubelet's plugins for registries' logins are configured, and where their programs are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CredentialProviders {
    pub config: String,
    pub directory: String,
}
