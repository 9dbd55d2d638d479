//! What must hold for every assignment, stated independently of the decisions.

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    machine::Machine,
    world::{World, has_units},
};
use crate::{
    api::{NodeCount, RolloutOutcome, Window},
    node::{Assignment, Phase, Progress, State, Transition, config_name},
    rollout::{Edit, Expansion, commands, drain_to_run},
};

fn require(kept: bool, rule: &str) -> Result<(), String> {
    if kept { Ok(()) } else { Err(rule.to_owned()) }
}

/// By the clock on the wall. The world's windows start and end on the hour.
fn is_open(window: &Window, now: Timestamp) -> bool {
    let local = now.in_tz(window.time_zone.as_deref().unwrap()).unwrap();
    let hour = |text: &str| text[..2].parse::<i8>().unwrap();
    let (start, end) = (hour(&window.start), hour(&window.end));
    let opened = match local.hour() {
        now if start <= now && (now < end || end <= start) => local.date(),
        now if now < end && end <= start => local.date().yesterday().unwrap(),
        _ => return false,
    };
    window.days.is_empty() || window.days.contains(&opened.strftime("%a").to_string())
}

fn is_started(world: &World, machine: &Machine) -> bool {
    let asked = world.pool.annotations().get(commands::START);
    asked
        .filter(|start| !world.pool.spec.paused || start.ends_with("/paused"))
        .and_then(|start| start.trim_end_matches("/paused").split_once('/'))
        .is_some_and(|(config, nodes)| {
            Some(config) == world.pool.target()
                && nodes
                    .split(',')
                    .any(|name| name == "*" || name == machine.state.name)
        })
}

/// Checks a node to which a decision has written nothing: no drain goes on against a pause of the node, or an abort.
pub fn check_called_off(world: &World, machine: &Machine) -> Result<(), String> {
    let node = &machine.state;
    let is_aborted = world.pool.spec.paused
        && world.pool.annotations().contains_key(commands::ABORT)
        && !is_started(world, machine)
        && node.unconfigured.is_none();
    let drains = drain_to_run(node).is_some()
        && node
            .assignment()
            .is_some_and(|assignment| machine.disrupts(assignment));
    require(
        !drains || !(is_aborted || node.view.paused),
        "a drain was not called off",
    )
}

/// Checks an assignment, just before it is written.
pub fn check(
    world: &World,
    machine: &Machine,
    edit: &Edit,
    work: &Assignment,
) -> Result<(), String> {
    let (spec, node) = (&world.pool.spec, &machine.state);
    let rules = &spec.rollout;
    // Taking work back names the config that the node already runs.
    let withdrawn = !work.is_reboot() && node.view.current.as_ref() == Some(&work.config);
    require(
        withdrawn || !(machine.outdated && has_units(&work.config)),
        "a daemon got a config that it cannot apply",
    )?;
    require(
        withdrawn || machine.name_for(config_name(&work.config)).as_ref() == Some(&work.config),
        "a node got a config with other values than its own",
    )?;
    require(withdrawn || !node.view.paused, "a paused node got work")?;
    if !machine.disrupts(work) || node.unconfigured.is_some() {
        return Ok(());
    }
    let started = is_started(world, machine) && !work.is_reboot();
    require(started || !spec.paused, "a paused pool handed out work")?;
    let open = rules
        .windows
        .iter()
        .any(|window| is_open(window, world.now));
    let was_unavailable = edit
        .transitions
        .iter()
        .any(|step| matches!(step, Transition::WasUnavailable(_)));
    let goes_back = was_unavailable && world.completed.contains(config_name(&work.config));
    require(
        open || rules.windows.is_empty() || goes_back || started,
        "work started outside the windows",
    )?;
    let failed = world.machines.iter().filter(|other| {
        let failed = matches!(
            other.state.progress(),
            Progress::Failed | Progress::UndoFailed
        );
        // One that shows an old failure again through a write of this same decision is news.
        failed
            && other.state.desired().map(config_name) == world.pool.target()
            && !other.just_assigned
    });
    let tolerated = failed.count() <= rules.max_failures as usize;
    let failures = world
        .status
        .failed_target
        .iter()
        .flat_map(|target| &target.nodes);
    let tries_new_values = failures
        .map(|failure| &failure.name)
        .any(|name| *name == node.name)
        && node
            .desired()
            .is_some_and(|old| old != work.config && config_name(old) == config_name(&work.config));
    require(
        tolerated || tries_new_values || commands::retry_token(&world.pool).is_some(),
        "too many nodes had failed",
    )?;
    if was_unavailable {
        return check_unavailable(world, machine, work);
    }
    check_first(world, machine, work)?;
    if machine.has_unfinished_work || machine.undo_failed || node.view.cordoned_by_refit {
        return Ok(());
    }

    require(!machine.is_unavailable(), "an unhealthy node was taken")?;
    let members = world.machines.len();
    let budget = match spec.max_unavailable.unwrap() {
        NodeCount::Nodes(count) => count as usize,
        NodeCount::Percent(share) => members * share as usize / 100,
    };
    let out = || {
        world
            .machines
            .iter()
            .filter(|other| other.is_unavailable())
            .map(|other| &other.state)
    };
    let missed = || out().filter(|other| other.unconfigured.is_none());
    require(missed().count() < budget.max(1), "the budget was exceeded")?;
    let same_zone = missed().all(|other| other.zone() == node.zone());
    require(same_zone || !rules.one_zone_at_a_time, "two zones were out")?;
    require(
        started || rules.gates.is_empty() || !(world.gate_closed || machine.gated),
        "a gate was passed",
    )?;
    let plane = world
        .machines
        .iter()
        .filter(|other| other.state.is_control_plane())
        .count();
    let down = out().filter(|other| other.is_control_plane()).count();
    let majority = down == 0 || (down + 1) * 2 < plane;
    require(
        !node.is_control_plane() || majority,
        "the control plane lost its majority",
    )
}

