//! Turning a resolved config into operations for this node. Whatever can be
//! refused is refused here, before the drain, and nothing is written.
//!
//! Each stage has a module, and returns a value that the later stages only read:
//! `inputs`, `desired`, `differences`, `cost`, `operations`.

mod cost;
mod desired;
mod differences;
mod edits;
mod first_boot;
mod inputs;
mod kernel_arguments;
mod logins;
mod obstructed;
mod on_node;
mod operations;
mod packages;
mod programs;
mod running_units;
mod services;
mod skew;
mod software;
mod space;
mod sysctls;
mod trial_terms;

use anyhow::Result;
use refit_proto::plan::{Action, Plan};

use self::{cost::Cost, desired::Desired, differences::Differences, inputs::Inputs};
use super::{Fetched, Host, Purpose};
use crate::{
    disk::Digest,
    machine::Machine,
    mailbox::Request,
    preflight,
    store::{Journal, Objects, Store, Transaction},
};

pub struct Prepared {
    /// The changes that this node lacks, and the actions for them, to be shown.
    pub plan: Plan,
    pub actions: Vec<Action>,
    /// Why it reboots, where the notes do not say.
    pub reasons: Vec<String>,
    pub transaction: Transaction,
    pub objects: Objects,
    /// The bytes to set aside for the undo.
    pub reserve: u64,
}

impl Prepared {
    /// Stores all that the update and its undo need, and returns the transaction's digest.
    pub fn save(mut self, store: &Store) -> Result<Digest> {
        let digest = self.objects.add_value(&self.transaction)?;
        store.put(&self.objects)?;
        store.reserve(self.reserve)?;
        Ok(digest)
    }
}

pub async fn prepare<M: Machine>(
    host: &Host<'_, M>,
    journal: &Journal,
    request: &Request,
    purpose: impl Into<Purpose>,
    fetched: &Fetched,
) -> Result<Prepared> {
    let inputs = Inputs::read(host, journal, request, purpose.into(), fetched)?;
    let desired = Desired::lay_out(&inputs).await?;
    let differences = Differences::find(&inputs, desired).await?;
    let warnings = preflight::run(&differences.for_preflight(&inputs)).await?;
    let cost = Cost::of(&inputs, &differences).await?;
    let operations = operations::of(&inputs, &differences, &cost).await?;

    let mut transaction = Transaction {
        record: differences.record.clone(),
        operations,
        disruption: cost.disruption,
        mounts: Default::default(),
        activation_mounts: Default::default(),
        trial: None,
        reboot_when: request.policy.reboot_when.clone(),
        notes: [&differences.notes[..], &warnings, &cost.notes].concat(),
    };
    if let Some(facts) = &inputs.facts {
        space::note_mounts(&mut transaction, facts);
        transaction.trial = Some(trial_terms::of(&inputs, &differences, &cost, &transaction)?);
    }
    Ok(Prepared {
        reserve: space::check(&inputs, &differences.view, &transaction)?,
        actions: cost.shown_actions(),
        plan: cost.plan,
        reasons: cost.reasons,
        transaction,
        objects: differences.view.objects,
    })
}
