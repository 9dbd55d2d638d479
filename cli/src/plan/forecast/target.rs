//! A pool's target, before and after the proposal.

use refit_proto::{
    api::MachineConfigPool,
    config::NodeConfig,
    plan::plan,
    problem::{ObjectRef, Problem, Problems, Severity},
    render::{self, Change, Inputs, Parts, Rendered},
    rollout::commands,
    text::some_of,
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
        let rendered = match self.render(&self.after, pool) {
            Ok(rendered) => rendered,
            Err(Problems(problems)) => {
                // A pool that is broken already, and that this change leaves alone, does not fail it.
                let excused = !concerned && render::render(&self.before, pool).is_err();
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
        self.warn_of_undone_change(pool, &rendered);
        let known = render::render(&self.before, pool)
            .map(|r| r.warnings)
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
        let pin = commands::pin(pool).filter(|pin| pin.from == rendered.name);
        match pin.and_then(|pin| self.live.configs.get_key_value(pin.to)) {
            Some((name, config)) => {
                notes.push("`refit undo` holds the pool on an earlier target".to_owned());
                Some((name.clone(), config.clone()))
            }
            None => Some((rendered.name, rendered.config)),
        }
    }

    /// An undo ends with any change to the pool's sources, and leaves those as they are.
    fn warn_of_undone_change(
        &mut self,
        pool: &MachineConfigPool,
        rendered: &Rendered,
    ) -> Option<()> {
        let pin = commands::pin(pool).filter(|pin| pin.from != rendered.name)?;
        let (restored, undone) = (
            self.live.configs.get(pin.to)?,
            self.live.configs.get(pin.from)?,
        );
        let changes = |config| plan(restored, config, &self.policy).changes;
        let (still, mut returning) = (
            plan(undone, &rendered.config, &self.policy).changes,
            changes(undone),
        );
        let from_restored = |config| Change::between(&Parts::of(restored), &Parts::of(config));
        from_restored(undone)
            .overlaps(&from_restored(&rendered.config))
            .then_some(())?;
        returning.retain(|it| still.iter().all(|other| other.subject != it.subject));
        let subjects = some_of(returning.iter().map(|it| &it.subject), 5);
        let problem = Problem::warning(
            format!(
                "this brings back what `refit undo` took back: {}",
                if subjects.is_empty() {
                    pin.from
                } else {
                    &subjects
                }
            ),
            "unless that is meant, also fix or delete its source",
        );
        self.problems.push(problem.at(&ObjectRef::of(pool), ""));
        Some(())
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
        let rendered = self.render(&self.before, existing).ok()?;
        Some((rendered.name, rendered.config))
    }

    /// With the versions of Secrets that the cluster's targets have.
    fn render(&self, inputs: &Inputs, pool: &MachineConfigPool) -> Result<Rendered, Problems> {
        let pools = [pool].into_iter().chain(self.before.pools.iter().copied());
        let known = pools.filter_map(|pool| self.live.configs.get(secrets::last_rendered(pool)?));
        let rendered = render::render(inputs, pool)?;
        Ok(secrets::with_versions_of(
            rendered,
            pool,
            &Vec::from_iter(known),
        ))
    }
}
