//! Taking one node through one case after another.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::Api;
use refit_proto::api::{Condition, KubeletConfig, SettingsStatus, pool_condition};
use refit_tests::{eventually, eventually_within};

use super::{
    case::Case,
    judge::Judge,
    outcome::Outcome,
    place::{Place, SOURCE},
    pool::{Ended, Pool},
};

/// Two tries at an update on a loaded machine, each with a drain, a trial, an undo and their boots.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(6 * 60);

pub struct Runner<'a> {
    pool: Pool<'a>,
    judge: &'a Judge<'a>,
    /// The last case that the node kept. It stays until another of its kind
    /// replaces it, which saves the update that would remove it.
    pub kept: Option<&'a Case>,
}

impl<'a> Runner<'a> {
    pub fn new(pool: Pool<'a>, judge: &'a Judge<'a>) -> Self {
        Self {
            pool,
            judge,
            kept: None,
        }
    }

    fn manifest(&self, case: &Case) -> String {
        case.sample.place.manifest(self.pool, &case.text)
    }

    /// Returns the outcome and its cause. An error means that the node is stranded.
    pub async fn run(&mut self, case: &'a Case) -> Result<(Outcome, String)> {
        let (pool, seed) = (self.pool, case.seed);
        let object = |case: &Case| (case.kind, case.sample.place == Place::KubeletConfig);
        if let Some(kept) = self.kept.filter(|kept| object(kept) != object(case)) {
            let removed = self.withdraw(kept, &format!("before {seed}")).await;
            removed.context("the case before it could not be removed")?;
        }
        let (outcome, cause) = self.apply(case).await?;
        match (outcome, self.kept) {
            // Nothing has changed since the last verdict.
            (Outcome::RefusedByApi, _) => return Ok((outcome, cause)),
            (Outcome::Kept, _) => self.kept = Some(case),
            (_, None) => self.remove(case).await?,
            (_, Some(kept)) => {
                pool.cluster.apply(&self.manifest(kept)).await?;
                self.kubelet_refusal(kept).await?;
            }
        }
        if case.kind.can_be_latent() && outcome == Outcome::Kept {
            pool.node.sh("systemctl restart kubelet").await?;
        }
        let mark = format!("after {seed}");
        let (verdict, delivered) = tokio::join!(
            self.judge.examine(pool.node),
            pool.deliver(&mark, UPDATE_TIMEOUT)
        );
        if let (Outcome::Kept, Err(harm), Ok(())) = (outcome, &verdict, &delivered) {
            let repaired = self.repair(case).await;
            repaired.with_context(|| {
                format!("it was kept with harm ({harm:#}), and removing it did not help")
            })?;
            return Ok((Outcome::Harmful, format!("{harm:#}")));
        }
        let both = verdict.and(delivered);
        both.with_context(|| format!("after it was {outcome} ({cause})"))?;
        Ok((outcome, cause))
    }

    /// Removes a harmful case, so that the node can go on to the next.
    async fn repair(&mut self, case: &Case) -> Result<()> {
        self.withdraw(case, &format!("without {}", case.seed))
            .await?;
        self.pool.node.sh("systemctl restart kubelet").await?;
        self.judge.examine(self.pool.node).await
    }

    /// Removes the case that the node has kept, and waits until the node has dropped it.
    async fn withdraw(&mut self, kept: &Case, mark: &str) -> Result<()> {
        self.remove(kept).await?;
        self.kept = None;
        self.pool.deliver(mark, UPDATE_TIMEOUT).await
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
        if case.sample.place != Place::KubeletConfig {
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
}
