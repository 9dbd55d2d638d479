//! Kubernetes Events, written in the background so that no decision waits for one.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{Api, Client, api::PostParams};
use refit_proto::{api::names, text};
use tokio::sync::mpsc;

/// Past this many unwritten Events, further ones are only logged.
const QUEUE: usize = 512;
/// What `events.k8s.io` allows in a note.
const MESSAGE_LIMIT: usize = 1024;
/// A refusal is most often the API server shedding load.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Logs what happened to a cluster-scoped object, and records it there.
#[derive(Clone, Debug)]
pub struct Events(mpsc::Sender<Box<Event>>);

impl Events {
    /// Starts the writer, which ends with the last clone.
    pub fn start(client: Client) -> Self {
        let (sender, mut queue) = mpsc::channel::<Box<Event>>(QUEUE);
        let api = Api::<Event>::namespaced(client, "default");
        tokio::spawn(async move {
            while let Some(event) = queue.recv().await {
                if let Err(error) = api.create(&PostParams::default(), &event).await {
                    tracing::warn!(%error, "cannot record an Event");
                    if queue.is_closed() {
                        break;
                    }
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        });
        Self(sender)
    }

    pub fn normal(&self, object: ObjectReference, reason: &str, message: impl AsRef<str>) {
        let message = bounded(message.as_ref());
        tracing::info!(kind = object.kind, name = object.name, reason, "{message}");
        self.record("Normal", object, reason, message);
    }

    pub fn warning(&self, object: ObjectReference, reason: &str, message: impl AsRef<str>) {
        let message = bounded(message.as_ref());
        tracing::warn!(kind = object.kind, name = object.name, reason, "{message}");
        self.record("Warning", object, reason, message);
    }

    fn record(&self, kind: &str, object: ObjectReference, reason: &str, message: String) {
        let now = Time(Timestamp::now());
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some("refit-".to_owned()),
                ..ObjectMeta::default()
            },
            involved_object: object,
            type_: Some(kind.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message),
            source: Some(EventSource {
                component: Some(names::AGENT.to_owned()),
                host: None,
            }),
            count: Some(1),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            ..Event::default()
        };
        if self.0.try_send(Box::new(event)).is_err() {
            tracing::debug!(
                reason,
                "too many Events are waiting; this one is only logged"
            );
        }
    }
}

fn bounded(message: &str) -> String {
    text::truncate(&text::printable(message), MESSAGE_LIMIT)
}
