//! How a node learns whether it can be reached. The node listens in its probe pod and
//! annotates that pod with a token. The agent then tries to reach the node, and
//! writes what it found on the same pod.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// On a probe pod, from its node: a new value asks for a new [`Testimony`].
pub const REQUEST_ANNOTATION: &str = "refit/witness-request";
/// On a probe pod, from the agent: a [`Testimony`] as JSON.
pub const ANSWER_ANNOTATION: &str = "refit/witness";

/// Where the node listens, at the probe pod's address.
pub const PORT: u16 = 8799;
/// The agent sends this many bytes, and the node then sends as many back. It is several jumbo frames.
pub const LARGE_ANSWER_BYTES: usize = 64 << 10;
/// How long the agent waits for the kubelet, and meanwhile for the pod's whole exchange.
pub const TIMEOUT: Duration = Duration::from_secs(3);

/// Each field but the token has the error, or `None` if the attempt worked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Testimony {
    /// The value of [`REQUEST_ANNOTATION`] that this answers.
    pub token: String,
    /// A new connection from the API server to the kubelet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet_error: Option<String>,
    /// A connection from the agent to the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_error: Option<String>,
    /// The exchange on that connection. It is `None` if there was no connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub large_answer_error: Option<String>,
}
