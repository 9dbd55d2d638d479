//! Which members get their work now, and why the others wait.

mod allowance;
mod explain;
mod first;
mod go_back;
mod unavailable;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use self::first::FirstNode;
use super::{
    control_plane::ControlPlane,
    decision::Decision,
    edit::Edit,
    expansion::Expansion,
    input::Input,
    member::{self, Goal, Member, Work},
    node::NodeState,
    place_in_queue, record, rejoin,
    watch::Watches,
    waves, windows,
};
use crate::{
    api::MachineConfigPoolStatus,
    node::{Features, Progress, Transition},
};
pub(super) use allowance::{Allowance, Block};
pub(super) use unavailable::{is_unanswered, unavailable_in_update};

/// What a pool has started, for the pools that share its change.
pub(super) struct Admitted {
    /// The first healthy node that got the target.
    pub canary: Option<String>,
    /// An unavailable node that got the target.
    pub trying_unavailable: Option<String>,
    /// Whether a healthy node waits only for its pool's budget or gates.
    pub queued: bool,
}

/// Why a member does not get its work now, most important first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    Halted,
    Paused,
    /// A check fails on a node that has the target.
    Watch,
    /// It asks to go back, and the pool cannot spare it.
    GoBack,
    Settling,
    /// It has just joined with a config, and may still lack its labels.
    Labels,
    Window,
    /// [`Allowance::block`] applies, or the canary has just started.
    OtherPool,
    /// The member is unavailable, and another unavailable node tries the target first.
    OtherUnavailable,
    Wave,
    /// Another node of the pool tries the target first.
    FirstNode,
    Gate,
    GateUnread,
    PodGate,
    Budget,
    Zone,
    ControlPlane,
    Unhealthy,
    /// Its daemon cannot apply the target.
    TargetUnsupported,
    /// It is new, and its daemon cannot apply the last good target.
    LastGoodUnsupported,
    /// A template fails with its values.
    MissingValue,
    NodePaused,
    /// It must first finish what it is doing.
    Occupied,
}

struct Admission<'r, 'a> {
    input: &'r Input<'a>,
    control_plane: &'r mut ControlPlane,
    allowance: Allowance,
    halted: bool,
    was_completed: bool,
    /// The first healthy node that got the target just now.
    canary: Option<String>,
    first: FirstNode<'a>,
    /// A node that was unavailable, and is changing to the target.
    trying_unavailable: Option<String>,
    target_needs: Features,
    last_good_needs: Features,
    closed_window: Option<(String, Option<Timestamp>)>,
    wave_capacity: usize,
    spare: usize,
    gate_slots: usize,
    /// The nodes that hold budget, those taken just now included.
    unavailable: Vec<&'a NodeState>,
    unavailable_zones: BTreeSet<Option<&'a str>>,
    held: BTreeMap<Hold, Vec<&'a NodeState>>,
}

