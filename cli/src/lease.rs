//! Whether an agent is running, going by its Lease.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    coordination::v1::{Lease, LeaseSpec},
    core::v1::Pod,
};
use kube::{Api, Client};
use refit_proto::api::names;

/// Well past a change of leader, and past what two clocks usually differ by.
const LONG_SILENCE: SignedDuration = SignedDuration::from_secs(60);

async fn read(client: &Client) -> Result<Option<LeaseSpec>> {
    let api = Api::<Lease>::namespaced(client.clone(), names::NAMESPACE);
    let lease = api.get_opt(names::AGENT).await;
    Ok(lease
        .context("cannot read the agent's Lease")?
        .and_then(|l| l.spec))
}

fn is_held(lease: &LeaseSpec) -> bool {
    lease
        .holder_identity
        .as_ref()
        .is_some_and(|h| !h.is_empty())
}

/// A line for people if no agent seems to run. It is only a hint, so someone
/// who may not read the Lease goes without.
pub async fn absence(client: &Client) -> Option<String> {
    let Some(lease) = read(client).await.ok()?.filter(is_held) else {
        return Some("no agent is running, so nothing is rendered or rolled out".to_owned());
    };
    let renewed = lease.renew_time?.0;
    (Timestamp::now().duration_since(renewed) > LONG_SILENCE).then(|| {
        format!(
            "the agent has not reached the API server since {renewed:.0}, so the status is stale"
        )
    })
}

/// The node that the leading agent runs on, for someone who may read its Lease and its pod.
pub async fn leader_node(client: &Client) -> Option<String> {
    let holder = read(client).await.ok()??.holder_identity?;
    let (pod, _) = holder.rsplit_once('_')?;
    let pods = Api::<Pod>::namespaced(client.clone(), names::NAMESPACE);
    pods.get(pod).await.ok()?.spec?.node_name
}

/// Finds out over repeated reads that the agent is gone, without trusting its clock.
pub struct LeaseMonitor {
    /// What another agent may need to take over, beyond the Lease's own duration.
    takeover: Duration,
    last: Option<(LeaseSpec, Instant)>,
}

impl LeaseMonitor {
    pub fn new(takeover: Duration) -> Self {
        let last = None;
        Self { takeover, last }
    }

    /// Starts the wait anew.
    pub fn reset(&mut self) {
        self.last = None;
    }

    pub async fn has_stopped(&mut self, client: &Client) -> Result<bool> {
        let Some(lease) = read(client).await? else {
            return Ok(true);
        };
        let term = lease.lease_duration_seconds.filter(|_| is_held(&lease));
        let patience = Duration::from_secs(term.unwrap_or(0).unsigned_abs().into()) + self.takeover;
        self.last.take_if(|(last, _)| *last != lease);
        let (_, since) = self.last.get_or_insert_with(|| (lease, Instant::now()));
        Ok(since.elapsed() > patience)
    }
}
