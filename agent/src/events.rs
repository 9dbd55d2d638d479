//! Kubernetes Events, written in the background so that no decision waits for one.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use kube::{Api, Client, api::PostParams};
use refit_proto::api::names;
use refit_support::event::{self, Kind};
use tokio::sync::mpsc;

/// Past this many unwritten Events, further ones are only logged.
const QUEUE: usize = 512;
/// So much of the queue is kept from the routine Events of single nodes, which
/// in a large rollout would leave no room for a failure.
const RESERVED: usize = QUEUE / 2;
/// A refusal is most often the API server shedding load.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Logs what happened to a cluster-scoped object, and records it there.
#[derive(Clone, Debug)]
pub struct Events(mpsc::Sender<Box<Event>>);

impl Events {
    /// Starts the writer, which ends with the last clone.
    pub fn start(client: Client) -> Self {
        let (sender, mut queue) = mpsc::channel::<Box<Event>>(QUEUE);
        let api = Api::<Event>::namespaced(client, event::NAMESPACE);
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
        self.record(Kind::Normal, object, reason, message.as_ref());
    }

    pub fn warning(&self, object: ObjectReference, reason: &str, message: impl AsRef<str>) {
        self.record(Kind::Warning, object, reason, message.as_ref());
    }

    fn record(&self, level: Kind, object: ObjectReference, reason: &str, message: &str) {
        let source = EventSource {
            component: Some(names::AGENT.to_owned()),
            host: None,
        };
        let event = event::new(source, level, object, reason, message);
        let ObjectReference { kind, name, .. } = &event.involved_object;
        let message = event.message.as_deref().unwrap_or_default();
        match level {
            Kind::Normal => tracing::info!(kind, name, reason, "{message}"),
            Kind::Warning => tracing::warn!(kind, name, reason, "{message}"),
        }
        let routine = level == Kind::Normal && kind.as_deref() == Some("Node");
        if (routine && self.0.capacity() <= RESERVED) || self.0.try_send(event.into()).is_err() {
            tracing::debug!(reason, "too many Events wait; this one is only logged");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_assignments_leaves_room_for_a_warning() {
        let (sender, mut queue) = mpsc::channel(QUEUE);
        let events = Events(sender);
        let node = || ObjectReference {
            kind: Some("Node".to_owned()),
            ..ObjectReference::default()
        };
        (0..QUEUE).for_each(|_| events.normal(node(), "ConfigAssigned", ""));
        events.warning(node(), "DrainBlocked", "");
        let last = std::iter::from_fn(|| queue.try_recv().ok()).last();
        assert_eq!(last.unwrap().reason.unwrap(), "DrainBlocked");
    }
}