/// Hands out as much work as the pool's rules allow.
pub(super) fn admit<'a>(
    input: &Input<'a>,
    goal: &Goal<'a>,
    members: &[Member<'a>],
    allowance: Allowance,
    control_plane: &mut ControlPlane,
    watches: &mut Watches,
    decision: &mut Decision<'a>,
) -> Admitted {
    let status = &decision.status;
    let holders = members.iter().filter(|member| member.holds_budget());
    let unavailable: Vec<_> = holders.map(|member| member.node).collect();
    let budget = input.pool.budget(members.len());
    let mut admission = Admission {
        input,
        control_plane,
        allowance,
        halted: record::is_halted(status),
        was_completed: record::was_completed(status),
        canary: None,
        first: FirstNode::of(input, members, status),
        trying_unavailable: unavailable_in_update(input, members)
            .next()
            .map(|m| m.node.name.clone()),
        target_needs: (input.required_features)(goal.target),
        last_good_needs: (input.required_features)(&status.configuration.name),
        closed_window: windows::closed(&input.pool.spec.rollout.windows, input.now),
        wave_capacity: waves::capacity(members, status),
        spare: budget.saturating_sub(unavailable.len()),
        gate_slots: input.gates.map_or(0, |reading| reading.slots),
        unavailable_zones: unavailable.iter().map(|node| node.zone()).collect(),
        unavailable,
        held: BTreeMap::new(),
    };
    for member in members.iter().filter(|member| member.is_new()) {
        admission.configure_new_node(goal, member, decision);
    }

    let unavailable_before = admission.trying_unavailable.clone();
    decision.status.rollout.skipped_nodes.retain(|name| {
        member::find(members, name).is_some_and(|member| member.work.is_some() || member.is_busy())
    });
    // A node that has just lost its assignment waits for the next decision, with new values too.
    let is_withdrawn =
        |member: &Member<'_>| member.is_busy() && decision.has_edit(&member.node.name);
    let waiting = members
        .iter()
        .filter(|member| !member.is_new() && !is_withdrawn(member));
    let mut queue: Vec<_> = waiting.filter_map(|m| Some((m, m.work?))).collect();
    // With no budget to hand out, the order decides nothing but who fills a wave.
    if admission.spare > 0
        || queue
            .iter()
            .any(|(member, _)| unavailable::cause(member).is_some())
    {
        let rollout = &decision.status.rollout;
        // Every leader must come to the same order. Then a former leader picks a node
        // that its successor has already changed, and its write fails with a conflict.
        queue.sort_by_cached_key(|(member, _)| {
            let node = member.node;
            let place_in = |list: &[String]| list.iter().position(|name| *name == node.name);
            (
                !goal.names(node),
                place_in(&rollout.unanswered_nodes),
                admission.allowance.alone && node.is_control_plane(),
                place_in(&rollout.skipped_nodes),
                !matches!(member.progress, Progress::Failed | Progress::UndoFailed),
                !member.is_busy(),
                go_back::suspicion(member).is_none(),
                place_in_queue(&input.pool.spec.rollout, input.own_node, node),
            )
        });
    }
    for (member, work) in queue {
        let node = member.node;
        match admission.try_start(goal, member, work, &decision.status) {
            Ok(mark) => {
                let skipped = &mut decision.status.rollout.skipped_nodes;
                skipped.retain(|name| *name != node.name);
                let mut edit = goal.assign(node, work);
                edit.transitions.extend(mark);
                edit.transitions
                    .extend(unavailable::cause(member).map(Transition::WasUnavailable));
                decision.edits.push((&node.name, edit));
            }
            // It must not go on to a target that has been replaced, perhaps because it was wrong.
            Err(Hold::FirstNode) if member.is_untouched() => {
                decision.edits.push((&node.name, Edit::withdraw(node)));
            }
            Err(hold) => admission.held.entry(hold).or_default().push(node),
        }
    }
    admission.withdraw_unanswered(members, decision);
    admission.let_go_back(members, watches, decision);
    let admitted = Admitted {
        canary: admission.canary.clone(),
        trying_unavailable: admission
            .trying_unavailable
            .clone()
            .filter(|_| unavailable_before.is_none()),
        queued: admission.is_queued(),
    };
    admission.explain(members, decision);
    admitted
}

fn require(allowed: bool, hold: Hold) -> Result<(), Hold> {
    if allowed { Ok(()) } else { Err(hold) }
}

