//! The watch: after its trial a node goes on checking itself, and for all of a soak.
//! `way_back::watch` decides what a fault leads to, and `experiment` goes back.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use refit_proto::{
    api::{CheckId, Fault},
    node::{Assignment, Unhealthy},
};

use super::{Engine, Next};
use crate::{
    health::{Checker, Finding, Level},
    mailbox::Request,
    store::{Record, Transaction, Trial, Update, Watch},
    update::Effects,
    way_back::watch::{self, INTERVAL, PROBE_INTERVAL, Problem, Problems},
};

/// How often the node looks at a probe pod that is starting.
const PROBE_POLL: Duration = Duration::from_secs(1);

/// What the guard has seen in a watch. Times count from the start of the watch.
pub(super) struct Watching {
    /// The trial that the watch continues.
    pub trial: Trial,
    pub problems: Problems,
    /// Whether going back is known to need a drain, so that it is prepared again only once that is allowed.
    pub needs_drain: bool,
    /// The checks for which the node has found that it has nothing to go back to.
    pub stuck_on: BTreeSet<String>,
    pub report: Option<Unhealthy>,
    /// By check, why it could not be made.
    pub notes: BTreeMap<String, String>,
    checker: Checker,
    awaits_witness: bool,
    next_round: Duration,
    next_full_round: Duration,
}

impl Watching {
    fn new(trial: Trial, watch: &Watch) -> Self {
        let is_urgent = watch.awaits_witness || !watch.failing.is_empty();
        Self {
            trial,
            problems: Problems::remembered(&watch.failing),
            needs_drain: false,
            stuck_on: BTreeSet::new(),
            report: None,
            notes: BTreeMap::new(),
            checker: Checker::default(),
            awaits_witness: watch.awaits_witness,
            next_round: if is_urgent { Duration::ZERO } else { INTERVAL },
            next_full_round: if is_urgent {
                Duration::ZERO
            } else {
                PROBE_INTERVAL
            },
        }
    }

    /// The problem that the node would go back for.
    pub fn lasting(&self, watch: &Watch) -> Option<&Problem> {
        let is_repeat = |problem: &Problem| problem.is_repeat(watch);
        self.problems
            .lasting(&watch.acquitted, self.trial.timeout, is_repeat)
    }

    async fn check(
        &mut self,
        machine: &impl Effects,
        watch: &Watch,
        request: &Request,
        starts_pods: bool,
        now: Duration,
    ) {
        let mut terms = self.trial.clone().for_watch(starts_pods);
        terms.skip.extend(request.policy.trial.skipped());
        let is_full = now >= self.next_full_round || request.go_back.is_some();
        let mut probes = terms.after.clone();
        if !is_full {
            // The pool's own checks may cost anything, too.
            (probes.spares_api_server, probes.checks) = (true, Vec::new());
        }
        let mut findings = self.checker.observe(machine, &terms, &probes).await;
        findings.retain(|finding| !watch.excused.contains(&finding.check));
        let is_undecided = findings
            .iter()
            .any(|finding| finding.level == Level::Observing);
        if is_full && !is_undecided {
            self.awaits_witness &= findings.iter().any(Finding::lacks_witness);
        }
        for finding in findings
            .iter()
            .filter(|finding| finding.level == Level::Unknown)
        {
            let Finding { check, detail, .. } = finding;
            let note = format!("after the trial, {check} is unknown: {detail}");
            self.notes.entry(check.clone()).or_insert(note);
        }
        self.problems.update(findings, is_full, now);
        if request.policy.is_paused && !self.problems.is_cut_off {
            self.problems.restart_clocks(now);
        }
        self.next_round = now + if is_undecided { PROBE_POLL } else { INTERVAL };
        let next_full_round = now + self.problems.pause(starts_pods, now);
        if !is_full {
            self.next_full_round = self.next_full_round.min(next_full_round);
        } else if !is_undecided && !self.awaits_witness {
            self.next_full_round = next_full_round;
            if self.problems.open.is_empty() {
                // A running probe pod shows only that pods could start back then.
                self.checker.end(&probes, None).await;
            }
        }
    }

