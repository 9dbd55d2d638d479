//! The software that an update replaces, checked as a whole.

use anyhow::Result;
use refit_proto::plan::{Action, Change, ChangeKind, Component, Plan, Subject};

use super::{
    edits::Edits,
    kubelet_upgrade, packages,
    programs::{Programs, Upgrade},
};
use crate::{
    layout::View,
    machine::Machine,
    store::{Kubelet, operations::Kernel},
    update::{Fetched, Purpose, fetch::PackageWork},
};

#[derive(Default)]
pub struct Software {
    pub kubelet: Option<Upgrade>,
    /// Whether kubeadm's upgrade gives the kubelet other settings.
    pub changes_settings: bool,
    pub kernel: Option<Kernel>,
    /// With the path of its program.
    containerd: Option<(String, Upgrade)>,
}

impl Software {
    /// `programs` are what the kubelet's unit runs, before the update and after it.
    pub async fn find(
        machine: &impl Machine,
        view: &mut View<'_>,
        edits: &mut Edits,
        fetched: &Fetched,
        (kubelet, programs): (Option<&Kubelet>, [Option<&str>; 2]),
        purpose: Purpose,
    ) -> Result<Self> {
        let Edits { paths, notes, .. } = edits;
        let work = &fetched.packages;
        let edited = view.with_edits(paths);
        let new = Programs {
            machine,
            view: &edited,
            edits: paths,
            packages: work,
            downloads: &fetched.downloads,
        };
        let mut software = Self {
            containerd: new.runtime().await?,
            kernel: packages::kernel(view.store.tree, machine, work).await?,
            ..Self::default()
        };
        if let Some(kubelet) = kubelet {
            software.kubelet = new.kubelet(programs, notes).await?;
            if let Some(upgrade) = software.kubelet.filter(|it| it.before != Some(it.after))
                && let Some(cluster) =
                    kubelet_upgrade::ask_cluster(machine, kubelet, upgrade, purpose, notes).await?
            {
                software.changes_settings =
                    kubelet_upgrade::upgrade_kubeadm_files(view, paths, upgrade, &cluster, notes)?;
            }
        }
        Ok(software)
    }

    /// A new kubelet is drained for and restarted, wherever its program is and whatever a policy says.
    /// An older one starts with no checkpoints, and 1.33 crashes if it then finds running pods.
    pub fn add_to_plan(&self, plan: &mut Plan, work: &PackageWork, notes: &mut Vec<String>) {
        packages::add_to_plan(plan, work, self.kernel.as_ref());
        self.add_containerd(plan, work, notes);
        let mut needed = Component::Kubelet.actions();
        if self.kubelet.is_some_and(Upgrade::is_downgrade) {
            needed.push(Action::Reboot);
            notes.push("an older minor version of the kubelet takes a reboot: it cannot take over the running pods".into());
        }
        let is_planned = |action| plan.changes.iter().any(|it| it.actions.contains(action));
        if self.kubelet.is_some() && !needed.iter().all(is_planned) {
            plan.changes.push(Change {
                subject: Subject::KubeletSetting("--version".into()),
                kind: ChangeKind::Modified,
                actions: needed,
            });
        }
    }

    /// Another minor or major version of containerd takes a reboot, whatever a policy says.
    /// It may lose track of the containers that are running, and so may the old one after an undo.
    fn add_containerd(&self, plan: &mut Plan, work: &PackageWork, notes: &mut Vec<String>) {
        let Some((
            path,
            Upgrade {
                before: Some(before),
                after,
            },
        )) = &self.containerd
        else {
            return;
        };
        if before.series() == after.series() {
            return;
        }
        notes.push(format!(
            "containerd {after} takes a reboot: it may not manage the containers that {before} started"
        ));
        let brings_it = |change: &&mut Change| match &change.subject {
            Subject::Package(name) => work.owners.get(path) == Some(name),
            Subject::Path(given) => given.ends_with("/containerd"),
            _ => false,
        };
        match plan.changes.iter_mut().find(brings_it) {
            Some(change) => change.actions.push(Action::Reboot),
            None => plan.changes.push(Change {
                subject: Subject::Package("containerd".into()),
                kind: ChangeKind::Modified,
                actions: vec![Action::Reboot],
            }),
        }
    }
}
