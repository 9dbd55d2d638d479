//! A lab with Refit and simulated nodes, and a pool in it for each scenario.

use std::{ops::Deref, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{
    Api,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use refit_proto::{
    api::{Condition, MachineConfig, MachineConfigPool, MachineConfigPoolStatus, Wait, names},
    node::{NodeView, Outcome, Progress, config_name},
    rollout::{self, Verdict},
};
use refit_tests::{
    Lab, consistently, eventually_within,
    fleet::{Fleet, POOL_LABEL, Record, SimNode},
    lab::{Options, Process},
    manifests,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(90);
/// Longer than the agent's debounce of a new target, and than the pause between two checks of a gate.
const QUIET_PERIOD: Duration = Duration::from_millis(2500);

pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(TIMEOUT, what, check).await
}

pub fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// The spec of a pool that uses its whole budget from the start, with no node going first.
pub fn all_at_once(budget: impl Into<Value>) -> Value {
    json!({"maxUnavailable": budget.into(), "rollout": {"waves": ["100%"]}})
}

pub fn rolled_back(reason: &str) -> Option<Outcome> {
    Some(Outcome::RolledBack {
        reason: reason.to_owned(),
    })
}

pub struct SimCluster {
    pub fleet: Fleet,
    pub lab: Lab,
}

impl Deref for SimCluster {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl SimCluster {
    pub async fn without_agent(options: Options) -> Result<Self> {
        let lab = Lab::start(options).await?;
        lab.install().await?;
        Ok(Self {
            fleet: Fleet::new(lab.admin().client()?),
            lab,
        })
    }

    pub async fn start(options: Options) -> Result<(Self, Process)> {
        let cluster = Self::without_agent(options).await?;
        let agent = cluster.start_agent(&["--listen=127.0.0.1:8797"]).await?;
        Ok((cluster, agent))
    }

    /// A pool with the nodes `NAME-0`, `NAME-1` and so on, done on the empty config.
    pub async fn pool_of(&self, name: &str, size: usize, spec: Value) -> Result<Pool<'_>> {
        self.pool_with(name, size, spec, |_, node| node).await
    }

    /// The same, where `customize` can give each node labels.
    pub async fn pool_with(
        &self,
        name: &str,
        size: usize,
        mut spec: Value,
        customize: impl Fn(usize, SimNode) -> SimNode,
    ) -> Result<Pool<'_>> {
        spec["nodeSelector"] = json!({"matchLabels": {POOL_LABEL: name}});
        spec["machineConfigSelector"] = json!({"matchLabels": {names::ROLE_LABEL: name}});
        let object = MachineConfigPool::new(name, typed(spec));
        Api::all(self.client())
            .create(&PostParams::default(), &object)
            .await?;
        let pool = self.existing(name);
        // A node that the agent saw before its pool would start out in `worker`.
        pool.wait_status("a status", |_| true).await?;
        // One by one, so that the order of age is that of the names.
        for n in 0..size {
            self.fleet.add([customize(n, pool.sim(n))]).await?;
        }
        pool.wait_status("its members", |status| status.machine_count == size as u32)
            .await?;
        pool.updated().await?;
        Ok(pool)
    }

    pub fn existing(&self, name: &str) -> Pool<'_> {
        Pool {
            cluster: self,
            name: name.to_owned(),
        }
    }

    /// Waits for an Event about the object of that name, whose message has all of `parts`.
    pub async fn event(&self, object: &str, reason: &str, parts: &[&str]) -> Result<()> {
        eventually(&format!("the Event {reason} about {object}"), async || {
            let messages = self.events(object, reason).await?;
            ensure!(
                messages.iter().any(|message| has_all(message, parts)),
                "{messages:?}"
            );
            Ok(())
        })
        .await
    }

    pub async fn events(&self, object: &str, reason: &str) -> Result<Vec<String>> {
        let about =
            ListParams::default().fields(&format!("involvedObject.name={object},reason={reason}"));
        let events = Api::<Event>::default_namespaced(self.client())
            .list(&about)
            .await?;
        Ok(events
            .into_iter()
            .filter_map(|event| event.message)
            .collect())
    }

    /// Waits until the agent serves this line of metrics.
    pub async fn metric(&self, line: &str) -> Result<()> {
        eventually(line, async || {
            let (_, served) = self.http_get("127.0.0.1:8797", "/metrics").await?;
            ensure!(served.lines().any(|served| served == line), "{served}");
            Ok(())
        })
        .await
    }

    pub fn pods(&self) -> Api<Pod> {
        Api::default_namespaced(self.client())
    }

    /// A ready pod, labelled `app: NAME`. With no kubelet, one that has a grace
    /// period shuts down for ever.
    pub async fn run_pod(
        &self,
        name: &str,
        node: &str,
        customize: impl FnOnce(&mut Value),
    ) -> Result<()> {
        let mut pod = json!({
            "metadata": {"name": name, "labels": {"app": name}},
            "spec": {
                "nodeName": node,
                "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "idle", "image": "idle"}],
            },
        });
        customize(&mut pod);
        self.pods()
            .create(&PostParams::default(), &typed(pod))
            .await?;
        let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        self.pods()
            .patch_status(name, &PatchParams::default(), &Patch::Merge(status))
            .await?;
        Ok(())
    }

    pub async fn end_pod(&self, name: &str) -> Result<()> {
        self.pods()
            .delete(name, &DeleteParams::default().grace_period(0))
            .await?;
        Ok(())
    }

    pub async fn has_pod(&self, name: &str) -> Result<bool> {
        Ok(self.pods().get_opt(name).await?.is_some())
    }
}

