//! A node with a pool of its own. It is the first node of every rollout, and so makes every check.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use refit_proto::{
    api::{MachineConfig, names},
    node::{Progress, State},
    render,
};
use refit_tests::{Cluster, Node, eventually_within, manifests};
use serde_json::{Value, json};

const API: &str = "machineconfiguration.openshift.io/v1";

/// A file that costs no action to change.
const MARK: &str = "/etc/motd.d/mark";

/// How a node ended its work on a target.
pub enum Ended {
    Kept,
    Refused(String),
    Undone(String),
}

/// One node and its pool.
#[derive(Clone, Copy)]
pub struct Pool<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
}

impl<'a> Pool<'a> {
    pub fn name(self) -> &'a str {
        self.node.name()
    }

    fn label(self) -> Value {
        json!({format!("{}{}", names::POOL_LABEL_PREFIX, self.name()): ""})
    }

    pub async fn create(self, trial: &Value) -> Result<()> {
        let name = self.name();
        let role = format!("node-role.kubernetes.io/{name}");
        let pool = json!({
            "apiVersion": API,
            "kind": "MachineConfigPool",
            "metadata": {"name": name, "labels": self.label()},
            "spec": {
                "machineConfigSelector": {"matchLabels": {names::ROLE_LABEL: name}},
                "nodeSelector": {"matchLabels": {&role: ""}},
                "rollout": {"trial": trial},
            },
        });
        self.cluster.apply(&pool.to_string()).await?;
        let label = ["label", "node", name, &format!("{role}=")];
        self.cluster.kubectl(&label).run().await?;
        self.deliver("joined", self.node.patience()).await
    }

    /// A MachineConfig that only this pool selects. Any `config` gets its Ignition version.
    pub fn machine_config(self, name: &str, mut spec: Value) -> String {
        if let Some(config) = spec.get_mut("config") {
            config["ignition"] = json!({"version": "3.4.0"});
        }
        let labels = json!({names::ROLE_LABEL: self.name()});
        let object = json!({
            "apiVersion": API,
            "kind": "MachineConfig",
            "metadata": {"name": self.source_name(name), "labels": labels},
            "spec": spec,
        });
        object.to_string()
    }

    /// The same with one file.
    pub fn file(self, name: &str, path: &str, text: &str) -> String {
        let files = [manifests::file(path, text)];
        self.machine_config(name, json!({"config": {"storage": {"files": files}}}))
    }

    /// A KubeletConfig for this pool alone. `settings` is YAML, and need not be valid.
    pub fn kubelet_config(self, name: &str, settings: &str) -> String {
        let (name, label) = (self.source_name(name), self.label());
        let settings: String = settings.lines().map(|l| format!("    {l}\n")).collect();
        format!(
            "apiVersion: {API}\nkind: KubeletConfig\nmetadata:\n  name: {name}\nspec:\n  \
             machineConfigPoolSelector:\n    matchLabels: {label}\n  kubeletConfig:\n{settings}"
        )
    }

    pub fn source_name(self, name: &str) -> String {
        format!("{}-{name}", self.name())
    }

    /// Applies a change that costs nothing. A target that has it also has every
    /// MachineConfig that was applied before.
    pub async fn mark(self, mark: &str) -> Result<()> {
        // kubectl may need more than the quiet second in which changes become one update.
        let config: Value = serde_json::from_str(&self.file("mark", MARK, mark))?;
        let api = Api::<MachineConfig>::all(self.cluster.client());
        let (name, params) = (self.source_name("mark"), PatchParams::apply("mutate"));
        api.patch(&name, &params, &Patch::Apply(config)).await?;
        Ok(())
    }

    /// The pool's target, if it has this mark.
    pub async fn marked_target(self, mark: &str) -> Result<String> {
        let pool = self.cluster.pool(self.name()).await?;
        let target = pool.target().context("the pool has no target")?;
        let rendered: MachineConfig = Api::all(self.cluster.client()).get(target).await?;
        let config = render::decode(&rendered).ok();
        let has_it = config.is_some_and(|config| config.file(MARK) == Some(mark.as_bytes()));
        ensure!(has_it, "the pool has no new target: {:?}", pool.status);
        Ok(target.to_owned())
    }

    /// How the node has ended `target`. It is an error if it has not, or is unhealthy.
    pub async fn ended(self, target: &str) -> Result<Ended> {
        let view = self.node.view().await?;
        let reason = view.reason.clone().unwrap_or_default();
        match view.progress() {
            _ if view.desired() != Some(target) => {
                let status = self.cluster.pool(self.name()).await?.status;
                let waits = status.unwrap_or_default().rollout.waiting_for;
                bail!("the node is not given its target: {waits:?}")
            }
            Progress::Idle if view.current.as_deref() == Some(target) => Ok(Ended::Kept),
            Progress::Failed if view.state == Some(State::Unreconcilable) => {
                Ok(Ended::Refused(reason))
            }
            Progress::Failed => Ok(Ended::Undone(reason)),
            progress => {
                let (phase, detail) = (view.phase, view.phase_detail.unwrap_or_default());
                bail!("the node is {progress:?}, in {phase:?}: {detail} {reason}")
            }
        }
    }

    /// Applies a mark, and waits until the node has it, with all that came before.
    pub async fn deliver(self, mark: &str, timeout: Duration) -> Result<()> {
        self.mark(mark).await?;
        let ended = eventually_within(timeout, "a further change", async || {
            self.ended(&self.marked_target(mark).await?).await
        });
        if let Ended::Refused(reason) | Ended::Undone(reason) = ended.await? {
            bail!("a further change failed: {reason}");
        }
        let found = self.node.read(MARK).await?;
        ensure!(found == mark, "{MARK} has {found:?}, and not {mark:?}");
        Ok(())
    }
}