/// With no waves, a config that no node runs goes to one healthy node at a time.
fn check_first(world: &World, machine: &Machine, work: &Assignment) -> Result<(), String> {
    let (node, config) = (&machine.state, config_name(&work.config));
    let is_it = |name: Option<&str>| name.map(config_name) == Some(config);
    let start = world.pool.annotations().get(commands::START);
    let is_named = start.is_some_and(|start| start.contains(&node.name));
    let mut nodes = world.machines.iter().map(|other| &other.state);
    let has_run = nodes.any(|other| is_it(other.view.current.as_deref()));
    let has_waves = !world.pool.spec.rollout.waves.is_empty();
    if has_waves || has_run || is_named || is_it(node.desired()) {
        return Ok(());
    }
    let failed = world.status.failed_target.iter();
    let failed: Vec<_> = failed.flat_map(|target| &target.nodes).collect();
    let mut others = world.machines.iter().map(|other| &other.state);
    let is_tried = others.any(|other| {
        is_it(other.desired())
            && other.progress() == Progress::Busy
            && other.view.was_unavailable.is_none()
            && other.unconfigured.is_none()
            && failed.iter().all(|failure| failure.name != other.name)
    });
    require(!is_tried, "an untried config went to two healthy nodes")
}

/// A daemon that has been down for long in the middle of an update.
fn may_be_silent(machine: &Machine) -> bool {
    machine.state.view.state == Some(State::Working)
}

fn is_unhealthy(machine: &Machine) -> bool {
    machine.state.problem().is_some() || machine.state.view.phase == Some(Phase::UndoFailed)
}

fn check_unavailable(world: &World, machine: &Machine, work: &Assignment) -> Result<(), String> {
    let node = &machine.state;
    require(
        is_unhealthy(machine) || may_be_silent(machine),
        "a healthy node went outside the budget",
    )?;
    require(
        node.desired() != Some(&work.config),
        "a retry went outside the budget",
    )?;
    let is_theirs = node.unschedulable && !node.view.cordoned_by_refit;
    require(
        !is_theirs || node.progress() != Progress::Idle,
        "a node that someone cordoned was taken",
    )?;
    let mut others = world
        .machines
        .iter()
        .filter(|other| other.state.name != node.name);
    let has_run = world.completed.contains(config_name(&work.config))
        || others
            .clone()
            .any(|other| other.state.view.current_name() == Some(config_name(&work.config)));
    let is_trying = |other: &Machine| {
        other.state.view.was_unavailable.is_some()
            && other.state.desired().map(config_name) == Some(config_name(&work.config))
            && other.state.progress() == Progress::Busy
            && !may_be_silent(other)
    };
    require(
        has_run || !others.any(is_trying),
        "an untried config went to two nodes that were out",
    )
}

/// Checks that a node which is out was not kept from a config that its whole pool has run.
pub fn check_waiting(world: &World, machine: &Machine) -> Result<(), String> {
    let (node, target) = (&machine.state, world.pool.target().unwrap());
    let rollout = &world.status.rollout;
    let stopped = world.pool.spec.paused
        || world
            .status
            .failed_target
            .as_ref()
            .is_some_and(|failed| failed.halted)
        || rollout
            .waiting_for
            .iter()
            .any(|wait| wait.reason == "Settling");
    let is_due = node.problem().is_some()
        && node.progress() == Progress::Idle
        && machine
            .name_for(target)
            .is_some_and(|wanted| node.desired() != Some(&wanted))
        && node.expansion(target) != Some(&Expansion::Pending)
        && world
            .status
            .history
            .iter()
            .any(|entry| entry.name == target && entry.outcome == RolloutOutcome::Completed);
    let excused = node.unschedulable
        || node.is_control_plane()
        || node.unconfigured.is_some()
        || node.view.paused
        || machine.outdated;
    require(
        stopped || !is_due || excused,
        "an unavailable node did not get the target",
    )
}