pub fn mentions(text: &str, parts: &[&str]) -> Result<()> {
    ensure!(has_all(text, parts), "expected {parts:?} in:\n{text}");
    Ok(())
}

fn has_all(text: &str, parts: &[&str]) -> bool {
    parts.iter().all(|part| text.contains(part))
}

pub struct Pool<'a> {
    cluster: &'a SimCluster,
    pub name: String,
}

impl Pool<'_> {
    pub fn node(&self, n: usize) -> String {
        format!("{}-{n}", self.name)
    }

    pub fn sim(&self, n: usize) -> SimNode {
        SimNode::named(self.node(n)).label(POOL_LABEL, &self.name)
    }

    pub fn record(&self) -> Record {
        self.cluster.fleet.record(&self.name)
    }

    /// The numbers of the nodes that were given work, in order.
    pub fn started(&self) -> Vec<usize> {
        let number = |name: &String| name.rsplit('-').next()?.parse().ok();
        self.record().started.iter().filter_map(number).collect()
    }

    /// Stops each member in the middle of its update, or lets it go on.
    pub fn stall(&self, stalled: bool) {
        self.cluster
            .fleet
            .set_behaviour(&format!("{}-", self.name), |daemon| {
                daemon.stalled = stalled
            });
    }

    pub async fn patch(&self, spec: Value) -> Result<()> {
        let (api, patch) = (
            Api::<MachineConfigPool>::all(self.cluster.client()),
            json!({"spec": spec}),
        );
        api.patch(&self.name, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    /// Runs `refit COMMAND POOL ARGS`.
    pub async fn refit(&self, command: &str, args: &[&str]) -> Result<String> {
        self.cluster
            .refit(&[command, &self.name])
            .args(args)
            .run()
            .await
    }

    /// Gives the pool's one MachineConfig a file with this text, and returns the new target.
    /// No other pool shares the change.
    pub async fn change(&self, text: &str) -> Result<String> {
        self.change_file(&format!("/etc/example-{}", self.name), text)
            .await
    }

    /// The same for a path that other pools may have too.
    pub async fn change_file(&self, path: &str, text: &str) -> Result<String> {
        let config = json!({
            "apiVersion": "machineconfiguration.openshift.io/v1",
            "kind": "MachineConfig",
            "metadata": {"name": self.source(), "labels": {names::ROLE_LABEL: self.name}},
            "spec": {"config": {
                "ignition": {"version": "3.4.0"},
                "storage": {"files": [manifests::file(path, text)]},
            }},
        });
        let apply = async {
            self.configs()
                .patch(
                    &self.source(),
                    &PatchParams::apply("test"),
                    &Patch::Apply(config),
                )
                .await?;
            Ok(())
        };
        self.cluster.retarget(&self.name, apply).await
    }

    /// Deletes that MachineConfig, and returns the new target.
    pub async fn revert(&self) -> Result<String> {
        let delete = async {
            Ok(self
                .configs()
                .delete(&self.source(), &DeleteParams::default())
                .await
                .map(drop)?)
        };
        self.cluster.retarget(&self.name, delete).await
    }

    pub fn source(&self) -> String {
        format!("50-{}", self.name)
    }

    pub fn configs(&self) -> Api<MachineConfig> {
        Api::all(self.cluster.client())
    }

    pub async fn wait_status(
        &self,
        what: &str,
        test: impl Fn(&MachineConfigPoolStatus) -> bool,
    ) -> Result<MachineConfigPoolStatus> {
        eventually(what, async || {
            let pool = self.cluster.pool(&self.name).await?;
            let status = pool.status.context("no status")?;
            ensure!(
                Some(status.observed_generation) == pool.metadata.generation && test(&status),
                "{}",
                json!(status)
            );
            Ok(status)
        })
        .await
    }

    /// Waits until the status and its `Waiting` condition give this reason, with all of `parts`.
    pub async fn waits(&self, reason: &str, parts: &[&str]) -> Result<Wait> {
        let fits = |wait: &Wait| wait.reason == reason && has_all(&wait.message, parts);
        let what = format!("a wait for {reason} {parts:?}");
        let status = self
            .wait_status(&what, |status| status.rollout.waiting_for.iter().any(fits))
            .await?;
        let condition = Condition::holding(&status.conditions, "Waiting").context("not Waiting")?;
        ensure!(has_all(&condition.message, parts), "{condition:?}");
        Ok(status.rollout.waiting_for.into_iter().find(fits).unwrap())
    }

    /// Waits until the condition holds, with all of `parts` in its message.
    pub async fn condition(&self, kind: &str, parts: &[&str]) -> Result<MachineConfigPoolStatus> {
        self.wait_status(&format!("{kind} {parts:?}"), |status| {
            Condition::holding(&status.conditions, kind)
                .is_some_and(|found| has_all(&found.message, parts))
        })
        .await
    }

    /// Waits until every member is done on the target, with no cordon or scale-down annotation of Refit's left.
    pub async fn updated(&self) -> Result<String> {
        eventually(&format!("{} to be updated", self.name), async || {
            let pool = self.cluster.pool(&self.name).await?;
            ensure!(
                rollout::verdict(&pool) == Verdict::Done,
                "{}",
                json!(pool.status)
            );
            let target = pool.spec.configuration.name;
            for name in self.cluster.fleet.names() {
                let view = self.cluster.fleet.view(&name);
                if view
                    .pool
                    .as_ref()
                    .is_some_and(|pool| pool.name == self.name)
                {
                    let done = view.progress() == Progress::Idle
                        && view.current.as_deref().map(config_name) == Some(&target);
                    ensure!(
                        done && !view.cordoned_by_refit
                            && !view.protected_by_refit
                            && !view.karpenter_marked_by_refit,
                        "{name}: {view:?}"
                    );
                }
            }
            ensure!(
                self.record().unavailable.is_empty(),
                "the recorder has not caught up"
            );
            Ok(target)
        })
        .await
    }

    pub async fn wait_view(
        &self,
        n: usize,
        what: &str,
        test: impl Fn(&NodeView) -> bool,
    ) -> Result<NodeView> {
        eventually(&format!("{} to be {what}", self.node(n)), async || {
            let view = self.cluster.fleet.view(&self.node(n));
            ensure!(test(&view), "{view:?}");
            Ok(view)
        })
        .await
    }

    /// Waits until the agent has told the node that it is drained.
    pub async fn drained(&self, n: usize) -> Result<NodeView> {
        self.wait_view(n, "drained", |view| {
            view.cordoned_by_refit && view.pending_drain().is_none()
        })
        .await
    }

    pub async fn is_cordoned(&self, n: usize) -> Result<bool> {
        let node = self.cluster.fleet.object(&self.node(n)).await?;
        Ok(node.spec.and_then(|spec| spec.unschedulable) == Some(true))
    }

    /// Waits until just these nodes have been given work, and checks that it stays so.
    pub async fn stops_at(&self, nodes: &[usize]) -> Result<()> {
        let check = async || {
            let (mut started, mut expected) = (self.started(), nodes.to_vec());
            started.sort_unstable();
            expected.sort_unstable();
            ensure!(started == expected, "{started:?}");
            Ok(())
        };
        let what = format!("just {nodes:?} to have started");
        eventually(&what, check).await?;
        consistently(QUIET_PERIOD, &what, check).await
    }
}
