//! What a node can do to put a change into effect.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::config::UnitName;

/// How much an update disturbs a node, least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Disruption {
    #[default]
    None,
    Reload,
    Restart,
    Drain,
    Reboot,
}

/// A service, by its role where distributions name it differently.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Service {
    Kubelet,
    /// containerd or CRI-O, whichever the kubelet uses.
    ContainerRuntime,
    /// The first of these units that is running. None need be.
    Running(Vec<String>),
    /// A unit that the user named, which must exist.
    Unit(UnitName),
    /// The pod of the manifest with this name. The kubelet restarts it unasked.
    StaticPod(String),
}

/// A directory of rules that a program puts into effect, in the order in which a boot does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Rules {
    Libraries,
    Modules,
    Sysusers,
    Tmpfiles,
    Udev,
    Audit,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Drain,
    DaemonReload,
    /// Rebuild the system's bundle of trusted certificates.
    UpdateTrust,
    /// Load the sysctl files.
    ApplySysctls,
    Reload(Service),
    Restart(Service),
    /// Remove the CPU and memory managers' state while the kubelet is stopped.
    ResetKubeletState,
    /// Drain, then reboot.
    Reboot,
    Load(Rules),
    Start(UnitName),
    Stop(UnitName),
}

impl Action {
    pub fn disruption(&self) -> Disruption {
        match self {
            Self::DaemonReload
            | Self::UpdateTrust
            | Self::ApplySysctls
            | Self::Reload(_)
            | Self::Load(_) => Disruption::Reload,
            Self::Restart(_) | Self::Start(_) | Self::Stop(_) => Disruption::Restart,
            Self::Drain | Self::ResetKubeletState => Disruption::Drain,
            Self::Reboot => Disruption::Reboot,
        }
    }

    /// Whether a reboot leaves this action still to be done.
    pub fn needed_for_boot(&self) -> bool {
        matches!(
            self,
            Self::UpdateTrust
                | Self::Load(Rules::Libraries)
                | Self::ResetKubeletState
                | Self::Reboot
        )
    }

    /// The kubelet goes last: it depends on all the rest.
    pub(super) fn order(&self) -> (u8, Option<Rules>) {
        match self {
            Self::Stop(_) => (0, None),
            Self::Drain | Self::DaemonReload => (1, None),
            Self::Load(rules) => (2, Some(*rules)),
            Self::UpdateTrust | Self::ApplySysctls => (3, None),
            Self::ResetKubeletState => (5, None),
            Self::Restart(Service::Kubelet) => (6, None),
            Self::Reload(_) | Self::Restart(_) | Self::Start(_) => (4, None),
            Self::Reboot => (7, None),
        }
    }

    /// Whether `other` leaves this action nothing to do.
    pub(super) fn yields_to(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Restart(service) | Self::Reload(service), Self::Stop(unit)) => service.is(unit),
            (Self::Restart(service @ Service::Running(_)), Self::Restart(Service::Unit(unit))) => {
                service.is(unit)
            }
            (Self::Start(own), Self::Restart(Service::Unit(unit))) => own == unit,
            _ => false,
        }
    }
}

impl Service {
    fn is(&self, unit: &UnitName) -> bool {
        match self {
            Self::Unit(own) => own == unit,
            Self::Running(names) => *names == [&**unit],
            _ => false,
        }
    }
}

impl fmt::Display for Disruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Reload => "reload",
            Self::Restart => "restart",
            Self::Drain => "drain",
            Self::Reboot => "reboot",
        })
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kubelet => f.write_str("the kubelet"),
            Self::ContainerRuntime => f.write_str("the container runtime"),
            Self::Running(units) => write!(f, "{} if running", units.join(" or ")),
            Self::Unit(name) => name.fmt(f),
            Self::StaticPod(file) => write!(f, "the static pod in {file}"),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drain => f.write_str("drain"),
            Self::DaemonReload => f.write_str("reload systemd"),
            Self::UpdateTrust => f.write_str("update the trusted certificates"),
            Self::ApplySysctls => f.write_str("apply the sysctls"),
            Self::Reload(service) => write!(f, "reload {service}"),
            Self::Restart(service) => write!(f, "restart {service}"),
            Self::ResetKubeletState => f.write_str("reset the CPU and memory managers' state"),
            Self::Reboot => f.write_str("reboot"),
            Self::Start(unit) => write!(f, "start {unit}"),
            Self::Stop(unit) => write!(f, "stop {unit}"),
            Self::Load(rules) => f.write_str(match rules {
                Rules::Libraries => "rebuild the cache of libraries",
                Rules::Modules => "load the kernel modules",
                Rules::Sysusers => "create the accounts of sysusers.d",
                Rules::Tmpfiles => "create the paths of tmpfiles.d",
                Rules::Udev => "apply the udev rules",
                Rules::Audit => "load the audit rules",
            }),
        }
    }
}
