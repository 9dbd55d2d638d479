//! A plan as people are shown it, with what becomes of each package and node program.
//!
//! A [`Comparison`] lists all that may change, and a node then leaves out what it keeps.
//! A preview has no node to look at, so it applies the node's rules to the two configs.

mod effect;
mod versions;

use std::collections::BTreeMap;

pub use effect::{Effect, SoftwareEffect};

use super::{Action, Comparison, OnNode, Plan, Subject};
use crate::{
    api::{NodeDisruptionPolicy, Withdrawn},
    config::NodeConfig,
};

pub struct Preview {
    pub plan: Plan,
    /// What becomes of the subjects that are software.
    pub software: BTreeMap<Subject, SoftwareEffect>,
    /// Why a subject's change reboots, and how to avoid that where it can be avoided.
    pub reboot_reasons: BTreeMap<Subject, String>,
}

impl Preview {
    pub fn new(
        old: &NodeConfig,
        new: &NodeConfig,
        policy: &NodeDisruptionPolicy,
        withdrawn: &Withdrawn,
    ) -> Self {
        let (node, withdrawn) = (OnNode::default(), &withdrawn.within(old));
        let comparison = Comparison::new(old, new, policy, &node);
        let mut plan = comparison.plan();
        let (mut software, mut reboot_reasons) = (BTreeMap::new(), BTreeMap::new());
        for change in &mut plan.changes {
            let subject = &change.subject;
            let mut reason = comparison.why_reboot(subject);
            if let Some(found) = SoftwareEffect::of(subject, old, new, withdrawn) {
                if found.effect == Effect::Keep {
                    change.actions.clear();
                    reason = None;
                }
                if let Some(why) = found.reboot_reason {
                    change.actions.push(Action::Reboot);
                    reason = Some(why.to_owned());
                }
                software.insert(subject.clone(), found);
            }
            reboot_reasons.extend(reason.map(|reason| (subject.clone(), reason)));
        }
        Self {
            plan,
            software,
            reboot_reasons,
        }
    }
}

#[cfg(test)]
mod tests;
