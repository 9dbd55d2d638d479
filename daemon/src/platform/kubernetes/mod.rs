//! The Kubernetes distribution: how it starts the kubelet, where it keeps the kubelet's
//! files, and what it does to them in an upgrade.

pub mod control_plane;
pub mod drop_ins;
pub mod eviction;
mod kubeadm;
mod launch;
mod rancher;

use anyhow::Result;

pub use self::{
    kubeadm::{CONFIG_MAP, upgrade_files},
    launch::{Launch, flag, present},
};
use super::runtime;
use crate::view::View;

/// In the order in which a node is searched for their units.
const DISTRIBUTIONS: [&Distribution; 3] = [&GENERIC, &rancher::K3S, &rancher::RKE2];

/// Finds the kubelet's arguments in a tree, given the words of the unit's command.
type FindArguments = fn(&View, &[String]) -> Result<Vec<String>>;

struct Distribution {
    /// The units that may run the kubelet.
    units: &'static [&'static str],
    /// For a distribution whose own program starts the kubelet, and tells the kubelet's version.
    /// Such a distribution may install several of `units`, so only an enabled unit counts.
    embedded_arguments: Option<FindArguments>,
    /// The defaults of the kubelet's flags.
    kubeconfig: &'static str,
    config_dir: Option<&'static str>,
    runtime_socket: &'static str,
    /// Where the runtime at `runtime_socket` keeps its images, if the distribution decides that.
    images: Option<&'static str>,
    /// The default thresholds of `nodefs.available` and `imagefs.available`.
    eviction: [&'static str; 2],
    /// The first minor version of Kubernetes in which the kubelet reads drop-ins, if that is later than upstream's.
    drop_ins_since: Option<u32>,
}

/// A kubelet with a unit of its own, as kubeadm and most installers set it up.
const GENERIC: Distribution = Distribution {
    units: &["kubelet.service"],
    embedded_arguments: None,
    kubeconfig: "/etc/kubernetes/kubelet.conf",
    config_dir: None,
    runtime_socket: runtime::DEFAULT_SOCKET,
    images: None,
    eviction: ["10%", "15%"],
    drop_ins_since: None,
};

impl Distribution {
    fn of_unit(unit: &str) -> &'static Self {
        let known = DISTRIBUTIONS
            .into_iter()
            .find(|distribution| distribution.units.contains(&unit));
        known.unwrap_or(&GENERIC)
    }
}
