//! Format 1's update: a field for each feature, and a flat list of actions.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use refit_proto::{
    api::{Check, Duration},
    plan::{self, Action},
};
use serde::Deserialize;

use crate::{
    disk::Digest,
    store::{
        self, Disruption, Kubelet, Login, LoginText, Store, Transaction,
        operations::{
            self, DaemonReload, Job, KernelArguments, LoginEdit, Operation, PathEdit, Service,
            Sysctls, Trust,
        },
    },
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Script {
    record: Digest,
    edits: Vec<PathEdit>,
    part_edits: Vec<PartEdit>,
    kernel: Option<KernelArguments>,
    drains: bool,
    actions: Vec<Action>,
    sysctls: BTreeMap<String, Option<String>>,
    mounts: BTreeSet<String>,
    trial: Option<Trial>,
    reboot_when: Option<String>,
    notes: Vec<String>,
}

#[derive(Deserialize)]
struct PartEdit {
    part: Login,
    before: LoginText,
    after: LoginText,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Trial {
    timeout: Duration,
    reboot_timeout: Duration,
    inhibitor_timeout: Duration,
    settle: Duration,
    before: Probes,
    after: Probes,
    excused: BTreeSet<String>,
    replaced: BTreeMap<String, String>,
    #[serde(default)]
    from_cluster: bool,
}

#[derive(Deserialize)]
struct Probes {
    node: String,
    kubelet: Option<Kubelet>,
    units: BTreeSet<String>,
    checks: Vec<Check>,
}

impl Script {
    /// The result still names format 1's record.
    pub fn convert(self, store: &Store) -> Result<Transaction> {
        let reboots = self.actions.contains(&Action::Reboot);
        let mut on_machine = Vec::new();
        // A script for `--root` lists the actions that a running node would take.
        if let Some(trial) = &self.trial {
            let mut actions = self.actions.clone();
            if reboots {
                // Every update that reboots now has these.
                actions.retain(|action| *action != Action::ResetKubeletState);
                actions.extend([Action::DaemonReload, Action::ResetKubeletState]);
            }
            for action in &actions {
                on_machine.extend(self.operation(action, trial, store)?);
            }
        }
        let logins = self.part_edits.into_iter().map(|edit| LoginEdit {
            login: edit.part,
            before: edit.before,
            after: edit.after,
            owners: None,
            unmarked: None,
        });
        let mut operations =
            operations::on_disk(self.kernel, Vec::new(), self.edits, logins.collect());
        operations.extend(on_machine);
        Ok(Transaction {
            record: self.record,
            operations,
            disruption: Disruption::of(self.drains, reboots),
            mounts: self.mounts,
            activation_mounts: BTreeSet::new(),
            trial: self.trial.map(Trial::convert),
            reboot_when: self.reboot_when,
            notes: self.notes,
        })
    }

    fn operation(
        &self,
        action: &Action,
        trial: &Trial,
        store: &Store,
    ) -> Result<Option<Operation>> {
        let service = |unit: &str, job| {
            Operation::Service(Service {
                unit: unit.to_owned(),
                apply: Some(job),
                undo: job,
                start_after_boot: false,
            })
        };
        Ok(Some(match action {
            Action::Drain | Action::Reboot => return Ok(None),
            Action::DaemonReload => Operation::DaemonReload(DaemonReload {}),
            Action::UpdateTrust => Operation::Trust(Trust {}),
            Action::ApplySysctls => Operation::Sysctls(Sysctls {
                files: Sysctls::files_in(&self.edits),
                before: self.sysctls.clone(),
                ..Sysctls::default()
            }),
            Action::Reload(plan::Service::Unit(unit)) => service(unit, Job::Reload),
            Action::Restart(plan::Service::Unit(unit)) => service(unit, Job::Restart),
            Action::ResetKubeletState => {
                let (before, after) = (trial.before.kubelet.as_ref(), trial.after.kubelet.as_ref());
                return crate::store::Checkpoints::reset(store.tree, before, after)
                    .map(|found| found.map(Operation::Checkpoints));
            }
            _ => {
                bail!("the stored update is damaged: it names no unit for \"{action}\"")
            }
        }))
    }
}

impl Trial {
    fn convert(self) -> store::Trial {
        let probes = |old: Probes| store::Probes {
            node: old.node,
            kubelet: old.kubelet,
            units: old.units,
            checks: old.checks.iter().map(Into::into).collect(),
            spares_api_server: false,
        };
        store::Trial {
            timeout: self.timeout.0,
            reboot_timeout: self.reboot_timeout.0,
            inhibitor_timeout: self.inhibitor_timeout.0,
            stable_for: self.settle.0,
            before: probes(self.before),
            after: probes(self.after),
            excused: self.excused,
            replaced: self.replaced,
            from_cluster: self.from_cluster,
            ..store::Trial::default()
        }
    }
}
