//! Choosing one leader among the replicas.
//!
//! Every write to the Lease is a compare-and-swap on its resource version, and
//! no two clocks are ever compared. A standby takes over once it has itself
//! seen the Lease unchanged for its whole duration. The leader's [`Fence`]
//! closes a third of that duration earlier, counted from when it *sent* its
//! last renewal.

mod fence;
mod trouble;

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, Client, ResourceExt,
    api::PostParams,
    runtime::{WatchStreamExt, watcher},
};
use refit_proto::api::names;
use refit_support::monitoring::Readiness;
use tokio::time::{self, Instant};

use self::trouble::Trouble;
use crate::cache;
pub use fence::Fence;

/// One replica's part in the election.
pub struct Candidate {
    api: Api<Lease>,
    identity: String,
    duration: Duration,
}

/// Another agent's claim, as this one last saw it change.
struct OtherHolder {
    /// `None` once the Lease is deleted, which its holder may not know yet.
    version: Option<String>,
    expires: Instant,
}

fn holder(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}

impl Candidate {
    pub fn new(client: Client, identity: String, duration: Duration) -> Self {
        Self {
            api: Api::namespaced(client, names::NAMESPACE),
            identity,
            duration,
        }
    }

    fn period(&self) -> Duration {
        self.duration / 5
    }

    fn validity(&self) -> Duration {
        self.duration * 2 / 3
    }

    /// Stands by until this agent has the Lease. It is ready while it can take part.
    pub async fn acquire(&self, readiness: &Readiness) -> Fence {
        // The watch only makes a handover prompt; the attempts report what fails.
        let changes = watcher(self.api.clone(), cache::named(names::AGENT));
        let mut changes = pin!(changes.default_backoff());
        let (mut other, mut trouble) = (None, Trouble::default());
        loop {
            let attempt = time::timeout(self.validity(), self.try_acquire(&mut other)).await;
            let attempt = attempt.context("the API server does not answer").flatten();
            readiness.set(attempt.is_ok());
            match attempt {
                Ok(Some(fence)) => return fence,
                Ok(None) => trouble = Trouble::default(),
                Err(error) => {
                    if let Some(line) = trouble.new_message(&error, Instant::now()) {
                        tracing::warn!("{line}");
                    }
                }
            }
            tokio::select! {
                _ = changes.next() => {}
                () = time::sleep(self.period()) => {}
            }
        }
    }

    async fn try_acquire(&self, other: &mut Option<OtherHolder>) -> Result<Option<Fence>> {
        let lease = self.api.get_opt(names::AGENT).await?;
        let version = lease.as_ref().and_then(Lease::resource_version);
        let claimed = match &lease {
            Some(lease) => holder(lease).is_some_and(|holder| holder != self.identity),
            None => other.is_some(),
        };
        if claimed {
            if other.is_none() {
                tracing::info!(leader = lease.as_ref().and_then(holder), "standing by");
            }
            other.take_if(|other| other.version != version);
            let seconds = lease
                .as_ref()
                .and_then(|l| l.spec.as_ref()?.lease_duration_seconds);
            let seconds = seconds.and_then(|seconds| u64::try_from(seconds).ok());
            let expires = Instant::now() + seconds.map_or(self.duration, Duration::from_secs);
            if Instant::now()
                < other
                    .get_or_insert(OtherHolder { version, expires })
                    .expires
            {
                return Ok(None);
            }
        }
        let sent = Instant::now();
        match self.claim(lease).await {
            Ok(()) => Ok(Some(Fence::until(sent + self.validity()))),
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Renews the Lease and moves the fence along. Returns once the Lease is lost.
    pub async fn hold(&self, fence: &Fence) {
        loop {
            let renewal = async {
                time::sleep(self.period()).await;
                let sent = Instant::now();
                self.renew().await.map(|held| held.then_some(sent))
            };
            match time::timeout_at(fence.deadline(), renewal).await {
                Ok(Ok(Some(sent))) => fence.extend(sent + self.validity()),
                Ok(Err(error)) => tracing::debug!(%error, "cannot renew the Lease"),
                Ok(Ok(None)) | Err(_) => return,
            }
        }
    }

    async fn renew(&self) -> kube::Result<bool> {
        match self.own_lease().await? {
            Some(lease) => self.claim(Some(lease)).await.map(|()| true),
            None => Ok(false),
        }
    }

    /// Frees the Lease, if this agent has it, for a standby to take at once.
    pub async fn release(&self) -> kube::Result<()> {
        while let Some(mut lease) = self.own_lease().await? {
            lease.spec.get_or_insert_default().holder_identity = None;
            match self
                .api
                .replace(names::AGENT, &PostParams::default(), &lease)
                .await
            {
                // The last renewal may still have been on its way.
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                other => return other.map(drop),
            }
        }
        Ok(())
    }

    async fn own_lease(&self) -> kube::Result<Option<Lease>> {
        let lease = self.api.get_opt(names::AGENT).await?;
        Ok(lease.filter(|lease| holder(lease) == Some(&self.identity)))
    }

    /// Writes this agent's claim, provided that the Lease is still as `seen`.
    async fn claim(&self, seen: Option<Lease>) -> kube::Result<()> {
        let now = MicroTime(Timestamp::now());
        let exists = seen.is_some();
        let mut lease = seen.unwrap_or_default();
        lease.metadata.name = Some(names::AGENT.to_owned());
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        let seconds = self.duration.as_millis().div_ceil(1000);
        spec.lease_duration_seconds = Some(seconds.try_into().unwrap_or(i32::MAX));
        let params = PostParams::default();
        if exists {
            self.api
                .replace(names::AGENT, &params, &lease)
                .await
                .map(drop)
        } else {
            self.api.create(&params, &lease).await.map(drop)
        }
    }
}
