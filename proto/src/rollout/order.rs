//! Which pool goes first, when one change reaches several.
//!
//! Nothing is remembered for this. Who has tried a change follows from the
//! nodes' annotations, and what a pool changes follows from its history.

use jiff::Timestamp;

use super::{
    admission::{self, Admitted, Allowance, Block},
    input::{Input, Render},
    member::{self, Member, Work},
    record,
    watch::Watches,
    waves, windows,
};
use crate::{
    api::{MachineConfigPool, MachineConfigPoolStatus, names},
    hold,
    node::Progress,
    render::{Change, Parts},
};

/// Which members have yet to get the target. The pools supply the canary in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pending {
    Workers,
    OnlyControlPlane,
    Nobody,
}

/// What the pool's own healthy nodes have shown about the target.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    Untried,
    /// A node has ended its update well, and the first soak is not over.
    Soaking,
    Passed,
    /// The nodes that passed have all become unhealthy since.
    PassedEarlier,
}

/// Whether the pool can supply a canary.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    NoMembers,
    /// The pool is paused or outside its windows.
    Suspended,
    Active,
}

/// How far one pool has come with its target.
pub(super) struct PoolProgress<'a> {
    pool: &'a MachineConfigPool,
    render: &'a Render,
    baseline: Option<String>,
    /// Empty until a pool has nodes that wait.
    change: Change,
    /// What `refit undo` keeps from this pool.
    undone: Vec<Change>,
    settles_at: Option<Timestamp>,
    others_settle_at: Option<Timestamp>,
    activity: Activity,
    pending: Pending,
    evidence: Evidence,
    is_finished: bool,
    /// Where the target failed, unless the pool has got over that.
    failure: Option<String>,
    /// What the nodes' watches hold against the target.
    failing_checks: Option<String>,
    /// What the pool has started, in this round or earlier.
    admitted: Admitted,
}

impl<'a> PoolProgress<'a> {
    pub fn of(
        input: &Input<'a>,
        members: &[Member<'_>],
        status: &MachineConfigPoolStatus,
        watches: &Watches,
    ) -> Self {
        let pool = input.pool;
        let activity = if members.is_empty() {
            Activity::NoMembers
        } else if pool.spec.paused
            || windows::closed(&pool.spec.rollout.windows, input.now).is_some()
        {
            Activity::Suspended
        } else {
            Activity::Active
        };
        let pending = members
            .iter()
            .filter(|member| member.pending_work() == Some(Work::Update));
        let pending = pending.map(|member| {
            if member.node.is_control_plane() {
                Pending::OnlyControlPlane
            } else {
                Pending::Workers
            }
        });
        let canaries = || waves::counted(members, status);
        let done = || canaries().filter(|member| member.is_updated() || member.is_rebooting());
        let evidence = if done().next().is_none() {
            Evidence::Untried
        } else if waves::awaits_first_soak(pool, status, members.len()) {
            Evidence::Soaking
        } else if done().any(|member| member.unavailability().is_none()) {
            Evidence::Passed
        } else {
            Evidence::PassedEarlier
        };
        let wave = status.rollout.wave.as_ref();
        let is_soaking = wave.is_some_and(|wave| wave.soaking_since.is_some());
        // A drain in a suspended pool may never end, and nobody is watching it.
        let canary = canaries().find(|member| {
            if member.is_busy() {
                activity == Activity::Active || !member.is_untouched()
            } else {
                is_soaking
            }
        });
        let has_updated = members.iter().any(Member::is_updated);
        let is_settled = |member: &Member<'_>| {
            let is_away = member.unavailability().is_some()
                && (!member.on_target || member.was_unavailable());
            member.is_updated()
                || member.failed
                || is_away
                || member.is_left_out() && has_updated
                || member.progress == Progress::Unannounced
        };
        let mut unavailable = admission::unavailable_in_update(input, members);
        let trying_unavailable =
            unavailable.find(|member| !admission::is_unanswered(input, member));
        let failed = status.failed_target.as_ref();
        Self {
            pool,
            render: input.render,
            baseline: record::baseline(status).map(str::to_owned),
            change: Change::default(),
            undone: Vec::new(),
            settles_at: record::settles_at(&status.rollout, input.now),
            others_settle_at: record::others_settle_at(status, input.now),
            activity,
            pending: pending.min().unwrap_or(Pending::Nobody),
            evidence,
            is_finished: !record::is_halted(status)
                && !member::awaits_paused(members, status)
                && members.iter().all(is_settled),
            failure: failed
                .filter(|failed| failed.halted || evidence == Evidence::Untried)
                .map(record::describe),
            failing_checks: watches.failures(members),
            admitted: Admitted {
                canary: canary.map(|member| member.node.name.clone()),
                trying_unavailable: trying_unavailable.map(|member| member.node.name.clone()),
                queued: false,
            },
        }
    }
}

/// All pools, in one round of decisions.
pub(super) struct Order<'a>(Vec<PoolProgress<'a>>);

impl<'a> Order<'a> {
    pub fn new(mut pools: Vec<PoolProgress<'a>>, parts: &dyn Fn(&str) -> Parts) -> Self {
        let several = pools.iter().filter(|pool| pool.has_members()).count() > 1;
        if several && pools.iter().any(|pool| pool.pending != Pending::Nobody) {
            for progress in pools.iter_mut().filter(|pool| pool.has_members()) {
                let before = progress.baseline.as_deref().map(parts).unwrap_or_default();
                let after = progress.pool.target().map(parts).unwrap_or_default();
                progress.change = Change::between(&before, &after);
                let replaced = hold::replaced_targets(progress.pool).into_iter();
                progress.undone = replaced
                    .map(|(undone, restored)| Change::between(&parts(&restored), &parts(&undone)))
                    .collect();
            }
        }
        Self(pools)
    }

