//! A pool's target, before and after the proposal.

use refit_proto::{
    api::MachineConfigPool,
    config::NodeConfig,
    hold::{self, Hold},
    problem::{ObjectRef, Problem, Problems, Severity},
    render::{self, Held, Inputs},
    secret::SecretRef,
};

use super::Forecast;
use crate::secrets;

impl Forecast<'_> {
    /// The pool's target afterwards, unless its sources do not render.
    pub(super) fn target(
        &mut self,
        pool: &MachineConfigPool,
        notes: &mut Vec<String>,
    ) -> Option<(String, NodeConfig)> {
        let concerned = self.is_touched(&ObjectRef::of(pool))
            || self.before.controller != self.after.controller
            || render::has_sources(&self.touched, pool);
        let (Held { rendered, pinned }, holds) = match self.render(&self.after, pool) {
            Ok(held) => held,
            Err(Problems(problems)) => {
                // A pool that is broken already, and that this change leaves alone, does not fail it.
                let excused = !concerned && self.render(&self.before, pool).is_err();
                let least = if excused {
                    Severity::Warning
                } else {
                    Severity::Error
                };
                self.problems
                    .extend(problems.into_iter().map(|problem| Problem {
                        severity: problem.severity.max(least),
                        ..problem
                    }));
                return None;
            }
        };
        self.warn_of_ended_holds(pool, &holds);
        let known = self
            .render(&self.before, pool)
            .map(|(held, _)| held.rendered.warnings)
            .unwrap_or_default();
        for warning in rendered.warnings {
            if warning.object.as_ref().is_some_and(|o| self.is_touched(o))
                || !known.contains(&warning)
            {
                self.problems.push(warning);
            }
        }
        if self.after.controller.restore {
            notes.push("the ControllerConfig's spec.restore overrides all configs".to_owned());
        }
        let effects = hold::last_of_each(&holds).map(Hold::effect);
        let pin = hold::pin(pool).filter(|_| pinned.is_some());
        let pin = pin.map(|pin| format!("what {} changed is held as in {}", pin.from, pin.to));
        notes.extend(
            effects
                .chain(pin)
                .map(|effect| format!("after `refit undo`, {effect}")),
        );
        Some((rendered.name, rendered.config))
    }

    /// An edit ends a source's hold, even if it leaves the undone change in the source.
    fn warn_of_ended_holds(&mut self, pool: &MachineConfigPool, standing: &[Hold]) {
        for hold in hold::last_of_each(&hold::holds(pool)) {
            if standing.iter().all(|other| other.source != hold.source) {
                let problem = Problem::new(
                    Severity::Note,
                    format!("this ends the hold of `refit undo` on {}", hold.source),
                    "check that the changes shown do not bring the undone one back",
                );
                self.problems.push(problem.at(&ObjectRef::of(pool), ""));
            }
        }
    }

    /// Where the agent has published none yet, the one that it is about to.
    pub(super) fn present_target(&self, pool: &MachineConfigPool) -> Option<(String, NodeConfig)> {
        if let Some((name, config)) = pool
            .target()
            .and_then(|t| self.live.configs.get_key_value(t))
        {
            return Some((name.clone(), config.clone()));
        }
        let existing = self.before.pools.iter().find(|p| p.name() == pool.name())?;
        let rendered = self.render(&self.before, existing).ok()?.0.rendered;
        Some((rendered.name, rendered.config))
    }

    /// With the pool's standing holds, and the versions of Secrets that the cluster's targets have.
    fn render(
        &self,
        inputs: &Inputs,
        pool: &MachineConfigPool,
    ) -> Result<(Held, Vec<Hold>), Problems> {
        let (live, none) = (self.live, Default::default());
        let earlier = |pool: &MachineConfigPool| live.earlier.get(pool.name()).unwrap_or(&none);
        let versions = |secret: &SecretRef| {
            let pools = [pool].into_iter().chain(self.before.pools.iter().copied());
            let targets = pools
                .filter_map(|pool| Some((pool, earlier(pool), live.configs.get(pool.target()?)?)));
            secrets::last_version(targets, secret)
        };
        let holds = render::standing_holds(inputs, pool, &versions);
        let held = render::render_held(
            inputs,
            pool,
            &holds,
            earlier(pool),
            &versions,
            &mut Default::default(),
        )?;
        Ok((held, holds))
    }
}
