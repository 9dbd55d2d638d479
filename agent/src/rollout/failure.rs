//! What a failed request means for the next one.

use std::time::Duration;

/// Honours `Retry-After` only up to this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The server did not do it.
    Refused,
    /// The server did not do it, and wants no requests for this long.
    Overloaded(Duration),
    /// The server may have done it, or may yet.
    Unknown,
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self {
                kind: FailureKind::Unknown,
                message: error.to_string(),
            };
        };
        let asked = status
            .details
            .map_or(0, |details| details.retry_after_seconds);
        let retry_after = Duration::from_secs(asked.max(1).into()).min(MAX_RETRY_AFTER);
        let kind = match status.code {
            429 => FailureKind::Overloaded(retry_after),
            400..500 => FailureKind::Refused,
            _ => FailureKind::Unknown,
        };
        Self {
            kind,
            message: status.message,
        }
    }
}

/// Whether the API server answered with this status code.
pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}
