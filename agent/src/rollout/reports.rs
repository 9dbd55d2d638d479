//! Keeping each node's MachineConfigNode.
//!
//! Nothing in a rollout waits for this. One node is written at a time, with
//! its newest state, so in a fast rollout most of a node's steps cost no write.

use std::{collections::VecDeque, mem, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Api, ResourceExt, api::PostParams};
use refit_proto::{
    api::{MachineConfigNode, NodeResult, names},
    node::NodeView,
    rollout::{NodeState, node_report},
};
use tokio::{task::JoinSet, time::Instant};

use super::{Controller, failure::has_code, node::Tracked};
use crate::backoff::pause_after;

/// Changes within this time share a write.
const DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Reports {
    /// Nodes, each with the time from which it is due.
    queue: VecDeque<(Instant, String)>,
    pub writing: JoinSet<(Report, kube::Result<()>)>,
    failures: u32,
    retry_at: Option<Instant>,
}

/// What one write is made from.
pub struct Report {
    node: NodeState,
    uid: String,
    pool: Option<String>,
    results: Vec<NodeResult>,
}

impl Reports {
    pub fn push(&mut self, node: &mut Tracked) {
        let surplus = node
            .results
            .len()
            .saturating_sub(node_report::HISTORY_LENGTH);
        node.results.drain(..surplus);
        if !mem::replace(&mut node.awaits_report, true) {
            self.queue
                .push_back((Instant::now() + DELAY, node.state.name.clone()));
        }
    }

    /// Takes note of a change to a node. One that is seen for the first time has no `before`.
    pub fn note(&mut self, node: &mut Tracked, before: Option<&NodeView>) {
        let now = Timestamp::now();
        let started = node
            .assigned_at
            .and_then(|at| now.checked_sub(at.elapsed()).ok());
        let view = &node.state.view;
        let result = match before {
            Some(before) => node_report::new_result(before, view, started, now),
            None => node_report::result(view),
        };
        node.results.reserve_exact(result.iter().len());
        node.results.extend(result);
        self.push(node);
    }
}

impl Report {
    async fn write(&self, api: Api<MachineConfigNode>) -> kube::Result<()> {
        let name = &self.node.name;
        let stored = api.get_opt(name).await?;
        // A node that has registered anew is most often the same machine, so it keeps its history.
        let mut object = stored.clone().unwrap_or_default();
        object.metadata.name = Some(name.clone());
        *object.owner_references_mut() = vec![OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: name.clone(),
            uid: self.uid.clone(),
            ..OwnerReference::default()
        }];
        object.spec = node_report::spec(&self.node, self.pool.as_deref());
        let status = object.status.get_or_insert_default();
        *status = node_report::status(&self.node, status, &self.results, Timestamp::now());
        if stored.as_ref() == Some(&object) {
            return Ok(());
        }
        // With no subresource, this write raises the generation itself.
        let generation = object.metadata.generation.unwrap_or_default() + 1;
        object.status.get_or_insert_default().observed_generation = generation;
        let params = PostParams {
            field_manager: Some(names::AGENT.to_owned()),
            ..PostParams::default()
        };
        match stored {
            Some(_) => api.replace(name, &params, &object).await.map(drop),
            None => api.create(&params, &object).await.map(drop),
        }
    }
}

impl Controller {
    /// Starts a write that is due, or returns when one will be.
    pub(super) fn start_report(&mut self) -> Option<Instant> {
        let reports = &mut self.reports;
        while reports.writing.is_empty() {
            let due = reports.retry_at.max(Some(reports.queue.front()?.0))?;
            if Instant::now() < due {
                return Some(due);
            }
            let (_, name) = reports.queue.pop_front()?;
            let Some(node) = self.nodes.get_mut(&name) else {
                continue;
            };
            node.awaits_report = false;
            let report = Report {
                node: NodeState {
                    sent: None,
                    ..node.state.clone()
                },
                uid: node.uid.clone(),
                pool: node.membership.pool.clone(),
                results: mem::take(&mut node.results),
            };
            let api = Api::all(self.context.client.clone());
            reports.writing.spawn(async move {
                let result = report.write(api).await;
                (report, result)
            });
        }
        None
    }

    pub(super) fn reported(&mut self, (report, result): (Report, kube::Result<()>)) {
        let reports = &mut self.reports;
        let Err(error) = result else {
            return reports.failures = 0;
        };
        let name = report.node.name;
        if reports.failures == 0
            && !has_code(&error, 409)
            && !refit_support::cluster::is_away(&error)
        {
            tracing::warn!("cannot write the MachineConfigNode {name}: {error}");
        }
        reports.failures = reports.failures.saturating_add(1);
        reports.retry_at = Some(Instant::now() + pause_after(reports.failures));
        if let Some(node) = self.nodes.get_mut(&name) {
            node.results.splice(..0, report.results);
            reports.push(node);
        }
    }
}
