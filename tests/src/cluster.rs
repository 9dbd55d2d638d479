//! A lab with nodes, and Refit installed on it.

use std::{ops::Deref, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use refit_proto::{
    api::{MachineConfigPool, names},
    node::{Progress, config_name},
};

use crate::{
    Lab, Node, NodeOptions, eventually, eventually_within,
    lab::{Options, Process, binary},
};

/// Real nodes in the pool `worker`, each done on its first, empty target.
/// It dereferences to its [`Lab`].
pub struct Cluster {
    pub nodes: Vec<Node>,
    /// The agent, unless it runs in pods.
    pub agent: Option<Process>,
    pub lab: Lab,
}

impl Cluster {
    /// Container nodes with `refitd` as a host service, and the agent beside the API server.
    pub async fn start(nodes: usize) -> Result<Self> {
        let options = vec![NodeOptions::with_refitd(); nodes];
        Self::with_host_services(Lab::cluster().await?, &options).await
    }

    /// The same in [the complete lab](crate::lab::complete), with its pods ready on every node.
    pub async fn complete(nodes: usize) -> Result<Self> {
        let options = vec![NodeOptions::with_refitd(); nodes];
        Self::with_host_services(Lab::start(Options::complete()).await?, &options).await
    }

    /// The same in a lab that the caller has started, with a node for each of `options`.
    pub async fn with_host_services(lab: Lab, options: &[NodeOptions]) -> Result<Self> {
        lab.install().await?;
        let agent = Some(lab.start_agent(&[]).await?);
        let mut nodes = Vec::new();
        for options in options {
            nodes.push(lab.boot(options).await?);
        }
        if lab.is_complete() {
            lab.wait_workloads(nodes.len()).await?;
        }
        let cluster = Self { nodes, agent, lab };
        cluster.wait_updated(names::WORKER).await?;
        Ok(cluster)
    }

    /// Container nodes, and `refit install` with its Deployment and DaemonSet.
    pub async fn with_image(nodes: usize) -> Result<Self> {
        let options = vec![NodeOptions::default(); nodes];
        Self::with_pods(Lab::cluster().await?, &options).await
    }

    /// The same in a lab that the caller has started, with a node for each of `options`.
    pub async fn with_pods(lab: Lab, options: &[NodeOptions]) -> Result<Self> {
        let image = lab.refit_image()?;
        let mut nodes = Vec::new();
        for mut options in options.iter().cloned() {
            options.images.push(image.clone());
            nodes.push(lab.boot(&options).await?);
        }
        try_join_all(nodes.iter().map(Node::wait_ready)).await?;
        if lab.is_complete() {
            lab.wait_workloads(nodes.len()).await?;
        }
        lab.refit(&["install"]).run().await?;
        let agent = None;
        let cluster = Self { nodes, agent, lab };
        cluster.wait_updated(names::WORKER).await?;
        cluster.wait_updated(names::MASTER).await?;
        Ok(cluster)
    }

    /// Applies manifests that change `worker`'s target, and returns the new one.
    pub async fn apply_config(&self, manifests: &str) -> Result<String> {
        self.retarget(names::WORKER, self.apply(manifests)).await
    }

    /// Deletes manifests, which changes `worker`'s target, and returns the new one.
    pub async fn delete_config(&self, manifests: &str) -> Result<String> {
        self.retarget(names::WORKER, self.delete(manifests)).await
    }

    /// Applies manifests, and waits until all of `worker` has them.
    pub async fn roll_out(&self, manifests: &str) -> Result<String> {
        self.apply_config(manifests).await?;
        self.wait_updated(names::WORKER).await
    }

    /// Deletes manifests, and waits until all of `worker` no longer has them.
    pub async fn roll_back(&self, manifests: &str) -> Result<String> {
        self.delete_config(manifests).await?;
        self.wait_updated(names::WORKER).await
    }

    /// Runs `refit undo worker` with these flags, and waits until all of `worker` has the result.
    pub async fn undo(&self, flags: &[&str]) -> Result<()> {
        let command = self.refit(&["undo", names::WORKER]).args(flags);
        self.retarget(names::WORKER, async { command.run().await.map(drop) })
            .await?;
        self.wait_updated(names::WORKER).await.map(drop)
    }

    /// Waits until every member is Ready and done on the pool's present target,
    /// and returns that. It fails as soon as a member has failed on the target.
    /// The members of `worker` must include those of [`Cluster::nodes`] in no other pool.
    pub async fn wait_updated(&self, name: &str) -> Result<String> {
        let timeout: Duration = self.nodes.iter().map(Node::patience).sum();
        let what = format!("the pool {name} to be updated");
        let ended = eventually_within(timeout, &what, async || {
            let pool = self.pool(name).await?;
            let target = pool.target().context("it has no target")?.to_owned();
            let mut members = 0;
            let mut behind = Vec::new();
            for node in &self.nodes {
                let view = node.view().await?;
                if view.pool.as_ref().is_some_and(|pool| pool.name != name) {
                    continue;
                }
                members += 1;
                let failed = matches!(view.progress(), Progress::Failed | Progress::UndoFailed);
                if failed && view.desired().map(config_name) == Some(&target) {
                    let reason = view.reason.unwrap_or_default();
                    return Ok(Err(format!("{} failed: {reason}", node.name())));
                }
                if view.progress() != Progress::Idle
                    || view.current.as_deref().map(config_name) != Some(&target)
                {
                    behind.push((node.name(), view));
                }
            }
            let status = pool.status.unwrap_or_default();
            let waits = &status.rollout.waiting_for;
            ensure!(behind.is_empty(), "{behind:#?}\nwaiting for {waits:#?}");
            let counted = status.configuration.name == target
                && status.ready_machine_count == status.machine_count
                && status.machine_count >= members;
            ensure!(counted, "{status:#?}");
            Ok(Ok(target))
        });
        ended.await?.map_err(anyhow::Error::msg)
    }
}

impl Deref for Cluster {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Lab {
    pub async fn pool(&self, name: &str) -> Result<MachineConfigPool> {
        Ok(Api::all(self.client()).get(name).await?)
    }

    /// Merges JSON into a pool's `spec`.
    pub async fn patch_pool(&self, name: &str, spec: serde_json::Value) -> Result<()> {
        let patch = serde_json::json!({"spec": spec}).to_string();
        let patch = self.kubectl(&["patch", "mcp", name, "--type=merge", "-p", &patch]);
        patch.run().await.map(drop)
    }

    /// Makes a change, waits until it has given the pool a new target, and returns that.
    pub async fn retarget(
        &self,
        pool: &str,
        change: impl Future<Output = Result<()>>,
    ) -> Result<String> {
        let before = self.pool(pool).await?.spec.configuration.name;
        change.await?;
        eventually("a new target", async || {
            let pool = self.pool(pool).await?;
            let target = pool.spec.configuration.name;
            ensure!(target != before, "{:#?}", pool.status);
            Ok(target)
        })
        .await
    }

    /// Waits until a Deployment in `default` has all its replicas, and no others.
    pub async fn wait_available(&self, deployment: &str) -> Result<()> {
        let api = Api::<Deployment>::default_namespaced(self.client());
        eventually(&format!("the pods of {deployment}"), async || {
            let found = api.get(deployment).await?;
            let wanted = found.spec.unwrap_or_default().replicas;
            let status = found.status.unwrap_or_default();
            let all = status.available_replicas == wanted && status.replicas == wanted;
            ensure!(all, "{status:#?}");
            Ok(())
        })
        .await
    }

    /// An archive of the image `localhost/refit:dev`, with this build's binaries.
    pub fn refit_image(&self) -> Result<PathBuf> {
        let archive = self.dir().join("refit-image.tar");
        refit_packaging::image(&[&binary("")], &archive)?;
        Ok(archive)
    }

    /// The Debian package of this build's `refitd`.
    pub fn refit_deb(&self) -> Result<PathBuf> {
        let deb = self.dir().join("refitd.deb");
        refit_packaging::deb(&binary(""), &deb)?;
        Ok(deb)
    }
}
