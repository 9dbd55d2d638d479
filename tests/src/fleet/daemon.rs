//! Runs a simulated daemon against the API server.

use std::{sync::Arc, time::Duration};

use refit_proto::{
    node::{NodeView, Outcome, Patch, Transition},
    simulated::{Daemon, Disruption, Host},
};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use super::Shared;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// How a simulated daemon handles an update. By default it drains, and then succeeds at once.
#[derive(Clone, Debug, Default)]
pub struct Behaviour {
    /// It stops in the middle of each update, where a real node reboots.
    pub stalled: bool,
    /// It writes nothing.
    pub offline: bool,
    pub disruption: Disruption,
    /// The outcome of each update that changes something, if that is a failure.
    pub failure: Option<Outcome>,
}

/// What one daemon acts on.
#[derive(Clone, Debug, Default)]
pub(super) struct Inputs {
    /// The `resourceVersion` of `view`.
    pub version: u64,
    pub view: NodeView,
    pub behaviour: Behaviour,
}

pub(super) struct DaemonTask {
    pub name: String,
    pub shared: Arc<Shared>,
    pub inputs: watch::Sender<Inputs>,
}

impl DaemonTask {
    pub async fn run(self) {
        let mut daemon = Daemon::default();
        let mut changes = self.inputs.subscribe();
        loop {
            let write = step(&mut daemon, &changes.borrow_and_update());
            match write {
                Some(write) if write.is_empty() => {}
                Some(write) => self.write(&write).await,
                None if changes.changed().await.is_err() => return,
                None => {}
            }
        }
    }

    /// Repeats the write until the API server takes it.
    async fn write(&self, transitions: &[Transition]) {
        let mut changes = self.inputs.subscribe();
        loop {
            let online = changes.wait_for(|inputs| !inputs.behaviour.offline).await;
            if online.map(drop).is_err() {
                return;
            }
            let annotations: Patch = transitions.iter().flat_map(Transition::patch).collect();
            let patch = json!({"metadata": {"annotations": annotations}});
            match self.shared.patch(&self.name, &patch).await {
                Ok(written) => return written.send_to(&self.inputs),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }
}

fn step(daemon: &mut Daemon, inputs: &Inputs) -> Option<Vec<Transition>> {
    let behaviour = &inputs.behaviour;
    if behaviour.offline {
        return None;
    }
    let host = Host {
        disruption: behaviour.disruption,
        stalled: behaviour.stalled,
        // It reads only the Node's metadata, so it believes the agent about the cordon.
        schedulable: false,
    };
    let outcome = |_: &_| behaviour.failure.clone().unwrap_or(Outcome::Done);
    daemon.step(&inputs.view, host, outcome)
}
