//! What a node can do to put a change into effect.

use serde::{Deserialize, Serialize};

use crate::config::UnitName;

/// How much an update disturbs a node, least first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Disruption {
    #[default]
    None,
    Reload,
    Restart,
    Drain,
    Reboot,
}

/// A service, by its role where distributions name it differently.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "camelCase")]
pub enum Service {
    #[display("the kubelet")]
    Kubelet,
    /// containerd or CRI-O, whichever the kubelet uses.
    #[display("the container runtime")]
    ContainerRuntime,
    /// The first of these units that is running. None need be.
    #[display("{} if running", _0.join(" or "))]
    Running(Vec<String>),
    /// A unit that the user named, which must exist.
    Unit(UnitName),
    /// The pod of the manifest with this name. The kubelet restarts it unasked.
    #[display("the static pod in {_0}")]
    StaticPod(String),
}

/// A directory of rules that a program puts into effect, in the order in which a boot does.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[serde(rename_all = "camelCase")]
pub enum Rules {
    #[display("rebuild the cache of libraries")]
    Libraries,
    #[display("load the kernel modules")]
    Modules,
    #[display("create the accounts of sysusers.d")]
    Sysusers,
    #[display("create the paths of tmpfiles.d")]
    Tmpfiles,
    #[display("apply the udev rules")]
    Udev,
    #[display("load the audit rules")]
    Audit,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    #[display("drain")]
    Drain,
    #[display("reload systemd")]
    DaemonReload,
    #[display("update the trusted certificates")]
    UpdateTrust,
    #[display("apply the sysctls")]
    ApplySysctls,
    #[display("reload {_0}")]
    Reload(Service),
    #[display("restart {_0}")]
    Restart(Service),
    /// Remove the CPU and memory managers' state while the kubelet is stopped.
    #[display("reset the CPU and memory managers' state")]
    ResetKubeletState,
    /// Drain, then reboot.
    #[display("reboot")]
    Reboot,
    Load(Rules),
    #[display("start {_0}")]
    Start(UnitName),
    #[display("stop {_0}")]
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
