//! One pool's life: a change, then faults, then a time with none, in which it must finish.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::{invariants, machine::Machine};
use crate::{
    api::{
        Condition, MachineConfigPool, MachineConfigPoolStatus, OnTimeout, PoolConfiguration,
        Readiness, Wait, WaitReason,
    },
    hold,
    node::{Assignment, Feature, Features, Outcome, Progress, Transition, config_name},
    render::changes_nothing,
    rollout::{
        ControlPlane, DrainReport, GateReading, Input, Labelling, NodeProblem, NodeState, Render,
        Verdict, commands, decide_all, drain_to_run, reconcile_node, verdict,
    },
};

const FAULTY_TICKS: usize = 16;
const RECOVERY_TICKS: usize = 400;
/// The last of them is good on every node.
const CONFIGS: usize = 5;

pub struct World {
    pub pool: MachineConfigPool,
    /// In the order of their names.
    pub machines: Vec<Machine>,
    pub now: Timestamp,
    pub gate_closed: bool,
    /// Every reason that the rollout has waited for.
    pub reasons: HashSet<WaitReason>,
    /// The agent's status, which the pool gets only now and then.
    pub status: MachineConfigPoolStatus,
    /// The targets that all nodes with a daemon have run at one time, but for paused ones.
    pub completed: HashSet<String>,
    /// The Nodes that the agent has seen deleted since its last decision.
    deleted: Vec<NodeState>,
    reading: Option<GateReading>,
    /// For each config, the chance that it fails on a node.
    risks: BTreeMap<String, f32>,
    faulty: bool,
    joined: usize,
    random: Rng,
}

fn config(number: usize) -> String {
    format!("rendered-sim-{number:032x}")
}

/// Every other config has units.
pub fn has_units(config: &str) -> bool {
    config_name(config).ends_with(['0', '2', '4'])
}

pub fn has_templates(config: &str) -> bool {
    config.ends_with(['1', '4'])
}

fn required_features(config: &str) -> Features {
    let units = has_units(config).then_some(Feature::Units);
    Features::of(
        &units
            .into_iter()
            .chain([Feature::Files])
            .collect::<Vec<_>>(),
    )
}

fn random_spec(random: &mut Rng) -> Value {
    // 02:00 is left out: the invariants' clock cannot say what daylight saving makes of it.
    let hour = |random: &mut Rng| format!("{:02}:00", random.choice([0, 4, 9, 17, 22]).unwrap());
    let window = |random: &mut Rng| {
        json!({
            "days": random.choice([&[][..], &["Sat"], &["Sun", "Wed"]]),
            "start": hour(random),
            "end": hour(random),
            "timeZone": random.choice(["UTC", "Europe/Berlin", "America/New_York"]),
        })
    };
    let windows: Vec<_> = (0..random.choice([0, 0, 1, 2]).unwrap())
        .map(|_| window(random))
        .collect();
    let gate = json!({"workload": {"kind": "Deployment", "namespace": "a", "name": "b"}});
    json!({
        "maxUnavailable": random.choice([json!(0), json!(1), json!(2), json!(3), json!("50%"), json!("100%")]),
        "rollout": {
            "waves": random.choice([json!([]), json!([]), json!([1]), json!([1, "50%", "100%"])]),
            "soak": random.choice(["0s", "10m"]),
            "maxFailures": random.choice([0, 0, 1, 3]),
            "windows": windows,
            "oneZoneAtATime": random.bool(),
            "gates": random.choice([json!([]), json!([]), json!([gate])]),
            "drain": {"timeout": "5m", "onTimeout": random.choice(["Wait", "Skip", "Force"])},
            "rebootWhen": {"fileExists": "/run/reboot-required"},
        },
    })
}

