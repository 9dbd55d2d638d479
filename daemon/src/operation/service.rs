//! A unit that reads what the update changes, or that the update removes.

use anyhow::Result;

use super::{Checks, Direction, Kind};
use crate::{
    layout::View,
    store::{
        Kubelet,
        operations::{Job, Service},
    },
};

impl Kind for Service {
    fn jobs(&self, direction: Direction) -> Vec<(Job, &str)> {
        vec![(direction.pick(self.undo, self.apply), &self.unit)]
    }

    fn add_checks(&self, checks: &mut Checks, _: &View, _: Option<&Kubelet>) -> Result<()> {
        checks.units.insert(self.unit.clone());
        checks.hold_for(Checks::AFTER_ACTION);
        Ok(())
    }
}