impl<'a> Admission<'_, 'a> {
    /// Configures a new node outside budget and windows, and then lets pods
    /// onto it. While the target is held back, it gets the last good one.
    fn configure_new_node(
        &mut self,
        goal: &Goal<'a>,
        member: &Member<'a>,
        decision: &mut Decision<'a>,
    ) {
        let node = member.node;
        let is_distrusted = self.allowance.distrusts_target();
        let paused = self.input.pool.spec.paused || is_distrusted;
        let good = crate::hold::last_good(self.input.pool, &decision.status.configuration.name);
        let config = if paused || self.halted {
            good.filter(|&good| !self.halted || good != goal.target)
        } else if self.allowance.failing_checks.is_some() {
            good.or(Some(goal.target))
        } else {
            Some(goal.target)
        };
        let held_back = if self.halted {
            Hold::Halted
        } else if is_distrusted {
            Hold::OtherPool
        } else if paused {
            Hold::Paused
        } else {
            Hold::Watch
        };
        let has_config = config.is_some_and(|config| node.is_given_with_present_values(config));
        let edit = if member.progress == Progress::Idle && (has_config || member.on_target) {
            // Without its taint it counts like any other member.
            if !node.is_healthy() {
                self.use_budget(node);
            }
            Ok(Edit {
                taints: node.unconfigured.clone(),
                ..Edit::default()
            })
        } else if member.work.is_none() {
            return;
        } else if has_config && !member.on_target {
            // It is updating to the last good target, or has failed on that target.
            Err(if member.is_busy() {
                Hold::Occupied
            } else {
                held_back
            })
        } else {
            require(!node.view.paused, Hold::NodePaused)
                .and(require(self.allowance.settles_at.is_none(), Hold::Settling))
                .and(require(
                    self.control_plane.can_spare(node),
                    Hold::ControlPlane,
                ))
                .and(config.ok_or(held_back))
                .and_then(|config| self.supports(node, goal, config).map(|()| config))
                .map(|config| {
                    self.control_plane.take(node);
                    if config == goal.target {
                        goal.assign(node, Work::Update)
                    } else {
                        Edit::assign(node, config, None)
                    }
                })
        };
        match edit {
            Ok(edit) => decision.edits.push((&node.name, edit)),
            Err(hold) => self.held.entry(hold).or_default().push(node),
        }
    }

    /// Whether the node has the values for, and its daemon can apply, all of `config`: the target, or else the last good one.
    fn supports(&self, node: &NodeState, goal: &Goal<'a>, config: &str) -> Result<(), Hold> {
        match node.expansion(config) {
            Some(Expansion::Pending) => return Err(Hold::Settling),
            Some(Expansion::Failed(_)) => return Err(Hold::MissingValue),
            Some(Expansion::Done { .. }) | None => {}
        }
        let awaits_labels = rejoin::awaits_labels(node, config, self.input.now);
        require(!awaits_labels || goal.starts(node), Hold::Labels)?;
        let (needs, hold) = if config == goal.target {
            (&self.target_needs, Hold::TargetUnsupported)
        } else {
            (&self.last_good_needs, Hold::LastGoodUnsupported)
        };
        require(node.view.features.covers(needs), hold)
    }

    /// Whether the member may start the work. If so, it takes its share of the budget,
    /// and the result is any mark that goes with its assignment.
    fn try_start(
        &mut self,
        goal: &Goal<'a>,
        member: &Member<'a>,
        work: Work<'a>,
        status: &MachineConfigPoolStatus,
    ) -> Result<Option<Transition>, Hold> {
        let node = member.node;
        let update = work == Work::Update;
        let current = node.view.current.as_deref();
        let skipped = status.rollout.skipped_nodes.contains(&node.name);
        let started = update && goal.starts(node);
        require(!node.view.paused, Hold::NodePaused)?;
        require(started || !self.input.pool.spec.paused, Hold::Paused)?;
        self.supports(node, goal, goal.target)?;
        require(self.allowance.settles_at.is_none(), Hold::Settling)?;
        require(
            node.sent.is_none() && node.sent_go_back.is_none() && !member.is_rebooting(),
            Hold::Occupied,
        )?;
        if update && (self.input.changes_nothing)(current, node.name_for(goal.target)) {
            return Ok(None);
        }
        // The value that a node failed on has been changed, which may be the fix.
        let has_new_values = member.has_new_values();
        require(
            !self.halted || has_new_values && record::has_failed(status, &node.name),
            Hold::Halted,
        )?;
        if unavailable::cause(member).is_some() && !(skipped && member.is_busy()) {
            return self.try_unavailable(member, started).map(|()| None);
        }
        require(started || self.closed_window.is_none(), Hold::Window)?;
        let blocked = match &self.allowance.block {
            Some(Block::Failed(_) | Block::Unrendered(_)) => true,
            Some(Block::After(_) | Block::Canary(_)) => !started,
            None => !started && self.allowance.alone && self.canary.is_some(),
        };
        require(!update || !blocked, Hold::OtherPool)?;
        // A node that already has the target was counted in an earlier wave.
        let joins_wave = update && !has_new_values;
        let is_named = goal.names(node);
        require(
            !joins_wave || is_named || self.wave_capacity > 0,
            Hold::Wave,
        )?;
        let may_be_its_fix = has_new_values && node.watch_report().is_some();
        require(
            !update || may_be_its_fix || self.allowance.failing_checks.is_none(),
            Hold::Watch,
        )?;
        if member.is_busy() {
            // A no-op update took no budget, so a disruptive one cannot replace it.
            require(
                !skipped && self.input.is_changed_by_assignment(node),
                Hold::Occupied,
            )?;
        }
        // A reboot would end its permission to go back, and leave it on the config that it suspects.
        require(update || node.go_back().is_none(), Hold::Occupied)?;
        let is_in_service = !member.is_busy()
            && member.progress != Progress::UndoFailed
            && !node.view.cordoned_by_refit
            && node.go_back().is_none();
        if is_in_service {
            self.check_budget(node)?;
        }
        require(
            !update || is_named || !self.first.holds(member),
            Hold::FirstNode,
        )?;
        if is_in_service {
            self.pass_gates(node, started)?;
            self.use_budget(node);
        }
        if joins_wave {
            self.wave_capacity = self.wave_capacity.saturating_sub(1);
            self.canary.get_or_insert_with(|| node.name.clone());
        }
        Ok((update && self.first.start(member)).then_some(Transition::First))
    }

    fn is_queued(&self) -> bool {
        use Hold::{Budget, FirstNode, Gate, GateUnread, Occupied, PodGate, Settling, Zone};
        let holds = [
            Settling, FirstNode, Gate, GateUnread, PodGate, Budget, Zone, Occupied,
        ];
        let mut nodes = holds
            .iter()
            .filter_map(|hold| self.held.get(hold))
            .flatten();
        nodes.any(|node| node.problem().is_none())
    }

    /// Whether one more node may become unavailable.
    fn check_budget(&self, node: &NodeState) -> Result<(), Hold> {
        let policy = &self.input.pool.spec.rollout;
        require(node.is_healthy(), Hold::Unhealthy)?;
        require(self.spare > 0, Hold::Budget)?;
        if policy.one_zone_at_a_time {
            let zone = node.zone();
            require(
                self.unavailable_zones.iter().all(|other| *other == zone),
                Hold::Zone,
            )?;
        }
        require(self.control_plane.can_spare(node), Hold::ControlPlane)
    }

    fn pass_gates(&mut self, node: &NodeState, started: bool) -> Result<(), Hold> {
        if !self.input.pool.spec.rollout.gates.is_empty() && !started {
            let reading = self.input.gates.ok_or(Hold::GateUnread)?;
            require(reading.closed.is_none(), Hold::Gate)?;
            require(!reading.held.contains_key(&node.name), Hold::PodGate)?;
            require(self.gate_slots > 0, Hold::GateUnread)?;
            self.gate_slots -= 1;
        }
        Ok(())
    }

    fn use_budget(&mut self, node: &'a NodeState) {
        self.spare = self.spare.saturating_sub(1);
        self.unavailable.push(node);
        self.unavailable_zones.insert(node.zone());
        self.control_plane.take(node);
    }
}
