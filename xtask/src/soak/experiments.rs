//! Counting the nodes that go back outside a trial.

use std::{collections::BTreeSet, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use refit_proto::node::{NodeView, State};

/// Short, so that the watch is back as soon as the API server is.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Each is a node, and the config that it went back from.
#[derive(Default)]
pub struct Experiments(BTreeSet<(String, String)>);

impl Experiments {
    /// Watches the Nodes until it is dropped.
    pub async fn observe(&mut self, client: Client) {
        let nodes = watcher(Api::<Node>::all(client), Default::default());
        let mut nodes = nodes.applied_objects().boxed();
        while let Some(event) = nodes.next().await {
            match event {
                Ok(node) => self.note(&node),
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }

    fn note(&mut self, node: &Node) {
        let view = NodeView::read(node.annotations());
        let had_ended = view.assignment.is_some() && view.assignment == view.ended;
        if view.go_back.is_none() || view.state != Some(State::Working) || !had_ended {
            return;
        }
        let config = view.desired().unwrap_or_default().to_owned();
        if self.0.insert((node.name_any(), config)) {
            let cause = view.unhealthy.map(|found| found.to_string());
            let (name, cause) = (node.name_any(), cause.unwrap_or_default());
            println!("    {name} goes back outside a trial. {cause}");
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn nodes(&self) -> BTreeSet<&str> {
        self.0.iter().map(|(node, _)| node.as_str()).collect()
    }
}
