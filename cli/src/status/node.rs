//! What `status --node` says. As JSON, it is the command's public output.

use anyhow::Result;
use console::{Style, style};
use kube::Client;
use refit_proto::{
    api::{MachineConfigPool, NodeOutcome, NodeResult, Wait, WaitReason},
    node::{Progress, Unhealthy, config_name, template_hash},
    rollout::{NodeState, commands::Start, membership, node_report},
    template::{NodeValues, Templates},
    text::printable,
};
use refit_support::history;
use serde::Serialize;

use crate::{layout::Layout, pools};

/// A node in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum State {
    Updated,
    Updating,
    /// It has yet to get its pool's target.
    Waiting,
    /// Its last update failed.
    Degraded,
    NoDaemon,
    NoPool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    name: String,
    pub pool: Option<String>,
    state: State,
    paused: bool,
    /// Whether `refit start` is in effect for it.
    started: bool,
    /// Whether it has yet to answer `refit repair`.
    repair_requested: bool,
    reboot_required: bool,
    current: Option<String>,
    desired: Option<String>,
    /// The target of the node's pool.
    target: Option<String>,
    step: Option<String>,
    detail: Option<String>,
    /// What is wrong with the Node, or what its checks have found since its trial.
    checks: Vec<String>,
    /// What of its pool's waits may concern it.
    waiting_for: Vec<Wait>,
    last_result: Option<NodeResult>,
    notes: Vec<String>,
    drift: Option<String>,
}

fn names(message: &str, node: &str) -> bool {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && !".-".contains(c);
    message.split(is_separator).any(|word| word == node)
}

fn describe_report(report: &Unhealthy) -> String {
    let meaning = match report {
        Unhealthy::Failing(_) => "it may yet pass",
        Unhealthy::Suspect(_) => "the node asks to go back",
        Unhealthy::Excused(_) => "going back did not help, so look for an outage",
        Unhealthy::Failed(_) => "the node has nothing to go back to",
        Unhealthy::Blamed(_) => "the node has gone back for good",
    };
    format!("{report}; {meaning}")
}

impl NodeReport {
    pub async fn read(client: &Client, name: &str, pools: &[MachineConfigPool]) -> Result<Self> {
        let (object, node) = pools::node(client, name).await?;
        let mut has_new_values = false;
        if let Some((config, hash)) = node
            .desired()
            .and_then(|desired| Some((config_name(desired), template_hash(desired)?)))
        {
            let config = history::rendered_config(client, config).await?;
            let templates = config.and_then(|config| Templates::of(&config).ok());
            let now = templates.map(|templates| templates.fingerprint(NodeValues::of(&object)));
            has_new_values =
                now.is_some_and(|now| !now.is_ok_and(|fingerprint| fingerprint.hash == hash));
        }
        Ok(Self::of(&node, pools, has_new_values))
    }

    /// `has_new_values` is whether its templates come to something else than it was given.
    fn of(node: &NodeState, pools: &[MachineConfigPool], has_new_values: bool) -> Self {
        let (view, own) = (&node.view, membership(pools, &node.labels).pool);
        let pool = pools
            .iter()
            .find(|pool| Some(pool.name()) == own.as_deref());
        let target = pool.and_then(MachineConfigPool::target);
        let state = match node.progress() {
            Progress::Unannounced => State::NoDaemon,
            Progress::Busy => State::Updating,
            Progress::Failed | Progress::UndoFailed => State::Degraded,
            Progress::Idle if pool.is_none() => State::NoPool,
            Progress::Idle if !has_new_values && view.current_name() == target => State::Updated,
            Progress::Idle => State::Waiting,
        };
        let is_behind =
            !view.paused && (has_new_values || view.desired().map(config_name) != target);
        let started = pool
            .and_then(Start::of)
            .is_some_and(|start| start.covers(&node.name));
        let concerns = |wait: &&Wait| match wait.known_reason() {
            Some(WaitReason::Nodes | WaitReason::NodePaused | WaitReason::Failed) => false,
            Some(WaitReason::Paused | WaitReason::Window | WaitReason::Gate) if started => false,
            Some(WaitReason::Halted) => !view.paused && state != State::Updated,
            Some(
                WaitReason::Drain
                | WaitReason::NoDaemon
                | WaitReason::MissingValue
                | WaitReason::Labels
                | WaitReason::Write,
            ) => names(&wait.message, &node.name),
            Some(WaitReason::Watch) => is_behind || names(&wait.message, &node.name),
            _ => is_behind,
        };
        let waits = pool.and_then(|pool| pool.status.as_ref());
        let waits = waits.iter().flat_map(|status| &status.rollout.waiting_for);
        let is_theirs = node.unschedulable && !view.cordoned_by_refit;
        let checks = [
            node.problem()
                .map(|problem| format!("the Node is {problem}")),
            is_theirs.then(|| "someone else has cordoned it".to_owned()),
            view.unhealthy.as_ref().map(describe_report),
            view.go_back_in_use()
                .map(|may| format!("it {}", may.describe())),
        ];
        let is_at_work = matches!(node.progress(), Progress::Busy | Progress::UndoFailed);
        Self {
            name: node.name.clone(),
            state,
            paused: view.paused,
            started,
            repair_requested: view.pending_repair.is_some(),
            reboot_required: view.reboot_required.is_some(),
            current: view.current.clone(),
            desired: view.desired().map(str::to_owned),
            target: target.map(str::to_owned),
            step: is_at_work.then(|| node.phase().to_owned()),
            detail: view.phase_detail.clone(),
            checks: checks.into_iter().flatten().collect(),
            waiting_for: waits.filter(concerns).cloned().collect(),
            last_result: node_report::result(view),
            notes: view
                .notes
                .iter()
                .flat_map(|notes| notes.lines())
                .map(Into::into)
                .collect(),
            drift: view.drift.clone(),
            pool: own,
        }
    }