    fn describe(&self, watch: &Watch, is_soaking: bool, now: Duration) -> Option<Unhealthy> {
        let lasting = self.lasting(watch);
        let (acquitted, open): (Vec<_>, Vec<_>) = self
            .problems
            .open
            .iter()
            .map(|problem| &problem.finding)
            .partition(|finding| watch.acquitted.contains(&finding.check));
        let suspicion = watch.suspicion.as_ref();
        if let Some(finding) = lasting.map(|problem| &problem.finding) {
            // With nothing to go back to there is no experiment, and so no evidence against the config but the check itself.
            Some(match finding.fault {
                _ if !self.stuck_on.contains(&finding.check) => {
                    Unhealthy::Suspect(finding.to_string())
                }
                Fault::OnNode => Unhealthy::Failed(finding.to_string()),
                Fault::Consequence if is_soaking => Unhealthy::Failed(finding.to_string()),
                Fault::Consequence | Fault::MayBeOutside => Unhealthy::Excused(finding.to_string()),
            })
        } else if let Some(finding) = open.first() {
            Some(Unhealthy::Failing(finding.to_string()))
        } else if let Some(finding) = acquitted.first() {
            Some(Unhealthy::Excused(finding.to_string()))
        } else if let Some(suspicion) =
            suspicion.filter(|suspicion| watch::may_yet_return(suspicion.began_after, now))
        {
            Some(Unhealthy::Failing(format!(
                "{}: the failure ended when the node went back; it has its config again, and waits to see whether the failure returns",
                suspicion.reason.split(": ").next().unwrap_or_default()
            )))
        } else {
            let check = CheckId::KubeletReached.label();
            self.awaits_witness.then(|| {
                Unhealthy::Failing(format!("{check}: no agent has tried to reach the node yet"))
            })
        }
    }
}

