//! The third stage: all in which the node differs from what is desired.

use std::collections::BTreeSet;

use anyhow::Result;
use refit_proto::paths::FIRST_CONFIG;

use super::{
    desired::Desired, edits::Edits, first_boot, inputs::Inputs, kernel_arguments::ArgumentChange,
    running_units, software::Software, sysctls,
};
use crate::{
    disk::Digest,
    machine::Machine,
    platform::kubernetes::Launch,
    preflight,
    store::{
        Kubelet, Subject,
        operations::{LoginEdit, PathEdit, RowEdit},
    },
    view::View,
};

/// The kubelet's set-up before the update and after it.
#[derive(Clone)]
pub struct Kubelets {
    pub before: Option<Kubelet>,
    pub after: Option<Kubelet>,
}

pub struct Differences<'a> {
    /// The desired tree. Its objects are all that the update and its undo need.
    pub view: View<'a>,
    /// The tree with the edits made. In this tree, a path that has drifted stays so.
    edited: View<'a>,
    launch: Option<Launch>,
    pub kubelets: Kubelets,
    pub paths: Vec<PathEdit>,
    pub logins: Vec<LoginEdit>,
    pub rows: Vec<RowEdit>,
    pub software: Software,
    pub kernel_arguments: ArgumentChange,
    pub sysctls: sysctls::Removed,
    /// The parts of the config that the node does not have yet.
    pub subjects: BTreeSet<Subject>,
    /// What Refit manages afterwards.
    pub record: Digest,
    pub notes: Vec<String>,
}

impl<'a> Differences<'a> {
    pub async fn find(inputs: &Inputs<'a, impl Machine>, desired: Desired<'a>) -> Result<Self> {
        let Desired {
            mut view,
            layout,
            launch,
        } = desired;
        let (old, fetched, work) = (&inputs.old, inputs.fetched, &inputs.fetched.packages);
        let mut edits = Edits::find(&mut view, layout, old, inputs.repairs())?;
        if work.changes.iter().any(|change| change.after.is_some()) {
            edits.remove_after_scripts(&view, old)?;
        }
        let before = inputs.kubelet_in(&View::live(inputs.store))?;
        let software = Software::find(
            inputs,
            &mut view,
            &mut edits,
            before.as_ref(),
            launch.as_ref(),
        )
        .await?;
        let version = software
            .kubelet
            .as_ref()
            .map(|kubelet| kubelet.upgrade.after.to_string());
        // A config that masks or removes the kubelet is still checked against it.
        let after = inputs
            .kubelet_in(&view)?
            .map(|kubelet| Kubelet { version, ..kubelet })
            .or(before.clone());

        let edited = view.with_edits(&edits.paths);
        let sysctls = sysctls::track(inputs.machine, &edited, old, &mut edits)?;
        let Edits {
            mut record,
            paths,
            logins,
            rows,
            touched,
            mut notes,
        } = edits;
        notes.extend(work.notes.iter().chain(&fetched.originals.notes).cloned());
        let kernel_arguments =
            ArgumentChange::find(inputs, software.kernel.as_ref(), &mut notes).await?;

        let mut subjects: BTreeSet<_> = touched.into_iter().collect();
        subjects.extend(
            work.changes
                .iter()
                .map(|change| Subject::Package(change.name.clone())),
        );
        subjects.extend(
            kernel_arguments
                .needs_boot
                .then_some(Subject::KernelArguments),
        );
        if let Some(machine) = inputs.machine {
            subjects.extend(
                running_units::out_of_step(machine, &view, inputs.configs(), inputs.repairs())
                    .await?,
            );
            let tree = inputs.store.tree;
            if inputs.is_first_config && tree.stat(FIRST_CONFIG)?.is_some() {
                first_boot::forget_originals(tree, machine, &mut record).await?;
            }
        }

        fetched.originals.forget_undone_in(&mut record);
        record.kernel = kernel_arguments.managed.clone();
        record.packages = work.managed.clone().unwrap_or(old.packages.clone());
        record.marked_manual = work.marked_manual.clone().or(old.marked_manual.clone());
        record.config = Some(view.objects.add_value(&fetched.resolved.config)?);
        notes.extend(inputs.obstructed.keep_in(&mut record));
        Ok(Self {
            record: view.objects.add_value(&record)?,
            kubelets: Kubelets { before, after },
            view,
            edited,
            launch,
            paths,
            logins,
            rows,
            software,
            kernel_arguments,
            sysctls,
            subjects,
            notes,
        })
    }

    pub fn for_preflight<M: Machine>(
        &'a self,
        inputs: &'a Inputs<'a, M>,
    ) -> preflight::Update<'a, M> {
        preflight::Update {
            machine: inputs.machine,
            os: &inputs.os,
            configs: inputs.configs(),
            desired: &self.view,
            edits: &self.paths,
            after: &self.edited,
            kubelet: self.kubelets.before.as_ref(),
            launch: self.launch.as_ref(),
            new_kubelet: self
                .software
                .kubelet
                .as_ref()
                .map(|kubelet| kubelet.upgrade.after),
        }
    }
}
