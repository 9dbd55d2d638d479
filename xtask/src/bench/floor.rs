//! The protocol's seven writes for each node, with no agent, no budget and no waiting.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use refit_proto::node::{
    Assignment, Drain, DrainRequest, NodeView, Outcome, Patch, Phase, Transition,
};
use refit_tests::fleet::{CONCURRENCY, Fleet};
use serde_json::{Value, json};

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

/// The agent must be stopped.
pub async fn measure(fleet: &Fleet) -> Result<Duration> {
    fleet.behave("", |daemon| daemon.cut_off = true);
    let writes = writes();
    let start = Instant::now();
    let update = async |name: String| {
        for write in &writes {
            fleet.patch(&name, write.clone()).await?;
        }
        anyhow::Ok(())
    };
    stream::iter(fleet.names())
        .map(update)
        .buffer_unordered(CONCURRENCY)
        .try_collect::<()>()
        .await?;
    Ok(start.elapsed())
}