impl<M: Effects> Engine<'_, M> {
    /// What the journal is to remember of the watch once this update is kept.
    pub(super) fn watch_after(
        &self,
        update: &Update,
        transaction: &Transaction,
    ) -> Result<Option<Watch>> {
        let Some(trial) = transaction.trial.as_ref().filter(|trial| trial.is_watched) else {
            return Ok(None);
        };
        let open = self.journal.watch.as_ref();
        let mut earlier = match open {
            Some(watch) => watch.earlier.clone(),
            None => self.current_as_earlier()?,
        };
        // The node has only rebooted, or has been sent back to that config.
        if self.host.store.value::<Record>(&transaction.record)?.config == earlier.config {
            return Ok(None);
        }
        earlier.packages = self.packages_back_from(transaction, &earlier)?;
        let suspicion = self.journal.suspicion.clone();
        let suspicion = suspicion.filter(|suspicion| suspicion.config == update.assignment.config);
        Ok(Some(Watch {
            earlier,
            transaction: update.transaction.clone(),
            excused: &update.at_verdict.failing & &trial.excused,
            since: self.now(),
            ran_units: trial.undo_may_reboot || open.is_some_and(|watch| watch.ran_units),
            awaits_witness: update.at_verdict.lacks_witness,
            needs_reboot: suspicion
                .as_ref()
                .is_some_and(|suspicion| suspicion.needs_reboot),
            failing: Vec::new(),
            acquitted: BTreeSet::new(),
            inconclusive_attempts: 0,
            suspicion,
        }))
    }

    /// What the cluster should know of the watch.
    pub fn unhealthy(&self) -> Option<Unhealthy> {
        let experiment = self.journal.experiment();
        let suspicion = experiment.map(|experiment| &experiment.suspicion);
        if let Some(suspicion) = suspicion.or(self.journal.suspicion.as_ref()) {
            return Some(Unhealthy::Suspect(suspicion.reason.clone()));
        }
        let report = self.watching.as_ref()?.report.clone();
        report.filter(|_| self.journal.update.is_none())
    }

    /// The checks that could not be made in the watch.
    pub fn watch_notes(&self) -> Vec<String> {
        let notes = self
            .watching
            .iter()
            .flat_map(|watching| watching.notes.values());
        notes.map(|note| self.redact(note)).collect()
    }

    /// Whether the node may go back with no permission, and so must hear of a pause.
    pub fn is_down_in_watch(&self) -> bool {
        let mut open = self
            .watching
            .iter()
            .flat_map(|watching| &watching.problems.open);
        open.any(Problem::is_down)
    }

    /// Whether the node has been given work that it has yet to begin.
    pub(super) fn has_order(&self, request: &Request) -> bool {
        let answered = self.journal.last.as_ref().map(|last| &last.assignment);
        let order = request.order.as_ref();
        order.is_some_and(|order| Some(&order.assignment) != answered)
    }

    /// Removes the watch's probe pod. The watch goes on afresh if its config stays.
    pub(super) async fn interrupt_watch(&mut self) {
        if let Some(mut watching) = self.watching.take() {
            watching.checker.end(&watching.trial.after, None).await;
        }
    }

    async fn close_watch(&mut self) -> Result<Next> {
        self.interrupt_watch().await;
        self.amend(|journal| {
            if let Some(suspicion) = journal.watch.take().and_then(|watch| watch.suspicion) {
                journal.add_note(format!(
                    "the node went back once ({}), and the config stays because the fault has not returned",
                    suspicion.reason
                ));
            }
        })?;
        self.collect_garbage(true);
        Ok(Next::Now)
    }

    /// Takes one step in the watch, on a node with no update. `draining` is what the node has asked to be drained for.
    pub(super) async fn watch(
        &mut self,
        request: &Request,
        draining: Option<Assignment>,
    ) -> Result<Next> {
        let Some((machine, watch)) = self.host.machine.zip(self.journal.watch.clone()) else {
            return Ok(Next::Idle);
        };
        let since = machine.now();
        if since.boot != watch.since.boot {
            let failing = Vec::new();
            self.amend(|journal| {
                journal.watch = Some(Watch {
                    since,
                    failing,
                    ..watch
                })
            })?;
            return Ok(Next::Now);
        }
        let now = since.since(&watch.since);
        let mut watching = match self.watching.take() {
            Some(watching) => watching,
            None => match self.stored_trial(&watch.transaction)? {
                Some(trial) => Watching::new(trial, &watch),
                None => return self.close_watch().await,
            },
        };
        if now >= watching.next_round {
            let starts_pods = (watching.trial.is_first || request.soak) && !self.has_order(request);
            watching
                .check(machine, &watch, request, starts_pods, now)
                .await;
            for problem in &mut watching.problems.open {
                problem.finding.detail = self.redact(&problem.finding.detail);
            }
        }
        let report = watching.describe(&watch, request.soak, now);
        if let Some(new) = report.as_ref().filter(|new| {
            watching.report.as_ref().map(std::mem::discriminant)
                != Some(std::mem::discriminant(*new))
        }) {
            tracing::warn!("after the trial: {new}");
        }
        let is_suspect = matches!(report, Some(Unhealthy::Suspect(_)));
        let length = request.policy.watch_length();
        let is_over =
            !request.soak && watch::is_over(length, report.is_some() && !length.is_zero(), now);
        // Someone who has disabled the kubelet or reset the node wants no experiment.
        let is_over =
            is_over || is_suspect && self.is_under_maintenance(machine, &watching.trial).await?;
        let pause = watching.next_round.saturating_sub(now);
        watching.report = report;
        self.watching = Some(watching);
        if is_over {
            return self.close_watch().await;
        }
        if is_suspect && self.begin_experiment(request, watch, draining, now).await? {
            return Ok(Next::Now);
        }
        Ok(Next::After(pause))
    }
}
