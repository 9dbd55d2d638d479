//! Two DaemonSets that are never quiet: one rolls out, and the pods of the other crash.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Pod};
use kube::Api;
use refit_tests::{Lab, eventually, lab::PAUSE_IMAGE};
use serde_json::json;

const ROLLING: &str = "rolling";
const CRASHING: &str = "crashing";
const CRASH_CODE: i32 = 7;

/// The least time between two rollouts.
const PACE: Duration = Duration::from_secs(10);
/// The kubelet waits ever longer to restart a pod that crashes, so these are
/// replaced after so many turns.
const TURNS_OF_A_CRASHING_POD: u32 = 12;

#[derive(Default)]
pub struct Workloads {
    /// The rollouts that have reached every node.
    pub rollouts: u32,
    /// The containers that were seen to have crashed.
    pub crashes: BTreeSet<String>,
    /// How often the DaemonSets could not be read or changed.
    pub failed_turns: u32,
}

fn daemon_set(name: &str, version: u32) -> String {
    let work = match name {
        CRASHING => "$((RANDOM % 40 + 3))",
        _ => "inf",
    };
    let script = format!("trap exit TERM; /busybox sleep {work} & wait; exit {CRASH_CODE}");
    let labels = json!({"app": name});
    let object = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"rollingUpdate": {"maxUnavailable": "50%"}},
            "template": {
                "metadata": {"labels": labels, "annotations": {"version": version.to_string()}},
                "spec": {
                    "automountServiceAccountToken": false,
                    "containers": [{
                        "name": name,
                        "image": PAUSE_IMAGE,
                        "command": ["/busybox", "sh", "-c", script],
                    }],
                },
            },
        },
    });
    object.to_string()
}

async fn is_rolled_out(lab: &Lab, name: &str) -> Result<bool> {
    let found: DaemonSet = Api::default_namespaced(lab.client()).get(name).await?;
    let status = found.status.unwrap_or_default();
    let wanted = status.desired_number_scheduled;
    Ok(status.observed_generation == found.metadata.generation
        && wanted > 0
        && status.updated_number_scheduled == Some(wanted))
}

impl Workloads {
    pub async fn start(lab: &Lab) -> Result<Self> {
        for name in [CRASHING, ROLLING] {
            lab.apply(&daemon_set(name, 0)).await?;
            eventually(name, async || {
                ensure!(is_rolled_out(lab, name).await?, "it lacks pods");
                Ok(())
            })
            .await?;
        }
        Ok(Self::default())
    }

    pub async fn keep_busy(&mut self, lab: &Lab) -> Infallible {
        let (mut pace, mut turn) = (tokio::time::interval(PACE), 0);
        loop {
            pace.tick().await;
            turn += 1;
            // The API server may be away.
            self.failed_turns += u32::from(self.take_turn(lab, turn).await.is_err());
        }
    }

    async fn take_turn(&mut self, lab: &Lab, turn: u32) -> Result<()> {
        self.count_crashes(lab).await?;
        if is_rolled_out(lab, ROLLING).await? {
            self.rollouts += u32::from(turn > 1);
            lab.apply(&daemon_set(ROLLING, turn)).await?;
        }
        if turn.is_multiple_of(TURNS_OF_A_CRASHING_POD) {
            lab.apply(&daemon_set(CRASHING, turn)).await?;
        }
        Ok(())
    }

    async fn count_crashes(&mut self, lab: &Lab) -> Result<()> {
        let api = Api::<Pod>::default_namespaced(lab.client());
        let pods = api.list(&Default::default()).await?.items.into_iter();
        let containers = pods.filter_map(|pod| pod.status?.container_statuses);
        let states = containers.flatten().flat_map(|c| [c.state, c.last_state]);
        let ends = states.filter_map(|state| state?.terminated);
        let crashes = ends.filter(|end| end.exit_code == CRASH_CODE);
        self.crashes.extend(crashes.filter_map(|c| c.container_id));
        Ok(())
    }
}
