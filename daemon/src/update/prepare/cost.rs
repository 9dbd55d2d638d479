//! The fourth stage: what the differences cost on this node, which can be less or more than
//! the plan between the two configs.

use anyhow::Result;
use refit_proto::{
    paths::UNIT_DIR,
    plan::{self, Action, Comparison, OnNode, Plan},
};

use super::{differences::Differences, inputs::Inputs, on_node, services::Services};
use crate::{
    machine::Machine,
    store::{Disruption, operations::PathEdit},
};

pub struct Cost {
    pub plan: Plan,
    pub disruption: Disruption,
    /// Every change's actions, in order, as if none of them rebooted. On a running node, each names its unit.
    pub actions: Vec<Action>,
    /// The reasons for a reboot that the configs alone would show. Those that only this node knows are notes.
    pub reasons: Vec<String>,
    pub notes: Vec<String>,
}

impl Cost {
    pub async fn of(
        inputs: &Inputs<'_, impl Machine>,
        differences: &Differences<'_>,
    ) -> Result<Self> {
        let (node, nothing) = (
            on_node::facts(inputs, differences).await?,
            OnNode::default(),
        );
        let ([old, new], policy) = (inputs.configs(), &inputs.request.policy.disruption);
        let [here, anywhere] =
            [&node, &nothing].map(|node| Comparison::new(old, new, policy, node));
        let plan = here.plan();

        let (mut reasons, mut notes) = (Vec::new(), Vec::new());
        let rebooting = plan
            .changes
            .iter()
            .filter(|change| change.disruption() == plan::Disruption::Reboot);
        for subject in rebooting.map(|change| &change.subject) {
            let list = if anywhere.why_reboot(subject).is_some() {
                &mut reasons
            } else {
                &mut notes
            };
            list.extend(
                here.why_reboot(subject)
                    .map(|why| format!("{subject} needs a reboot: {why}")),
            );
        }

        let reboots = plan.disruption() == plan::Disruption::Reboot || inputs.purpose.is_reboot();
        let mut actions = actions(&plan, &differences.paths);
        if let Some(machine) = inputs.machine {
            let services = Services {
                machine,
                differences,
                config: new,
                policy,
                reboots,
            };
            actions = services.resolve(actions, &mut notes).await?;
        }
        Ok(Self {
            disruption: Disruption::of(plan.drains(), reboots),
            plan,
            actions,
            reasons,
            notes,
        })
    }

    pub fn reboots(&self) -> bool {
        self.disruption == Disruption::Reboot
    }

    /// The actions as `refit plan` shows them: a reboot stands for all that a boot does anyway.
    pub fn shown_actions(&self) -> Vec<Action> {
        let mut actions = self.actions.clone();
        if self.reboots() {
            actions.retain(Action::needed_for_boot);
            actions.push(Action::Reboot);
        }
        actions
    }
}

fn actions(plan: &Plan, edits: &[PathEdit]) -> Vec<Action> {
    let mut plan = plan.clone();
    for change in &mut plan.changes {
        change.actions.retain(|action| *action != Action::Reboot);
    }
    let mut actions = plan.actions();
    // systemd would restart a unit as it last read it.
    let restarts = |action: &Action| matches!(action, Action::Restart(_) | Action::Reload(_));
    let is_unit =
        |edit: &PathEdit| edit.path.starts_with(UNIT_DIR) || edit.path.contains("lib/systemd/");
    if actions.iter().any(restarts)
        && edits.iter().any(is_unit)
        && !actions.contains(&Action::DaemonReload)
    {
        actions.insert(0, Action::DaemonReload);
    }
    actions
}
