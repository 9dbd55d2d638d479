//! The software that an update replaces, checked as a whole.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::plan::{self, ChangeKind, Component, Subject};

use super::{
    edits::Edits,
    inputs::Inputs,
    packages,
    programs::{Programs, Replaced},
    skew,
};
use crate::{
    machine::Machine,
    platform::kubernetes::{self, Launch},
    store::{Kubelet, operations::Kernel},
    update::fetch::PackageWork,
    view::View,
};

#[derive(Default)]
pub struct Software {
    pub kubelet: Option<Replaced>,
    /// Whether the distribution gives the new kubelet other settings.
    pub changes_settings: bool,
    pub kernel: Option<Kernel>,
    /// The path of the runtime's program, if the new version takes a reboot.
    rebooting_runtime: Option<String>,
}

impl Software {
    /// Also adds the distribution's files for a new kubelet to the edits and to the view.
    /// `kubelet` runs now, and `launch` is for the time after the update.
    pub async fn find(
        inputs: &Inputs<'_, impl Machine>,
        view: &mut View<'_>,
        edits: &mut Edits,
        kubelet: Option<&Kubelet>,
        launch: Option<&Launch>,
    ) -> Result<Self> {
        let (Some(machine), work) = (inputs.machine, &inputs.fetched.packages) else {
            return Ok(Self::default());
        };
        let Edits { paths, notes, .. } = edits;
        let edited = view.with_edits(paths);
        let new = Programs {
            machine,
            view: &edited,
            edits: paths,
            packages: work,
            downloads: &inputs.fetched.downloads,
        };
        let (rebooting_runtime, why) = new.runtime().await?.unzip();
        notes.extend(why);
        let kernel = packages::kernel(inputs.store.tree, machine, work).await?;
        let mut software = Self {
            rebooting_runtime,
            kernel,
            ..Self::default()
        };
        let Some(kubelet) = kubelet else {
            return Ok(software);
        };
        let running = inputs.launch_in(&View::live(inputs.store))?;
        let programs = [running.as_ref(), launch].map(|launch| launch?.program.as_deref());
        software.kubelet = new.kubelet(programs, notes).await?;
        let upgrade = software.kubelet.as_ref().map(|kubelet| kubelet.upgrade);
        let Some(upgrade) = upgrade.filter(|upgrade| upgrade.before != Some(upgrade.after)) else {
            return Ok(software);
        };
        if let Some(cluster) =
            skew::ask_cluster(machine, kubelet, upgrade, inputs.purpose, notes).await?
        {
            software.changes_settings =
                kubernetes::upgrade_files(view, paths, upgrade, &cluster.config_map, notes)?;
        }
        // An older kubelet starts with no checkpoints, and 1.33 crashes if it then finds running pods.
        if upgrade.is_downgrade() {
            notes.push("an older minor version of the kubelet takes a reboot: it cannot take over the running pods".into());
        }
        Ok(software)
    }

    /// What each package and program is on this node, for the plan.
    pub fn facts(
        &self,
        view: &View,
        work: &PackageWork,
    ) -> Result<BTreeMap<Subject, plan::Software>> {
        let mut facts = packages::facts(work, self.kernel.as_ref());
        let kubelet = self.kubelet.iter().map(|kubelet| {
            (
                &kubelet.path,
                Component::Kubelet,
                kubelet.upgrade.is_downgrade(),
            )
        });
        let runtime = self
            .rebooting_runtime
            .iter()
            .map(|path| (path, Component::Runtime, true));
        for (path, component, needs_reboot) in kubelet.chain(runtime) {
            let of_config = view
                .wants
                .get(path)
                .and_then(|want| want.subject.as_ref()?.in_plan());
            let of_package = work
                .owners
                .get(path)
                .map(|name| Subject::Package(name.clone()));
            let subject = match of_config.or(of_package) {
                Some(subject) => subject,
                None => Subject::Path(path.parse()?),
            };
            let software = facts
                .entry(subject)
                .or_insert(plan::Software::new(ChangeKind::Modified));
            software.components.push(component);
            software.needs_reboot |= needs_reboot;
        }
        Ok(facts)
    }
}
