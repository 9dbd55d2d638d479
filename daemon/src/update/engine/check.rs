//! `refit check`: the checks that come before an update, with no update.

use anyhow::Result;
use refit_proto::{
    api::CheckId,
    node::{CheckReport, CheckResult, CheckState},
    text,
};

use super::Engine;
use crate::{
    health::{self, Checker},
    mailbox::Request,
    platform::kubernetes,
    settings::Settings,
    store::{Probes, Trial, Workloads},
    update::Effects,
    view::View,
};

impl<M: Effects> Engine<'_, M> {
    /// The answer to the last `refit check`.
    pub fn checked(&self) -> Option<&CheckReport> {
        self.checked.as_ref()
    }

    /// Answers a `refit check` that is new, on a node with no update. Returns whether there was one.
    pub(super) async fn answer_check(&mut self, request: &Request) -> bool {
        let is_new = |token: &&String| {
            self.checked
                .as_ref()
                .is_none_or(|report| report.token != **token)
        };
        let token = request
            .check
            .as_ref()
            .filter(is_new)
            .filter(|_| !self.journal.is_busy());
        let Some((machine, token)) = self.host.machine.zip(token) else {
            return false;
        };
        let mut checks = self
            .make_checks(machine, request)
            .await
            .unwrap_or_else(|error| {
                let detail = text::truncate(&format!("{error:#}"), 200);
                let unavailable = |&name| CheckResult {
                    name,
                    state: CheckState::Unavailable,
                    detail: detail.clone(),
                };
                CheckId::ALL.iter().map(unavailable).collect()
            });
        for check in &mut checks {
            check.detail = self.redact(&check.detail);
        }
        self.checked = Some(CheckReport {
            token: token.clone(),
            checks,
        });
        true
    }

    async fn make_checks(&self, machine: &M, request: &Request) -> Result<Vec<CheckResult>> {
        let (settings, policy) = (Settings::load(self.host.tree())?, &request.policy.trial);
        let running = |unit: &str| machine.kubelet_arguments(unit);
        let mut trial = Trial {
            before: Probes {
                node: request.node.clone(),
                kubelet: kubernetes::present(
                    &View::live(self.host.store),
                    &settings.kubelet,
                    running,
                )?,
                checks: policy.checks.iter().map(Into::into).collect(),
                ..Probes::default()
            },
            workloads: policy.checks_workloads().then(Workloads::default),
            skip: policy.skipped(),
            is_first: true,
            ..Trial::default()
        };
        let baseline = health::baseline(machine, &mut trial, true).await?;
        Checker::default().end(&trial.before, trial.old_pod()).await;
        Ok(health::summarize(
            &[baseline.own, baseline.optional].concat(),
            &trial,
        ))
    }
}
