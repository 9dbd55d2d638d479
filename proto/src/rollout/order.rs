//! Which pool goes first, when one change reaches several.
//!
//! Nothing is remembered for this. Who has tried a change follows from the
//! nodes' annotations, and what a pool changes follows from its history.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;

use super::{
    admission::{self, Admitted},
    hold,
    input::Input,
    member::{Member, Work},
    record,
    watch::Watches,
    waves, windows,
};
use crate::{
    api::{MachineConfigPool, MachineConfigPoolStatus, names},
    node::Progress,
    render::{Change, Parts},
    text,
};

/// Why the other pools keep a pool's healthy nodes from its target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Block {
    /// The change has failed elsewhere, or was undone there.
    Failed(String),
    /// `spec.rollout.after`.
    After(String),
    /// Another node is trying the change, or is about to.
    Canary(String),
}

/// What the other pools allow one pool.
#[derive(Clone, Debug, Default)]
pub(super) struct Turn {
    pub block: Option<Block>,
    /// Whether the next node is the cluster's canary, and so goes alone.
    pub alone: bool,
    /// Whether a healthy node of this pool has passed the target's trial and first soak.
    pub passed: bool,
    /// A node of another pool that is out, and is trying the change.
    pub cure_elsewhere: Option<String>,
    /// The nodes on which a check fails after this change, here or in a pool that shares it.
    pub failing_checks: Option<String>,
    /// When the block ends by itself.
    pub wake_at: Option<Timestamp>,
}

/// A failed target that a pool has just lost. The other pools may be about to lose theirs.
struct Withdrawn {
    name: String,
    failure: String,
    change: Change,
    until: Timestamp,
}

/// How far one pool has come with its target.
pub(super) struct Standing<'a> {
    pool: &'a MachineConfigPool,
    baseline: Option<String>,
    /// Empty until a pool has nodes that wait.
    change: Change,
    has_members: bool,
    /// Whether a node has yet to get the target.
    pending: bool,
    /// Whether one of those is outside the control plane.
    offers_worker: bool,
    /// Whether it is paused or outside its windows.
    resting: bool,
    /// Whether a canary has ended its update well.
    tried: bool,
    /// Whether the first soak is over too.
    passed: bool,
    /// Whether such a canary is healthy now.
    still_healthy: bool,
    finished: bool,
    /// A node that is trying the target, or soaking it.
    canary: Option<String>,
    /// A node that was out, and is trying the target.
    cure: Option<String>,
    /// Where the target failed, unless the pool has got over that.
    failure: Option<String>,
    /// What its nodes' watches hold against the target.
    failing_checks: Option<String>,
    withdrawn: Option<Withdrawn>,
    /// What `refit undo` keeps from this pool.
    undone: Vec<Change>,
    /// When the target became the target.
    since: Option<Timestamp>,
    /// Whether it would start a node but for a budget or a gate.
    queued: bool,
    /// Whether it has had its turn in this round, and its target was too new to start.
    settling: bool,
}

impl<'a> Standing<'a> {
    pub fn of(
        input: &Input<'a>,
        members: &[Member<'_>],
        status: &MachineConfigPoolStatus,
        watches: &Watches,
    ) -> Self {
        let pool = input.pool;
        let closed = windows::closed(&pool.spec.rollout.windows, input.now).is_some();
        let resting = pool.spec.paused || closed;
        let pending = || {
            members
                .iter()
                .filter(|m| m.pending_work() == Some(Work::Update))
        };
        let canaries = || waves::counted(members, status);
        let done = || canaries().filter(|m| m.is_updated() || m.is_rebooting());
        let tried = done().next().is_some();
        let passed = tried && !waves::awaits_first_soak(pool, status, members.len());
        let wave = status.rollout.wave.as_ref();
        let soaking = wave.is_some_and(|wave| wave.soaking_since.is_some());
        // A drain in a pool that rests may never end, and nobody is watching it.
        let canary = canaries().find(|member| match member.is_busy() {
            true => !(resting && member.is_untouched()),
            false => soaking,
        });
        let has_updated = members.iter().any(Member::is_updated);
        let is_settled = |member: &Member<'_>| {
            let is_away = member.sickness().is_some() && (!member.on_target || member.is_cure());
            member.is_updated()
                || member.failed
                || is_away
                || member.is_left_out() && has_updated
                || member.progress == Progress::Unannounced
        };
        let mut cures = admission::cures_under_way(input, members);
        let cure = cures.find(|member| !admission::is_unanswered(input, member));
        let failed = status.failed_target.as_ref();
        let withdrawn = record::just_replaced_failure(status, input.now);
        Self {
            pool,
            baseline: record::baseline(status).map(str::to_owned),
            change: Change::default(),
            has_members: !members.is_empty(),
            pending: pending().next().is_some(),
            offers_worker: pending().any(|member| !member.node.is_control_plane()),
            resting,
            tried,
            passed,
            still_healthy: done().any(|member| member.sickness().is_none()),
            finished: !record::is_halted(status)
                && !waves::awaits_paused(members, status)
                && members.iter().all(is_settled),
            canary: canary.map(|member| member.node.name.clone()),
            cure: cure.map(|member| member.node.name.clone()),
            failure: failed.filter(|f| f.halted || !tried).map(record::describe),
            failing_checks: watches.failures(members),
            withdrawn: withdrawn.map(|(entry, until)| Withdrawn {
                name: entry.name.clone(),
                failure: entry.message.clone(),
                change: Change::default(),
                until,
            }),
            since: status.rollout.started_at.as_ref().map(|time| time.0),
            undone: Vec::new(),
            queued: false,
            settling: false,
        }
    }
}

