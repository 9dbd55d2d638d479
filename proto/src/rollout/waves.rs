//! How many nodes may have the target by now.

use jiff::Timestamp;

use super::{
    commands::Start,
    decision::{Decision, NAMED},
    input::Input,
    member::{Member, checked},
    record,
    time::{after, micro_time},
    watch,
};
use crate::{
    api::{
        MachineConfigPool, MachineConfigPoolStatus, Rollout, RolloutOutcome, WaitReason, WaveStatus,
    },
    node::{Progress, Unhealthy},
    text,
};

/// Whether a node that runs `config` should go on checking its workloads:
/// `config` is the pool's target, and the present wave is soaking or will soak.
pub fn is_soaking(pool: &MachineConfigPool, config: &str) -> bool {
    let soaks = !pool.spec.rollout.soak_time().is_zero();
    let is_open = |status: &MachineConfigPoolStatus| {
        let wave = status.rollout.wave.as_ref();
        status.rollout.target == config
            && !record::is_halted(status)
            && wave.is_some_and(|wave| wave.size < status.machine_count)
    };
    soaks && pool.target() == Some(config) && pool.status.as_ref().is_some_and(is_open)
}

/// The members that count towards a wave: they were healthy when they got the
/// target, and have not failed on it.
pub(super) fn counted<'m, 'a>(
    members: &'m [Member<'a>],
    status: &MachineConfigPoolStatus,
) -> impl Iterator<Item = &'m Member<'a>> {
    members.iter().filter(move |member| {
        member.has_target
            && matches!(member.progress, Progress::Idle | Progress::Busy)
            && !member.is_new()
            && !member.was_unavailable()
            && !record::has_failed(status, &member.node.name)
    })
}

/// The size of the wave of that number. After the last comes the whole pool.
fn size(policy: &Rollout, number: u32, members: usize) -> u32 {
    let index = number.saturating_sub(1) as usize;
    let size = policy.waves.get(index).map(|w| w.rounded_up(members));
    size.map_or(members, |size| size.min(members)) as u32
}

/// The first wave that has room for more than `counted` nodes. So a pool that
/// goes back to a config which most of its nodes never left does not soak it.
fn first_open(policy: &Rollout, counted: usize, members: usize) -> u32 {
    let last = policy.waves.len() as u32 + 1;
    let open = |number: &u32| size(policy, *number, members) as usize > counted;
    (1..last).find(open).unwrap_or(last)
}

/// When the wave's soak ends, once it has begun.
pub(super) fn soak_end(policy: &Rollout, wave: &WaveStatus) -> Option<Timestamp> {
    Some(after(wave.soaking_since.as_ref()?.0, policy.soak_time()))
}

/// How many soaks have yet to begin.
pub(super) fn soaks_ahead(policy: &Rollout, wave: &WaveStatus, members: usize) -> usize {
    let first = wave.number + u32::from(wave.soaking_since.is_some());
    let numbers = first..=policy.waves.len() as u32;
    let mut sizes: Vec<_> = numbers.map(|n| size(policy, n, members) as usize).collect();
    sizes.retain(|size| *size < members);
    sizes.dedup();
    sizes.len()
}