    /// The pools in the order in which they may supply the canary: workers first.
    pub fn sequence(&self) -> Vec<usize> {
        let mut pools: Vec<_> = self.0.iter().enumerate().collect();
        pools.sort_by_key(|(_, progress)| {
            let name = progress.pool.name();
            (
                progress.pending != Pending::Workers,
                name != names::WORKER,
                name,
            )
        });
        pools.into_iter().map(|(at, _)| at).collect()
    }

    /// Takes note of what a pool has started, for the pools that come after it.
    pub fn note(&mut self, at: usize, new: Admitted) {
        if let Some(PoolProgress { admitted, .. }) = self.0.get_mut(at) {
            admitted.canary = admitted.canary.take().or(new.canary);
            admitted.trying_unavailable = admitted
                .trying_unavailable
                .take()
                .or(new.trying_unavailable);
            admitted.queued = new.queued;
        }
    }

    pub fn allowance(&self, at: usize) -> Allowance {
        let Some(own) = self.0.get(at) else {
            return Allowance::default();
        };
        let others = self
            .0
            .iter()
            .filter(|other| other.pool.name() != own.pool.name());
        let sharing: Vec<_> = others
            .clone()
            .filter(|other| other.change.overlaps(&own.change))
            .collect();
        let passed = sharing
            .iter()
            .filter(|other| matches!(other.evidence, Evidence::Passed | Evidence::PassedEarlier));
        let untried = passed.fold(own.change.clone(), |left, other| {
            left.without(&other.change)
        });
        let mut rivals = sharing.clone();
        rivals.retain(|other| {
            let could_start =
                other.pending != Pending::Nobody && other.activity == Activity::Active;
            let competes = other.admitted.canary.is_some() || could_start;
            competes && own.evidence == Evidence::Untried && other.change.overlaps(&untried)
        });
        // A change of several objects may have reached only some pools. The next object may take this pool's target away.
        let awaited = others.filter(|other| own.has_no_verdict() && other.has_members());
        let block = own
            .failed_elsewhere(&sharing)
            .or_else(|| own.undone_elsewhere(&self.0))
            .or_else(|| unrendered(awaited.clone().chain(own.has_no_verdict().then_some(own))))
            .or_else(|| own.predecessor(&sharing))
            .or_else(|| own.canary_ahead(&rivals));
        Allowance {
            block,
            settles_at: awaited
                .filter_map(|pool| pool.others_settle_at)
                .chain(own.settles_at)
                .max(),
            alone: !rivals.is_empty(),
            passed: own.evidence == Evidence::Passed,
            unavailable_elsewhere: sharing
                .iter()
                .find_map(|other| other.admitted.trying_unavailable.clone()),
            failing_checks: [own]
                .iter()
                .chain(&sharing)
                .find_map(|pool| pool.failing_checks.clone()),
        }
    }
}

impl PoolProgress<'_> {
    fn has_members(&self) -> bool {
        self.activity != Activity::NoMembers
    }

    /// Whether the target has neither passed nor failed on a node of this pool.
    fn has_no_verdict(&self) -> bool {
        self.evidence == Evidence::Untried && self.failure.is_none()
    }

    /// A pool whose own nodes have had the target goes by what they said.
    fn failed_elsewhere(&self, sharing: &[&Self]) -> Option<Block> {
        if !self.has_no_verdict() {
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
        if !self.has_no_verdict() {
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

    fn predecessor(&self, sharing: &[&Self]) -> Option<Block> {
        let after = &self.pool.spec.rollout.after;
        let unfinished = sharing.iter().filter(|other| !other.is_finished);
        let mut names = unfinished.map(|other| other.pool.name());
        let name = names.find(|name| after.iter().any(|listed| listed == name))?;
        Some(Block::After(format!(
            "spec.rollout.after: pool {name} must first finish the same change"
        )))
    }

    fn canary_ahead(&self, rivals: &[&Self]) -> Option<Block> {
        let own = (!rivals.is_empty()).then_some(self);
        let trying = rivals.iter().copied().chain(own).find_map(|progress| {
            let (node, pool) = (progress.admitted.canary.as_ref()?, progress.pool.name());
            Some(format!(
                "{node} of pool {pool} tries the change first, for all pools that share it"
            ))
        });
        let queued = || {
            let goes_first =
                |other: &&&Self| other.admitted.queued && other.pending == Pending::Workers;
            let name = rivals.iter().find(goes_first)?.pool.name();
            Some(format!(
                "a node of pool {name} is to try the change before the control plane does; \
                 see `refit status {name}`, or pause that pool"
            ))
        };
        let queued = || queued().filter(|_| self.pending != Pending::Workers);
        trying.or_else(queued).map(Block::Canary)
    }
}

/// A target of an earlier change may be one that has failed elsewhere, in a pool that has already lost it.
/// And the order in which pools are rendered must not decide which pool goes first.
fn unrendered<'p>(mut pools: impl Iterator<Item = &'p PoolProgress<'p>>) -> Option<Block> {
    let name = pools
        .find(|pool| *pool.render == Render::Outdated)?
        .pool
        .name();
    Some(Block::Unrendered(format!(
        "waiting for pool {name} to be rendered"
    )))
}
