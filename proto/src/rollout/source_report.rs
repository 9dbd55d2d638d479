//! How far a source has been rolled out, from the status of its pools.
//!
//! A source that a pool has finished stays finished there while other sources change,
//! and no message has a count. So a rollout writes to few sources, and seldom.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{decision::bounded, verdict::current_status};
use crate::{
    api::{Condition, MachineConfigPool, Readiness, SourceRef, names, pool_condition},
    text,
};

/// A pool, and what its sources now render to, or why they do not.
#[derive(Clone, Copy, Debug)]
pub struct Rendering<'a> {
    pub pool: &'a MachineConfigPool,
    pub rendered: Result<&'a str, &'a str>,
    /// Whether the ControllerConfig takes all configs off the nodes.
    pub is_restoring: bool,
    /// The sources that `refit undo` holds in the pool.
    pub held: &'a BTreeSet<SourceRef>,
}

enum SourceState<'a> {
    /// With this rendered config.
    Finished(&'a str),
    Pending,
    Paused,
    Stalled(&'static str, String),
    /// Stalled, and the nodes lose what they had of the source.
    TakenBack(&'static str, String),
}

impl<'a> Rendering<'a> {
    /// `finished` is the config with which the pool has finished the source before.
    fn state(&self, source: &SourceRef, finished: Option<&'a str>) -> SourceState<'a> {
        if self.is_restoring {
            let why = "the ControllerConfig's spec.restore overrides all configs";
            return SourceState::TakenBack("Restoring", why.to_owned());
        }
        if self.held.contains(source) {
            let why = format!(
                "`refit undo` has taken back its last change, until it is edited or `refit retry {}` lifts the hold",
                self.pool.name()
            );
            return SourceState::TakenBack("Undone", why);
        }
        let config = match finished.map_or(self.rendered, Ok) {
            Ok(config) => config,
            Err(why) => return SourceState::Stalled("RenderFailed", why.to_owned()),
        };
        let status = current_status(self.pool).filter(|_| self.pool.target() == Some(config));
        let holding = |kind| Condition::holding(&status?.conditions, kind);
        // Another source that does not render takes nothing off the nodes.
        let stalled = holding(Readiness::STALLED)
            .filter(|_| holding(pool_condition::RENDER_DEGRADED).is_none());
        match stalled {
            Some(stalled) => SourceState::Stalled("RolloutFailed", stalled.message.clone()),
            None if finished.is_some() || holding(Readiness::READY).is_some() => {
                SourceState::Finished(config)
            }
            None if self.pool.spec.paused => SourceState::Paused,
            None => SourceState::Pending,
        }
    }
}

/// A source's readiness, and its next `status.rolledOutIn`. `pools` are those that it applies to,
/// and `rolled_out_in` is from its status if that is about its present generation.
pub fn assess(
    source: &SourceRef,
    pools: &[Rendering],
    rolled_out_in: &[Arc<str>],
) -> (Readiness, Vec<Arc<str>>) {
    let (mut finished, mut pending, mut stalled) = (Vec::new(), Vec::new(), None);
    let mut all_paused = true;
    let by_pool = rolled_out_in
        .iter()
        .filter_map(|config| Some((names::pool_of_config(config)?, config)));
    let by_pool: BTreeMap<_, _> = by_pool.collect();
    for rendering in pools {
        let name = rendering.pool.name();
        let before = by_pool.get(name).copied();
        let state = rendering.state(source, before.map(|before| &**before));
        if matches!(state, SourceState::Stalled(..)) {
            finished.extend(before.cloned());
        }
        match state {
            SourceState::Finished(config) => finished.push(config.into()),
            SourceState::Stalled(reason, why) | SourceState::TakenBack(reason, why) => {
                let message = || bounded(&format!("pool {name}: {why}"));
                stalled.get_or_insert_with(|| Readiness::stalled(reason, message()));
            }
            state => {
                all_paused &= matches!(state, SourceState::Paused);
                pending.push(name);
            }
        }
    }
    let readiness = stalled.unwrap_or_else(|| match (pools, &*pending) {
        ([], _) => Readiness::stalled(
            "NoPool",
            "no pool selects it; give it a label that one does, or create the pool",
        ),
        (_, []) => Readiness::Ready,
        _ => Readiness::reconciling(
            if all_paused { "Paused" } else { "RollingOut" },
            format!(
                "waiting for the nodes of {}; see `refit status`",
                text::some_of(&pending, 5)
            ),
        ),
    });
    (readiness, finished)
}