    pub fn lines(&self, layout: Layout) -> Vec<String> {
        let plain = Style::new;
        let (red, yellow, cyan, dim) = (
            plain().red(),
            plain().yellow(),
            plain().cyan(),
            plain().dim(),
        );
        let colour = match self.state {
            State::Updated => &plain().green(),
            State::Updating => &cyan,
            State::Degraded => &red,
            State::Waiting | State::NoDaemon | State::NoPool => &yellow,
        };
        let (name, state) = (&self.name, colour.apply_to(format!("{:?}", self.state)));
        let paused = if self.paused { ", paused" } else { "" };
        let mut lines = vec![format!(
            "{}: {state}{paused}",
            style(printable(name)).bold()
        )];
        let mut row = |label, style: &Style, text: Option<String>| {
            lines.extend(text.iter().flat_map(|text| layout.row(label, style, text)));
        };
        let failed = self
            .last_result
            .as_ref()
            .filter(|result| result.outcome != NodeOutcome::Done);
        row(
            "Failed",
            &red,
            failed.map(|result| {
                format!(
                    "{} ({:?}): {}",
                    result.config, result.outcome, result.message
                )
            }),
        );
        row("Step", &cyan, self.step.clone());
        row("", &cyan, self.detail.clone());
        self.checks
            .iter()
            .for_each(|check| row("Check", &red, Some(check.clone())));
        for wait in &self.waiting_for {
            // Its message would repeat this node's failure.
            let is_own_halt = failed.is_some() && wait.known_reason() == Some(WaitReason::Halted);
            let text = match self.pool.as_ref().filter(|_| is_own_halt) {
                Some(pool) => format!(
                    "the pool has halted; fix or delete the source, or run `refit retry {pool}`. `refit history {pool}` lists the changes, and `refit undo {pool} --source KIND/NAME` takes one back"
                ),
                None => wait.message.clone(),
            };
            row("Waiting", &yellow, Some(text));
        }
        let resume = || format!("it keeps its config until `refit resume --node {name}`");
        row("Paused", &yellow, self.paused.then(resume));
        let started = || "it gets the target past pause, windows, soak and gates".to_owned();
        row("Started", &yellow, self.started.then(started));
        row(
            "Reboot",
            &yellow,
            self.reboot_required
                .then(|| "the node has asked for one".to_owned()),
        );
        row("Drift", &yellow, self.drift.clone());
        row(
            "Repair",
            &yellow,
            self.repair_requested
                .then(|| "asked for, and not yet done".to_owned()),
        );
        self.notes
            .iter()
            .for_each(|note| row("Note", &yellow, Some(note.clone())));
        row("Pool", &dim, self.pool.clone());
        row(
            "Runs",
            &dim,
            self.current.clone().or(Some("no config yet".to_owned())),
        );
        row(
            "Assigned",
            &dim,
            self.desired
                .clone()
                .filter(|_| self.desired != self.current),
        );
        let given = self.desired.as_deref().map(config_name);
        row(
            "Target",
            &dim,
            self.target
                .clone()
                .filter(|target| Some(&**target) != given),
        );
        lines
    }
}