/// Starts, soaks and ends waves.
pub(super) fn advance(input: &Input<'_>, members: &[Member<'_>], decision: &mut Decision<'_>) {
    let policy = &input.pool.spec.rollout;
    let status = &mut decision.status;
    let wave = status.rollout.wave.take();
    let outcome = status.history.first().map(|entry| entry.outcome);
    if policy.waves.is_empty() || outcome == Some(RolloutOutcome::Completed) {
        return;
    }
    let settling = record::settles_at(&status.rollout, input.now).is_some();
    let mut wave = wave.filter(|_| !settling).unwrap_or_else(|| {
        let unhealthy = counted(members, status).filter(|member| member.node.problem().is_some());
        WaveStatus {
            number: first_open(policy, counted(members, status).count(), members.len()),
            ignored_nodes: unhealthy.map(|member| member.node.name.clone()).collect(),
            ..WaveStatus::default()
        }
    });
    // A node that has just registered is often not Ready for a while.
    let kept = std::mem::take(&mut wave.ignored_nodes);
    let ignored = members.iter().filter(|member| {
        member.node.problem().is_some() && (member.is_new() || kept.contains(&member.node.name))
    });
    wave.ignored_nodes = ignored.map(|member| member.node.name.clone()).collect();

    if wave.soaking_since.is_some() {
        let unhealthy = unfinished(members, &wave, &decision.status).filter(|m| m.runs_target());
        let unhealthy: Vec<_> = unhealthy.map(|member| member.node).collect();
        for (node, problem) in unhealthy.iter().filter_map(|n| Some((n, n.problem()?))) {
            let reason = format!("it was {problem} during the soak of wave {}", wave.number);
            record::fail(input, &node.name, &reason, decision);
        }
    } else {
        // The size stands still during a soak, or each node that joins would restart it.
        wave.size = size(policy, wave.number, members.len());
    }

    let status = &decision.status;
    let count = counted(members, status).count();
    let complete = (wave.size as usize) < members.len()
        && count >= wave.size as usize
        && !record::is_halted(status)
        && unfinished(members, &wave, status).next().is_none();
    let since = wave.soaking_since.take();
    wave.soaking_since = complete.then(|| since.unwrap_or(micro_time(input.now)));
    let skips_soak = Start::of(input.pool).is_some_and(|start| start.is_for_all());
    let is_over = soak_end(policy, &wave).is_some_and(|end| skips_soak || end <= input.now);
    if is_over && failing(policy, members).next().is_none() {
        wave.number = first_open(policy, count, members.len());
        wave.size = size(policy, wave.number, members.len());
        wave.soaking_since = None;
        let message = format!("wave {} goes up to {} nodes", wave.number, wave.size);
        decision.info("WaveStarted", &message);
    }
    decision.status.rollout.wave = Some(wave);
}

/// The members whose failing checks keep a soak from ending, each with what it found.
fn failing(policy: &Rollout, members: &[Member<'_>]) -> impl Iterator<Item = String> {
    let soaks = !policy.soak_time().is_zero();
    let nodes = checked(members).filter(move |_| soaks);
    nodes.filter_map(|member| match watch::report(member)? {
        Unhealthy::Failed(_) => None,
        report => Some(watch::describe(member.node, report)),
    })
}

/// Whether the first wave has yet to end a soak.
pub(super) fn awaits_first_soak(
    pool: &MachineConfigPool,
    status: &MachineConfigPoolStatus,
    members: usize,
) -> bool {
    let soaks = !pool.spec.rollout.soak_time().is_zero();
    let wave = status.rollout.wave.as_ref();
    soaks && wave.is_some_and(|wave| wave.number == 1 && (wave.size as usize) < members)
}

/// The nodes of the waves so far that are still updating, or unhealthy. A
/// cordon is somebody's decision and says nothing about the config.
fn unfinished<'m, 'a>(
    members: &'m [Member<'a>],
    wave: &WaveStatus,
    status: &MachineConfigPoolStatus,
) -> impl Iterator<Item = &'m Member<'a>> {
    counted(members, status).filter(move |member| {
        let unhealthy =
            member.node.problem().is_some() && !wave.ignored_nodes.contains(&member.node.name);
        (member.is_busy() || unhealthy) && !member.is_rebooting()
    })
}

/// How many more nodes may be given the target.
pub(super) fn capacity(members: &[Member<'_>], status: &MachineConfigPoolStatus) -> usize {
    match &status.rollout.wave {
        Some(wave) if (wave.size as usize) < members.len() => {
            (wave.size as usize).saturating_sub(counted(members, status).count())
        }
        _ => usize::MAX,
    }
}

/// Says why the next wave has not started.
pub(super) fn explain(input: &Input<'_>, members: &[Member<'_>], decision: &mut Decision<'_>) {
    let Some(wave) = &decision.status.rollout.wave else {
        return;
    };
    let number = wave.number;
    let end = soak_end(&input.pool.spec.rollout, wave);
    let failing = text::some_of(failing(&input.pool.spec.rollout, members), 2);
    if !failing.is_empty() {
        let message = format!("wave {number} soaks for as long as a check fails on {failing}");
        decision.wait(WaitReason::Soak, &message, None);
        if let Some(end) = end.filter(|end| input.now < *end) {
            decision.wake(end);
        }
        return;
    }
    let unfinished = unfinished(members, wave, &decision.status).map(|member| member.node);
    let message = match (end, text::some_of(unfinished, NAMED)) {
        (Some(end), _) => format!("wave {number} soaks until {end:.0}"),
        (None, nodes) if nodes.is_empty() => format!("wave {number} is under way"),
        (None, nodes) => format!("wave {number} waits for {nodes}"),
    };
    decision.wait(WaitReason::Soak, &message, end);
}
