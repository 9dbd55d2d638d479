//! Tells nodes whether they can be reached, which no node can find out by itself.
//!
//! A node asks through an annotation on its probe pod (`request`). The agent then tries
//! the node's `kubelet` and its `pod`, and writes the result on the same pod.

mod kubelet;
mod pod;
mod request;

use std::{collections::HashMap, pin::pin, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::watcher::{self, Event},
};
use refit_proto::{
    api::names::{self, PROBE_NAMESPACE},
    node::witness::{ANSWER_ANNOTATION, Testimony},
};
use serde_json::json;
use tokio::{
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
};

use self::request::Request;
use crate::{backoff::Backoff, cache};

/// How many nodes are tried at once. One that cannot be reached keeps its place for seconds.
const CONCURRENCY: usize = 32;
/// With the pauses between them, these outlast a restart of the API server.
const TRIES: usize = 10;

struct Witness {
    client: Client,
    pods: Api<Pod>,
    permits: Semaphore,
}

/// Answers requests until it is dropped.
pub async fn run(client: &Client) {
    let witness = Arc::new(Witness {
        client: client.clone(),
        pods: Api::namespaced(client.clone(), PROBE_NAMESPACE),
        permits: Semaphore::new(CONCURRENCY),
    });
    let mut events = pin!(cache::events(
        witness.pods.clone(),
        watcher::Config::default()
    ));
    let mut tasks = JoinSet::new();
    // By the pod's name, so that a node has one attempt under way however often it asks.
    let mut started = HashMap::<String, (Request, AbortHandle)>::new();
    while let Some(event) = events.next().await {
        while tasks.try_join_next().is_some() {}
        let (name, request) = match event {
            Event::Apply(pod) | Event::InitApply(pod) => (pod.name_any(), Request::of(&pod)),
            Event::Delete(pod) => (pod.name_any(), None),
            Event::Init => {
                started.drain().for_each(|(_, (_, task))| task.abort());
                continue;
            }
            Event::InitDone => continue,
        };
        if started.get(&name).map(|(known, _)| known) == request.as_ref() {
            continue;
        }
        if let Some((_, task)) = started.remove(&name) {
            task.abort();
        }
        if let Some(request) = request {
            let task = tasks.spawn(witness.clone().answer(request.clone()));
            started.insert(name, (request, task));
        }
    }
}

/// Whether the pod is gone, or another has taken its name.
fn is_gone(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409 | 422))
}

impl Witness {
    async fn answer(self: Arc<Self>, request: Request) {
        let mut backoff = Backoff::default();
        for tries in 1..=TRIES {
            match self.try_once(&request).await {
                Ok(()) => return,
                Err(error) if is_gone(&error) => return,
                Err(error) if tries == TRIES => {
                    tracing::warn!(pod = request.pod, %error, "cannot answer a probe pod");
                }
                Err(_) => backoff.wait().await,
            }
        }
    }

    async fn try_once(&self, request: &Request) -> kube::Result<()> {
        let _permit = self.permits.acquire().await;
        let (kubelet_error, reached) = tokio::join!(
            kubelet::reach(&self.client, &request.pod),
            pod::reach(&request.address)
        );
        let (pod_error, large_answer_error) = match reached {
            Ok(()) => (None, None),
            Err(pod::Failure::Connection(why)) => (Some(why), None),
            Err(pod::Failure::Exchange(why)) => (None, Some(why)),
        };
        let testimony = Testimony {
            token: request.token.clone(),
            kubelet_error: kubelet_error?,
            pod_error,
            large_answer_error,
        };
        let annotations = json!({ ANSWER_ANNOTATION: json!(testimony).to_string() });
        let patch = json!({ "metadata": { "uid": request.uid, "annotations": annotations } });
        let params = PatchParams::apply(names::AGENT);
        let patch = Patch::Merge(patch);
        let written = self.pods.patch(&request.pod, &params, &patch).await;
        written.map(drop)
    }
}