impl World {
    /// A pool that is done on config 0.
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let spec = serde_json::from_value(random_spec(&mut random)).unwrap();
        // Shortly before the clocks change, in Europe or in America.
        let days = ["2026-03-07", "2026-03-28", "2026-10-24", "2026-10-31"];
        let day: Timestamp = format!("{}T00:00Z", random.choice(days).unwrap())
            .parse()
            .unwrap();
        let risk = |n| {
            (
                config(n),
                if n + 1 < CONFIGS {
                    random.choice([0.0, 0.0, 0.3, 1.0]).unwrap()
                } else {
                    0.0
                },
            )
        };
        let mut world = Self {
            risks: (0..CONFIGS).map(risk).collect(),
            pool: MachineConfigPool::new("sim", spec),
            machines: Vec::new(),
            now: day + random.i64(0..48 * 60).minutes(),
            gate_closed: false,
            reasons: HashSet::new(),
            status: MachineConfigPoolStatus::default(),
            completed: HashSet::new(),
            deleted: Vec::new(),
            reading: None,
            faulty: false,
            joined: 0,
            random,
        };
        for _ in 0..world.random.usize(1..=7) {
            let (assignment, current) = (Assignment::to(config(0)), Some(config(0)));
            let given = Transition::Assign(Some(assignment.clone()));
            world.join().write(&[
                given,
                Transition::End {
                    assignment,
                    outcome: Outcome::Done,
                    current,
                },
            ]);
        }
        world.retarget(0);
        world
    }

    /// Returns the rule that was broken, if any.
    pub fn run(&mut self) -> Result<(), String> {
        self.tick()?;
        self.faulty = true;
        self.retarget(1);
        for _ in 0..FAULTY_TICKS {
            self.inject_fault();
            self.tick()?;
        }
        self.clear_faults();
        for _ in 0..RECOVERY_TICKS {
            let moved = self.tick()?;
            match verdict(&self.pool) {
                Verdict::Done if !moved => return self.check_end(),
                // What a person does about a failure: fix the source, or else retry.
                Verdict::Failed(_) if self.pool.target() != Some(config(CONFIGS - 1).as_str()) => {
                    self.retarget(CONFIGS - 1)
                }
                Verdict::Failed(_) => self.retry(),
                _ if !moved && self.machines.iter().any(|machine| machine.undo_failed) => {
                    self.retarget(CONFIGS - 1)
                }
                _ => {}
            }
        }
        Err("the rollout did not finish".to_owned())
    }

    pub fn describe(&self) -> String {
        let machines: Vec<_> = self
            .machines
            .iter()
            .map(|machine| format!("{machine:?}"))
            .collect();
        format!(
            "at {}: {}\n{}\n{}",
            self.now,
            json!(self.pool),
            json!(self.status),
            machines.join("\n")
        )
    }

    fn check_end(&self) -> Result<(), String> {
        let is_done = |machine: &Machine| {
            let view = &machine.state.view;
            let marked = view.cordoned_by_refit
                || view.scale_down_disabled
                || view.has_karpenter_mark
                || view.excluded_from_remediation
                || machine.state.unconfigured.is_some();
            (view.paused || view.current == machine.name_for(self.pool.target().unwrap()))
                && !machine.is_unavailable()
                && !marked
        };
        let done = self.machines.iter().all(is_done);
        done.then_some(())
            .ok_or_else(|| "the pool says that it is done, and is not".to_owned())
    }

    fn join(&mut self) -> &mut Machine {
        self.joined += 1;
        let zone = self
            .random
            .choice([None, Some("a"), Some("b"), Some("b")])
            .flatten();
        let zone = zone.map(|zone| ("topology.kubernetes.io/zone", zone));
        let role = self
            .random
            .bool()
            .then_some(("node-role.kubernetes.io/control-plane", ""));
        self.machines.push_mut(Machine::new(NodeState {
            name: format!("node-{:02}", self.joined),
            created: self.now,
            labels: zone
                .into_iter()
                .chain(role)
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            ..NodeState::default()
        }))
    }

    fn retarget(&mut self, number: usize) {
        self.pool.spec.configuration = PoolConfiguration::new(&config(number), ["source"]);
        self.pool.metadata.generation = Some(self.pool.metadata.generation.unwrap_or_default() + 1);
        self.pool
            .metadata
            .annotations
            .get_or_insert_default()
            .remove(hold::UNDO);
    }

    /// The command, and the target that the renderer then sets.
    fn undo(&mut self) {
        let undo = crate::rollout::undo::undo(&self.pool, None, None, None);
        self.run_command(undo.ok().map(|undo| undo.patch));
        if let Some(pin) = hold::pin(&self.pool) {
            self.pool.spec.configuration = commands::recorded(&self.pool, pin.to);
        }
    }

    /// The same for a retry, which may lift an undo.
    fn retry(&mut self) {
        let Ok(retry) = commands::retry(&self.pool, None, None, self.now) else {
            return;
        };
        let pin = hold::pin(&self.pool).filter(|_| !retry.released.is_empty());
        if let Some(pin) = pin {
            self.pool.spec.configuration = commands::recorded(&self.pool, pin.from);
        }
        self.run_command(Some(retry.patch));
    }

    /// Applies one of the commands' patches.
    fn run_command(&mut self, patch: Option<Value>) {
        let Some(patch) = patch else { return };
        let annotations = self.pool.metadata.annotations.get_or_insert_default();
        for (key, value) in patch["metadata"]["annotations"].as_object().unwrap() {
            match value.as_str() {
                Some(value) => annotations.insert(key.clone(), value.to_owned()),
                None => annotations.remove(key),
            };
        }
        if let Some(paused) = patch["spec"]["paused"].as_bool() {
            self.pool.spec.paused = paused;
        }
    }

    fn inject_fault(&mut self) {
        let at = self.random.usize(..self.machines.len());
        let several = self.machines.len() > 1;
        let (machine, flip) = (&mut self.machines[at], self.random.bool());
        match self.random.u8(..38) {
            0 => machine.state.condition = Some(NodeProblem::NotReady),
            1 => machine.silent = true,
            2 | 3 => machine.pinned = true,
            4 => machine.state.unschedulable ^= true,
            5 => machine.write(&[Transition::RebootRequired(Some(
                self.now.as_second().to_string(),
            ))]),
            6 => (machine.gated, self.reading) = (true, None),
            7 => (self.gate_closed, self.reading) = (!self.gate_closed, None),
            8 => self.join().state.unconfigured = flip.then(Vec::new),
            9 => self.join().silent = flip,
            10 if several => self.deleted.push(self.machines.remove(at).state),
            11 | 12 => {
                let number = self.random.usize(..CONFIGS);
                self.retarget(number);
            }
            // As from Git, which leaves the annotations alone.
            13 if self.random.bool() => {
                self.run_command(Some(json!({"metadata": {"annotations": {}}, "spec": {"paused": !self.pool.spec.paused}})))
            }
            13 => self.run_command(Some(commands::pause(!self.pool.spec.paused))),
            14 => self.retry(),
            15 => self.undo(),
            16 => self.run_command(commands::reboot(&self.pool, &[], self.now).ok()),
            17 | 18 => self.restart_agent(),
            19 => self.now += self.random.i64(1..12 * 60).minutes(),
            20 | 21 => {
                (machine.state.condition, machine.silent, self.pool.spec.paused) =
                    (None, false, false)
            }
            22 => machine.set_outdated(!machine.outdated),
            23 => {
                let new = self.join();
                new.state.unconfigured = Some(Vec::new());
                new.set_outdated(true);
            }
            24 => {
                for machine in &mut self.machines {
                    machine.state.condition = flip.then_some(NodeProblem::NotReady);
                }
            }
            25 => (machine.state.condition, machine.silent) = (Some(NodeProblem::NotReady), true),
            26..=28 => {
                machine.value = self
                    .random
                    .choice([None, Some(0), Some(1), Some(2)])
                    .flatten()
            }
            29 | 30 => machine.write(&[Transition::Pause(!machine.state.view.paused)]),
            31..=33 => {
                let nodes: Vec<_> = flip.then(|| machine.state.name.clone()).into_iter().collect();
                self.run_command(commands::start(&self.pool, &nodes).ok());
            }
            34 => self.run_command(Some(commands::abort())),
            _ => {}
        }
    }

    fn restart_agent(&mut self) {
        self.status = self.pool.status.clone().unwrap_or_default();
        self.reading = None;
        self.machines
            .iter_mut()
            .for_each(|machine| machine.drain = None);
    }

    fn clear_faults(&mut self) {
        (
            self.faulty,
            self.pool.spec.paused,
            self.gate_closed,
            self.reading,
        ) = (false, false, false, None);
        let has_waves = !self.pool.spec.rollout.waves.is_empty();
        for (at, machine) in self.machines.iter_mut().enumerate() {
            // The pool must finish without those that stay paused, unless its waves need them.
            if at == 0
                || has_waves
                || machine.state.progress() != Progress::Idle
                || machine.state.unconfigured.is_some()
            {
                machine.write(&[Transition::Pause(false)]);
            }
            (machine.silent, machine.pinned, machine.gated) = (false, false, false);
            machine.state.condition = None;
            machine.set_outdated(false);
            machine.value.get_or_insert(0);
            machine.state.unschedulable &= machine.state.view.cordoned_by_refit;
        }
    }

    /// Whether a step that may be delayed or lost happens this time.
    fn succeeds(&mut self) -> bool {
        !self.faulty || self.random.u8(..5) > 0
    }

    /// One decision, and some steps of each node. Returns whether anything moved.
    fn tick(&mut self) -> Result<bool, String> {
        let (mut moved, wake_at) = self.decide()?;
        for at in 0..self.machines.len() {
            while self.succeeds() && (self.reconcile(at) | self.step(at)) {
                moved = true;
            }
        }
        let soon = self.now + self.random.i64(100..3000).milliseconds();
        self.now = wake_at
            .filter(|_| !moved)
            .map_or(soon, |moment| moment.max(self.now));
        Ok(moved)
    }

    fn decide(&mut self) -> Result<(bool, Option<Timestamp>), String> {
        for at in 0..self.machines.len() {
            let is_late = !self.succeeds() && self.random.bool();
            let configs = [self.pool.target().unwrap(), &self.status.configuration.name];
            self.machines[at].expand(configs, is_late);
        }
        let runs_it = |m: &Machine| m.state.view.current_name() == self.pool.target();
        let mut announced = self
            .machines
            .iter()
            .filter(|m| m.state.view.state.is_some());
        if announced.clone().any(runs_it) && announced.all(|m| runs_it(m) || m.state.view.paused) {
            self.completed.extend(self.pool.target().map(str::to_owned));
        }
        let deleted = std::mem::take(&mut self.deleted);
        let members: Vec<_> = self.machines.iter().map(|machine| &machine.state).collect();
        let drains = self
            .machines
            .iter()
            .filter_map(|m| Some((m.state.name.as_str(), m.drain.as_ref()?)));
        let input = Input {
            pool: &self.pool,
            previous: &self.status,
            render: &Render::Done,
            enabled: true,
            members: &members,
            excluded: &[],
            deleted: &deleted,
            node_exists: &|name| members.iter().any(|node| node.name == name),
            changes_nothing: &changes_nothing,
            required_features: &required_features,
            gates: self.reading.as_ref(),
            drains: &drains.collect(),
            pace: None,
            own_node: None,
            now: self.now,
        };
        let mut plane = ControlPlane::of(
            members
                .iter()
                .copied()
                .filter(|node| node.is_control_plane()),
        );
        let decision = decide_all(&[input], &|_| Default::default(), &mut plane).remove(0);
        let position = |name| members.iter().position(|node| node.name == name).unwrap();
        let edits: Vec<_> = decision
            .edits
            .into_iter()
            .map(|(name, edit)| (position(name), edit))
            .collect();
        let (gates, ended, wake_at) = (decision.gates, decision.ended_commands, decision.wake_at);
        self.status = decision.status;

        let (rollout, status) = (&self.status.rollout, &self.status);
        let unfinished = Condition::holding(&status.conditions, Readiness::READY).is_none()
            || rollout.pending_count > 0;
        if unfinished && edits.is_empty() && rollout.waiting_for.is_empty() {
            return Err("nothing happens, and the status names no cause".to_owned());
        }
        self.reasons
            .extend(rollout.waiting_for.iter().filter_map(Wait::known_reason));
        for (at, machine) in self.machines.iter().enumerate() {
            if !edits.iter().any(|(edited, _)| *edited == at) {
                invariants::check_waiting(self, machine)?;
                invariants::check_called_off(self, machine)?;
            }
        }
        for machine in &mut self.machines {
            machine.just_assigned = false;
        }
        for (at, edit) in &edits {
            let machine = &self.machines[*at];
            if let Some(work) = edit.assignment() {
                invariants::check(self, machine, edit, work)?;
            }
            if self.succeeds() {
                self.machines[*at].apply(edit);
                self.machines[*at].just_assigned = edit.assignment().is_some();
                self.reading
                    .iter_mut()
                    .for_each(|reading| reading.slots = reading.slots.saturating_sub(1));
            }
        }
        if self.succeeds() {
            self.pool.status = Some(self.status.clone());
            self.run_command(Some(commands::end(&self.pool, &ended)));
        }
        if let Some(need) = gates {
            let held = self.machines.iter().filter(|machine| machine.gated);
            self.reading = Some(GateReading {
                closed: self.gate_closed.then(|| "it is closed".to_owned()),
                held: held
                    .map(|machine| (machine.state.name.clone(), "a pod".to_owned()))
                    .collect(),
                slots: need.slots,
            });
        }
        Ok((
            !edits.is_empty() || gates.is_some_and(|need| need.urgent),
            wake_at,
        ))
    }

    /// What the agent does for one node: its cordon, and its drain.
    fn reconcile(&mut self, at: usize) -> bool {
        let (machine, policy) = (&mut self.machines[at], self.pool.spec.rollout.drain);
        let since = machine.drain.take().map_or(self.now, |drain| drain.since);
        let draining = drain_to_run(&machine.state).is_some();
        let forced =
            policy.on_timeout == OnTimeout::Force && since + policy.timeout().0 <= self.now;
        let blocked = draining && machine.pinned && !forced;
        machine.drain = blocked.then(|| DrainReport {
            since,
            blocker: Some("a budget".to_owned()),
        });
        let edit = reconcile_node(
            &machine.state,
            None,
            draining && !blocked,
            Labelling::default(),
        );
        if !edit.is_empty() {
            machine.apply(&edit);
        }
        !edit.is_empty()
    }

    fn step(&mut self, at: usize) -> bool {
        self.machines[at].step(|work| {
            let reason = "it failed".to_owned();
            match self.random.u8(..8) {
                _ if self.random.f32() >= self.risks[config_name(&work.config)] => Outcome::Done,
                0 => Outcome::UndoFailed { reason },
                1 => Outcome::Refused { reason },
                _ => Outcome::RolledBack { reason },
            }
        })
    }
}
