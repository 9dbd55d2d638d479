//! Taking one node through one case after another.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::DeleteParams};
use refit_proto::api::{Condition, KubeletConfig, SettingsStatus, pool_condition};
use refit_tests::{eventually, eventually_within, lab::PAUSE_IMAGE};
use serde_json::json;

use super::{
    case::Case,
    samples::{Kind, SOURCE},
};
use crate::pools::{Ended, Pool};

/// A drain, a trial and an undo, each with its boot, on a loaded machine.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(200);
const POD_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    RefusedByApi,
    RefusedByRender,
    RefusedByNode,
    Undone,
    Kept,
    Stranded,
}

impl Outcome {
    pub const ALL: [Self; 6] = [
        Self::RefusedByApi,
        Self::RefusedByRender,
        Self::RefusedByNode,
        Self::Undone,
        Self::Kept,
        Self::Stranded,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::RefusedByApi => "refused: API",
            Self::RefusedByRender => "refused: render",
            Self::RefusedByNode => "refused: node",
            Self::Undone => "undone",
            Self::Kept => "kept",
            Self::Stranded => "STRANDED",
        }
    }
}

pub struct Runner<'a> {
    pool: Pool<'a>,
    /// The last case that the node kept. It stays until another of its kind
    /// replaces it, which saves the update that would remove it.
    pub kept: Option<&'a Case>,
}

impl<'a> Runner<'a> {
    pub fn new(pool: Pool<'a>) -> Self {
        Self { pool, kept: None }
    }

    fn manifest(&self, case: &Case) -> String {
        case.place.manifest(self.pool, &case.text)
    }

    /// Returns the outcome and its cause. An error means that the node is stranded.
    pub async fn run(&mut self, case: &'a Case) -> Result<(Outcome, String)> {
        let (pool, seed) = (self.pool, case.seed);
        if let Some(kept) = self.kept.filter(|kept| kept.kind != case.kind) {
            self.remove(kept).await?;
            let mark = format!("before {seed}");
            let removed = pool.deliver(&mark, UPDATE_TIMEOUT).await;
            removed.context("the case before it could not be removed")?;
            self.kept = None;
        }
        let (outcome, cause) = self.apply(case).await?;
        match (outcome, self.kept) {
            (Outcome::RefusedByApi, _) => {}
            (Outcome::Kept, _) => self.kept = Some(case),
            (_, None) => self.remove(case).await?,
            (_, Some(kept)) => {
                pool.cluster.apply(&self.manifest(kept)).await?;
                self.kubelet_refusal(kept).await?;
            }
        }
        let mark = format!("after {seed}");
        let both = tokio::try_join!(self.start_pod(seed), pool.deliver(&mark, UPDATE_TIMEOUT));
        both.with_context(|| format!("after it was {}", outcome.name()))?;
        Ok((outcome, cause))
    }

    /// A KubeletConfig has a finalizer, so the agent has seen this when it returns.
    async fn remove(&self, case: &Case) -> Result<()> {
        self.pool.cluster.delete(&self.manifest(case)).await
    }

    async fn apply(&self, case: &Case) -> Result<(Outcome, String)> {
        let pool = self.pool;
        let apply = pool.cluster.kubectl(&["apply", "-f", "-"]);
        let applied = apply.stdin(self.manifest(case)).output().await?;
        if applied.code != 0 {
            return Ok((Outcome::RefusedByApi, applied.stderr));
        }
        if let Some(cause) = self.kubelet_refusal(case).await? {
            return Ok((Outcome::RefusedByRender, cause));
        }
        let mark = format!("with {}", case.seed);
        pool.mark(&mark).await?;
        eventually_within(UPDATE_TIMEOUT, "the update's end", async || {
            let status = pool.cluster.pool(pool.name()).await?.status;
            let conditions = status.unwrap_or_default().conditions;
            if let Some(failed) = Condition::holding(&conditions, pool_condition::RENDER_DEGRADED) {
                return Ok((Outcome::RefusedByRender, failed.message.clone()));
            }
            Ok(match pool.ended(&pool.marked_target(&mark).await?).await? {
                Ended::Kept => (Outcome::Kept, String::new()),
                Ended::Refused(reason) => (Outcome::RefusedByNode, reason),
                Ended::Undone(reason) => (Outcome::Undone, reason),
            })
        })
        .await
    }

    /// Waits until the agent has seen the case's KubeletConfig, if it is one.
    async fn kubelet_refusal(&self, case: &Case) -> Result<Option<String>> {
        if case.kind != Kind::Kubelet {
            return Ok(None);
        }
        let api = Api::<KubeletConfig>::all(self.pool.cluster.client());
        eventually("the KubeletConfig's status", async || {
            let found = api.get(&self.pool.source_name(SOURCE)).await?;
            let status = found.status.unwrap_or_default();
            ensure!(status.observed_generation == found.metadata.generation);
            let failure = Condition::holding(&status.conditions, SettingsStatus::FAILURE);
            Ok(failure.map(|failure| failure.message.clone()))
        })
        .await
    }

    /// The scheduler places it, so a cordon or a taint that is left counts too.
    async fn start_pod(&self, seed: u64) -> Result<()> {
        let api = Api::<Pod>::default_namespaced(self.pool.cluster.client());
        let name = format!("after-{seed}");
        let pod = serde_json::from_value(json!({
            "metadata": {"name": name},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": self.pool.name()},
                "automountServiceAccountToken": false,
                "containers": [{"name": "idle", "image": PAUSE_IMAGE}],
            },
        }))?;
        api.create(&Default::default(), &pod).await?;
        eventually_within(POD_TIMEOUT, "a new pod with an address", async || {
            let status = api.get(&name).await?.status.unwrap_or_default();
            let runs = status.phase.as_deref() == Some("Running") && status.pod_ip.is_some();
            ensure!(runs, "{}", serde_json::to_string(&status)?);
            Ok(())
        })
        .await?;
        let at_once = DeleteParams::default().grace_period(0);
        api.delete(&name, &at_once).await?;
        Ok(())
    }
}
