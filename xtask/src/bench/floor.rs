//! The protocol's seven writes for each node, with no agent, no budget and no waiting.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use refit_proto::node::{
    Assignment, Drain, DrainRequest, NodeView, Outcome, Patch, Phase, Transition,
};
use refit_tests::fleet::{CONCURRENCY, Fleet};
use serde_json::{Value, json};

use super::{fleet, meters::Spent};

const CONFIG: &str = "rendered-worker-ffffffffffffffffffffffffffffffff";

fn writes() -> [Value; 7] {
    let request = |verb| DrainRequest {
        verb,
        config: CONFIG.to_owned(),
    };
    let (drain, uncordon) = (request(Drain::Drain), request(Drain::Uncordon));
    let write = |steps: &[Transition]| {
        let annotations: Patch = steps
            .iter()
            .flat_map(|step| step.patch(&NodeView::default()))
            .collect();
        json!({"metadata": {"annotations": annotations}})
    };
    let cordon = |set: bool, fulfilled: Option<DrainRequest>| {
        let mut steps = vec![Transition::Cordon(set), Transition::Protect(set)];
        steps.extend(fulfilled.map(|request| Transition::Fulfil(Some(request))));
        let mut patch = write(&steps);
        patch["spec"] = json!({"unschedulable": set});
        patch
    };
    let (assignment, current) = (Assignment::to(CONFIG), Some(CONFIG.to_owned()));
    [
        write(&[Transition::Assign(Some(assignment.clone()))]),
        write(&[
            Transition::Work(Phase::Draining),
            Transition::Request(drain.clone()),
        ]),
        cordon(true, None),
        write(&[Transition::Fulfil(Some(drain))]),
        write(&[
            Transition::Work(Phase::Uncordoning),
            Transition::Request(uncordon.clone()),
        ]),
        cordon(false, Some(uncordon)),
        write(&[Transition::End {
            assignment,
            outcome: Outcome::Done,
            current,
        }]),
    ]
}

/// Among so many writes, one can meet a kept connection just as the server
/// closes it. A merge does the same twice, so that one is sent again.
async fn send(fleet: &Fleet, name: &str, write: &Value) -> Result<()> {
    if let Err(error) = fleet.patch(name, write.clone()).await {
        eprintln!("{name}: writing again after: {error:#}");
        fleet.patch(name, write.clone()).await?;
    }
    Ok(())
}

pub struct Floor {
    pub time: Duration,
    pub spent: Spent,
}

/// It has a cluster of its own, since a server that has taken a rollout is slower.
pub async fn measure(nodes: usize) -> Result<Floor> {
    let cluster = fleet::adopted(nodes, "floor").await?;
    let (fleet, lab) = (&cluster.fleet, &cluster.lab);
    cluster.agent.terminate().await?;
    fleet.behave("", |daemon| daemon.cut_off = true);
    let (before, start) = (Spent::read(lab).await?, Instant::now());
    // A write that follows another to the same Node at once finds the server's
    // cache behind, and is worked out twice. So each goes to all Nodes in turn.
    for write in writes() {
        stream::iter(fleet.names())
            .map(async |name| send(fleet, &name, &write).await)
            .buffer_unordered(CONCURRENCY)
            .try_collect::<()>()
            .await?;
    }
    Ok(Floor {
        time: start.elapsed(),
        spent: Spent::read(lab).await?.since(&before),
    })
}
