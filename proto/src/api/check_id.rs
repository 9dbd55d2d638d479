//! The checks that protect a node. The trial, the watch, the soak, the check
//! of a boot and `refit check` all make these and no others.

use schemars::{Schema, SchemaGenerator, json_schema};

use crate::named_enum::named_enum;

named_enum!(
    /// A check, by the name that `refit check` shows and `trial.skip` takes. The most basic come first.
    #[derive(PartialOrd, Ord)]
    CheckId {
        Boot, Files, Units, Runtime, Kubelet, ApiServer, Node, StaticPods, Daemon,
        NameResolution, HostService, ImagePull,
        Conditions, Room, NewPod, Service, Dns, OldPod, Pods,
        KubeletReached, PodReached, LargeAnswer,
        PoolChecks,
    }
);

/// Where the cause of a failed check can lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No outage elsewhere makes the check fail.
    OnNode,
    /// The check asks something outside the node, which may itself be down.
    MayBeOutside,
    /// The check may fail as a consequence of either kind of fault.
    Consequence,
}

impl CheckId {
    /// What a failure's reason calls the check. Journals store these words, so they must stay.
    pub fn label(self) -> &'static str {
        match self {
            Self::Boot => "boot",
            Self::Files => "files",
            Self::Units => "unit",
            Self::Runtime => "container runtime",
            Self::Kubelet => "kubelet",
            Self::ApiServer => "API server",
            Self::Node => "Node",
            Self::StaticPods => "static pod",
            Self::Daemon => "refitd",
            Self::NameResolution => "name resolution",
            Self::HostService => "Service from the host",
            Self::ImagePull => "image pull",
            Self::Conditions => "condition",
            Self::Room => "allocatable",
            Self::NewPod => "new pod",
            Self::Service => "Service",
            Self::Dns => "DNS",
            Self::OldPod => "old pod",
            Self::Pods => "pod",
            Self::KubeletReached => "reaching the kubelet",
            Self::PodReached => "reaching a pod",
            Self::LargeAnswer => "large answer",
            Self::PoolChecks => "check",
        }
    }

    /// What the check shows when it passes.
    pub fn shows(self) -> &'static str {
        match self {
            Self::Boot => "The boot has not ended in emergency mode",
            Self::Files => "After a reboot, the update's files are as written",
            Self::Units => "The units that the update changes have not failed",
            Self::Runtime => "The container runtime answers",
            Self::Kubelet => "The kubelet answers",
            Self::ApiServer => "The API server answers on a new connection",
            Self::Node => "The Node is Ready",
            Self::StaticPods => "The static pods run and are ready",
            Self::Daemon => "Refit's daemon reaches the cluster",
            Self::NameResolution => "The node resolves its API server and its registries",
            Self::HostService => "The host reaches the Service default/kubernetes",
            Self::ImagePull => "The runtime can pull from the node's registries",
            Self::Conditions => "The Node has no new pressure",
            Self::Room => "The node has room for the pods that it had",
            Self::NewPod => "A new pod starts and gets an address",
            Self::Service => "A new pod reaches a Service",
            Self::Dns => "A new pod looks up a Service's name",
            Self::OldPod => "A pod from before the update keeps its network",
            Self::Pods => "The pods that stayed are ready",
            Self::KubeletReached => "The API server reaches the kubelet, as for logs and exec",
            Self::PodReached => "Refit's agent reaches a pod on the node",
            Self::LargeAnswer => "Packets of full size reach that pod and come back",
            Self::PoolChecks => "The pool's own checks pass",
        }
    }

    pub fn fault(self) -> Fault {
        use CheckId::*;
        match self {
            Boot | Files | Units | Runtime | Kubelet | Conditions | Room => Fault::OnNode,
            ApiServer | NameResolution | ImagePull | Dns | KubeletReached | PodReached
            | LargeAnswer => Fault::MayBeOutside,
            Node | StaticPods | Daemon | HostService | NewPod | Service | OldPod | Pods
            | PoolChecks => Fault::Consequence,
        }
    }

    /// Whether `trial.workloads: false` turns the check off. The host's way to Services is a pod's work, too.
    pub fn needs_pods(self) -> bool {
        self == Self::HostService || (Self::Conditions..=Self::LargeAnswer).contains(&self)
    }

    /// A node that failed one of the other checks could not be sent a fix.
    pub fn can_be_skipped(self) -> bool {
        use CheckId::*;
        !matches!(self, Boot | Runtime | Kubelet | ApiServer | Node | Daemon)
    }

    pub fn skippable() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|id| id.can_be_skipped())
    }
}

pub(super) fn skip_schema(_: &mut SchemaGenerator) -> Schema {
    let names: Vec<_> = CheckId::skippable().map(CheckId::as_str).collect();
    json_schema!({"type": "array", "maxItems": 32, "items": {"type": "string", "enum": names}})
}
