//! The floor, which is the least time that a rollout could take: the protocol's
//! seven writes for each node, with no agent, no budget and no waiting.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use refit_proto::{
    node::{Assignment, NodeView, Outcome, Patch, Transition},
    simulated::{Daemon, Host},
};
use refit_tests::fleet::{CONCURRENCY, Fleet};
use serde_json::{Value, json};

use super::{fleet, usage::CpuTimes};

const CONFIG: &str = "rendered-worker-ffffffffffffffffffffffffffffffff";

/// One node's update in memory, with each write kept as a patch of the Node.
#[derive(Default)]
struct Update {
    annotations: BTreeMap<String, String>,
    daemon: Daemon,
    patches: Vec<Value>,
}

impl Update {
    fn view(&self) -> NodeView {
        NodeView::read(&self.annotations)
    }

    fn write(&mut self, steps: &[Transition], unschedulable: Option<bool>) {
        let annotations: Patch = steps.iter().flat_map(Transition::patch).collect();
        let mut patch = json!({"metadata": {"annotations": annotations}});
        if let Some(unschedulable) = unschedulable {
            patch["spec"] = json!({"unschedulable": unschedulable});
        }
        self.patches.push(patch);
        for step in steps {
            step.apply(&mut self.annotations);
        }
    }

    /// Runs the daemon until it waits for the agent.
    fn run_daemon(&mut self) {
        while let Some(steps) = self
            .daemon
            .step(&self.view(), Host::default(), |_| Outcome::Done)
        {
            if !steps.is_empty() {
                self.write(&steps, None);
            }
        }
    }
}

fn writes() -> Vec<Value> {
    let mut update = Update::default();
    // The daemon announced itself before the rollout.
    update.run_daemon();
    update.patches.clear();

    update.write(&[Transition::Assign(Some(Assignment::to(CONFIG)))], None);
    update.run_daemon();
    update.write(
        &[Transition::Cordon(true), Transition::Protect(true)],
        Some(true),
    );
    update.write(&[Transition::Fulfil(update.view().desired_drain)], None);
    update.run_daemon();
    let uncordoned = Transition::Fulfil(update.view().desired_drain);
    let uncordon = [
        Transition::Cordon(false),
        Transition::Protect(false),
        uncordoned,
    ];
    update.write(&uncordon, Some(false));
    update.run_daemon();
    update.patches
}

/// Among so many writes, one can use a keep-alive connection just as the server
/// closes it. A merge patch is idempotent, so that one is sent again.
async fn send(fleet: &Fleet, name: &str, write: &Value) -> Result<()> {
    if let Err(error) = fleet.patch(name, write.clone()).await {
        eprintln!("{name}: writing again after: {error:#}");
        fleet.patch(name, write.clone()).await?;
    }
    Ok(())
}

#[derive(Clone)]
pub struct Floor {
    pub time: Duration,
    pub cpu: CpuTimes,
}

/// It has a cluster of its own, since a server that has taken a rollout is slower.
pub async fn measure(nodes: usize) -> Result<Floor> {
    let cluster = fleet::start(nodes, "floor").await?;
    let (fleet, lab) = (&cluster.fleet, &cluster.lab);
    cluster.agent.terminate().await?;
    fleet.set_behaviour("", |daemon| daemon.offline = true);
    let (before, start) = (CpuTimes::read(lab).await?, Instant::now());
    // A write that follows another to the same Node at once finds the server's
    // cache behind, and is computed twice. So each goes to all Nodes in turn.
    for write in writes() {
        stream::iter(fleet.names())
            .map(async |name| send(fleet, &name, &write).await)
            .buffer_unordered(CONCURRENCY)
            .try_collect::<()>()
            .await?;
    }
    Ok(Floor {
        time: start.elapsed(),
        cpu: CpuTimes::read(lab).await?.since(&before),
    })
}

#[cfg(test)]
mod tests {
    use refit_proto::node::keys;

    use super::*;

    #[test]
    fn an_update_is_seven_writes() {
        let writes = writes();
        assert_eq!(writes.len(), 7, "{writes:#?}");
        let last = &writes[6]["metadata"]["annotations"];
        assert_eq!(last[keys::STATE], "Done");
        assert_eq!(last[keys::CURRENT_CONFIG], CONFIG);
    }
}