/// All pools, in one round of decisions.
pub(super) struct Order<'a>(Vec<Standing<'a>>);

impl<'a> Order<'a> {
    pub fn new(mut pools: Vec<Standing<'a>>, parts: &dyn Fn(&str) -> Parts) -> Self {
        let several = pools.iter().filter(|pool| pool.has_members).count() > 1;
        if several && pools.iter().any(|pool| pool.pending) {
            for standing in pools.iter_mut().filter(|pool| pool.has_members) {
                let before = standing.baseline.as_deref().map(parts).unwrap_or_default();
                let after = standing.pool.target().map(parts).unwrap_or_default();
                standing.change = Change::between(&before, &after);
                let replaced = hold::replaced_targets(standing.pool).into_iter();
                standing.undone = replaced
                    .map(|(undone, restored)| Change::between(&parts(&restored), &parts(&undone)))
                    .collect();
                if let Some(withdrawn) = &mut standing.withdrawn {
                    withdrawn.change = Change::between(&before, &parts(&withdrawn.name));
                }
            }
        }
        Self(pools)
    }

    /// The pools in the order in which they may supply the canary: workers first.
    pub fn sequence(&self) -> Vec<usize> {
        let mut pools: Vec<_> = self.0.iter().enumerate().collect();
        pools.sort_by_key(|(_, standing)| {
            let name = standing.pool.name();
            (!standing.offers_worker, name != names::WORKER, name)
        });
        pools.into_iter().map(|(at, _)| at).collect()
    }

    /// Takes note of what a pool has started, for the pools that come after it.
    pub fn note(&mut self, at: usize, admitted: Admitted) {
        if let Some(standing) = self.0.get_mut(at) {
            standing.canary = standing.canary.take().or(admitted.canary);
            standing.cure = standing.cure.take().or(admitted.cure);
            standing.queued = admitted.queued;
            standing.settling = admitted.settling;
        }
    }

    pub fn turn(&self, at: usize) -> Turn {
        let Some(own) = self.0.get(at) else {
            return Turn::default();
        };
        let others = self
            .0
            .iter()
            .filter(|other| other.pool.name() != own.pool.name());
        let sharing: Vec<_> = others
            .filter(|other| other.change.overlaps(&own.change))
            .collect();
        let passed = sharing.iter().filter(|other| other.passed);
        let untried = passed.fold(own.change.clone(), |left, other| {
            left.without(&other.change)
        });
        let mut rivals = sharing.clone();
        rivals.retain(|other| {
            let competes = other.canary.is_some() || (other.pending && !other.resting);
            competes && !own.tried && other.change.overlaps(&untried)
        });
        let (withdrawn, wake_at) = own.withdrawn_elsewhere(&self.0).unzip();
        let block = own.failed_elsewhere(&sharing);
        let block = block
            .or_else(|| own.undone_elsewhere(&self.0))
            .or(withdrawn);
        let block = block.or_else(|| own.predecessor(&sharing));
        Turn {
            block: block.or_else(|| own.canary_ahead(&rivals)),
            alone: !rivals.is_empty(),
            passed: own.passed && own.still_healthy,
            cure_elsewhere: sharing.iter().find_map(|other| other.cure.clone()),
            failing_checks: own.failing_checks.clone().or_else(|| {
                sharing
                    .iter()
                    .find_map(|other| other.failing_checks.clone())
            }),
            wake_at,
        }
    }
}

