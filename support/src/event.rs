//! Events about Nodes and Refit's kinds. They are in the core group, the only
//! one where a kubelet may create them.

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use refit_proto::text;

/// Where the Events of objects with no namespace go.
pub const NAMESPACE: &str = "default";
/// What `events.k8s.io` allows in a note.
const MESSAGE_LIMIT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Normal,
    Warning,
}

/// An Event that happens now. Its message is escaped and cut.
pub fn new(
    source: EventSource,
    kind: Kind,
    object: ObjectReference,
    reason: &str,
    message: &str,
) -> Event {
    let now = Some(Time(Timestamp::now()));
    Event {
        metadata: ObjectMeta {
            generate_name: Some("refit-".to_owned()),
            ..ObjectMeta::default()
        },
        involved_object: object,
        type_: Some(format!("{kind:?}")),
        reason: Some(reason.to_owned()),
        message: Some(text::truncate(&text::printable(message), MESSAGE_LIMIT)),
        source: Some(source),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    }
}
