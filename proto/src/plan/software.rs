//! The programs that make a machine a node, and what a change of one costs.

use super::{Action, ChangeKind, Service, Subject, differences, policy::from_on_change};
use crate::config::{Download, Entry, NodeConfig, Source};

const PROGRAM_DIRECTORIES: &str =
    "/bin /opt/bin /sbin /usr/bin /usr/local/bin /usr/local/sbin /usr/sbin /var/usrlocal/bin";
const CNI_DIRECTORIES: &str = "/opt/cni/bin /usr/lib/cni /usr/libexec/cni";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Kubelet,
    /// containerd or CRI-O.
    Runtime,
    /// What the runtime runs for each pod: runc, or a shim.
    RuntimeHelper,
    CniPlugin,
    /// What only a person runs, such as kubeadm.
    Tool,
    Kernel,
}

impl Component {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "kubelet" => Self::Kubelet,
            "containerd" | "containerd.io" | "cri-o" | "crio" => Self::Runtime,
            "conmon" | "crun" | "runc" => Self::RuntimeHelper,
            _ if name.starts_with("containerd-shim") => Self::RuntimeHelper,
            "containerd-stress" | "crictl" | "ctr" | "kubeadm" | "kubectl" => Self::Tool,
            _ => return None,
        })
    }

    pub fn at_path(path: &str) -> Option<Self> {
        let (directory, name) = path.rsplit_once('/')?;
        let is_among = |list: &str| list.split(' ').any(|listed| listed == directory);
        if is_among(CNI_DIRECTORIES) {
            Some(Self::CniPlugin)
        } else {
            Self::named(name).filter(|_| is_among(PROGRAM_DIRECTORIES))
        }
    }

    /// What a package's name suggests. A node goes by the files in it.
    pub fn of_package(name: &str) -> Option<Self> {
        match name {
            "containernetworking-plugins" | "kubernetes-cni" => Some(Self::CniPlugin),
            "cri-tools" | "kubernetes-client" => Some(Self::Tool),
            _ if name.starts_with("linux-image") => Some(Self::Kernel),
            _ => Self::named(name),
        }
    }

    /// Restarting the runtime has the trial start a pod with its new helper.
    pub fn actions(self) -> Vec<Action> {
        match self {
            Self::Kubelet => vec![Action::Drain, Action::Restart(Service::Kubelet)],
            Self::Runtime => vec![Action::Drain, Action::Restart(Service::ContainerRuntime)],
            Self::RuntimeHelper => vec![Action::Restart(Service::ContainerRuntime)],
            Self::CniPlugin | Self::Tool => Vec::new(),
            Self::Kernel => vec![Action::Reboot],
        }
    }
}

/// Whether two entries give the same file, if perhaps from another server or with other credentials.
pub(super) fn is_same_download(old: Option<&Entry>, new: Option<&Entry>) -> bool {
    let meaning = |entry: Option<&Entry>| match entry? {
        Entry::Unresolved {
            source: Source::Download(all),
            mode,
            owner,
        } => {
            let each = all
                .iter()
                .map(|download: &Download| (download.arch.clone(), download.identity()));
            Some((each.collect::<Vec<_>>(), *mode, owner.clone()))
        }
        _ => None,
    };
    meaning(old).is_some_and(|old| Some(old) == meaning(new))
}

/// Notes the differences in packages, extensions and the kind of kernel.
pub(super) fn note_changes(
    old: &NodeConfig,
    new: &NodeConfig,
    mut note: impl FnMut(Subject, ChangeKind, Vec<Action>),
) {
    for (name, kind) in differences(&old.packages, &new.packages) {
        let [before, after] = [old, new].map(|config| config.packages.get(name));
        let mut actions = Vec::new();
        if !before
            .zip(after)
            .is_some_and(|(before, after)| before.asks_the_same(after))
        {
            let on_change = after
                .or(before)
                .and_then(|package| package.on_change.as_ref());
            actions.extend(
                Component::of_package(name)
                    .into_iter()
                    .flat_map(Component::actions),
            );
            actions.extend(on_change.into_iter().flat_map(from_on_change));
        }
        let kind = match (before, after) {
            (_, Some(after)) if after.absent => ChangeKind::Removed,
            (Some(before), _) if before.absent => ChangeKind::Added,
            _ => kind,
        };
        note(Subject::Package(name.clone()), kind, actions);
    }
    let kind = |is_wanted| {
        if is_wanted {
            ChangeKind::Added
        } else {
            ChangeKind::Removed
        }
    };
    for name in old.extensions.symmetric_difference(&new.extensions) {
        note(
            Subject::Extension(name.clone()),
            kind(new.extensions.contains(name)),
            Vec::new(),
        );
    }
    if old.realtime_kernel != new.realtime_kernel {
        note(
            Subject::KernelType,
            kind(new.realtime_kernel),
            Component::Kernel.actions(),
        );
    }
}