impl Standing<'_> {
    /// A pool whose own nodes have had the target goes by what they said.
    fn failed_elsewhere(&self, sharing: &[&Self]) -> Option<Block> {
        if self.tried || self.failure.is_some() {
            return None;
        }
        sharing.iter().find_map(|other| {
            let (name, failure) = (other.pool.name(), other.failure.as_ref()?);
            Some(Block::Failed(format!(
                "the same change has failed in pool {name}: {failure}; \
                 fix or delete its source, or run `refit retry {name}`"
            )))
        })
    }

    /// An undo leaves the source, which then must not pass for untried or finished.
    fn undone_elsewhere(&self, pools: &[Self]) -> Option<Block> {
        if self.tried || self.failure.is_some() {
            return None;
        }
        let other = pools.iter().find(|other| {
            other.pool.name() != self.pool.name()
                && other
                    .undone
                    .iter()
                    .any(|undone| undone.overlaps(&self.change))
        })?;
        let name = other.pool.name();
        Some(Block::Failed(format!(
            "the same change was undone in pool {name}; \
             fix or delete its source, or run `refit retry {name}`"
        )))
    }

    /// A failure outlasts its pool's target until this pool has been rendered again too.
    fn withdrawn_elsewhere(&self, pools: &[Self]) -> Option<(Block, Timestamp)> {
        if self.tried || self.failure.is_some() {
            return None;
        }
        let mut newer = pools.iter().filter(|other| other.since > self.since);
        newer.find_map(|other| {
            let withdrawn = other.withdrawn.as_ref();
            let withdrawn = withdrawn.filter(|w| w.change.overlaps(&self.change))?;
            let (name, failure) = (other.pool.name(), &withdrawn.failure);
            let why = format!(
                "the same change has failed in pool {name}: {failure}; \
                 that pool has a new target, and this one may be about to get one"
            );
            Some((Block::Failed(why), withdrawn.until))
        })
    }

    fn predecessor(&self, sharing: &[&Self]) -> Option<Block> {
        let after = &self.pool.spec.rollout.after;
        let unfinished = sharing.iter().filter(|other| !other.finished);
        let mut names = unfinished.map(|other| other.pool.name());
        let name = names.find(|name| after.iter().any(|listed| listed == name))?;
        Some(Block::After(format!(
            "spec.rollout.after: pool {name} must first finish the same change"
        )))
    }

    fn canary_ahead(&self, rivals: &[&Self]) -> Option<Block> {
        let own = (!rivals.is_empty()).then_some(self);
        let trying = rivals.iter().copied().chain(own).find_map(|standing| {
            let (node, pool) = (standing.canary.as_ref()?, standing.pool.name());
            Some(format!(
                "{node} of pool {pool} tries the change first, for all pools that share it"
            ))
        });
        let queued = || {
            let goes_first = |other: &&&Self| other.queued && other.offers_worker;
            let name = rivals.iter().find(goes_first)?.pool.name();
            Some(format!(
                "a node of pool {name} is to try the change before the control plane does; \
                 see `refit status {name}`, or pause that pool"
            ))
        };
        let queued = || queued().filter(|_| !self.offers_worker);
        // Pools are rendered by name, which must not decide who goes first.
        let settling = || {
            let name = rivals.iter().find(|other| other.settling)?.pool.name();
            Some(format!(
                "pool {name} has just got the same change, and goes first"
            ))
        };
        trying.or_else(queued).or_else(settling).map(Block::Canary)
    }
}

/// Names the entries of `spec.rollout.after` that are none of these pools.
pub fn describe_unknown<'a>(
    pool: &MachineConfigPool,
    pools: impl IntoIterator<Item = &'a MachineConfigPool>,
) -> Option<String> {
    let mut unknown = Vec::from_iter(&pool.spec.rollout.after);
    for known in pools {
        unknown.retain(|name| *name != known.name());
    }
    let names = text::some_of(&unknown, 5);
    (!unknown.is_empty()).then(|| {
        format!("spec.rollout.after: there is no pool {names}, so this pool starts no change; correct or remove the name")
    })
}

/// Names the shortest chain of `spec.rollout.after` that leads from the pool back to it.
pub fn describe_cycle<'a>(
    pool: &'a MachineConfigPool,
    pools: impl IntoIterator<Item = &'a MachineConfigPool>,
) -> Option<String> {
    let first = pool.spec.rollout.after.first().map(|_| pool.name())?;
    let after = |pool: &'a MachineConfigPool| (pool.name(), &pool.spec.rollout.after);
    let after: BTreeMap<_, _> = pools.into_iter().map(after).collect();
    let mut seen = BTreeSet::new();
    let mut chains = VecDeque::from([(first, first.to_owned())]);
    while let Some((last, chain)) = chains.pop_front() {
        for next in after.get(last).copied().into_iter().flatten() {
            let chain = format!("{chain} after {next}");
            if next == first {
                return Some(format!(
                    "spec.rollout.after has a cycle: {chain}; remove one of these entries"
                ));
            }
            if seen.insert(next) {
                chains.push_back((next, chain));
            }
        }
    }
    None
}
