//! One request of a check to the API server.

use std::time::Duration;

use anyhow::{Context, Result};

use super::with_timeout;
use crate::machine::credentials;

pub(super) const TIMEOUT: Duration = Duration::from_secs(8);

/// `None` for an object that is missing, or that this node may not see.
pub(super) async fn request<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>> {
    match with_timeout(TIMEOUT, request).await.context(Unanswered)? {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(None),
        answer => Ok(Some(
            answer.map_err(credentials::redact).context(Unanswered)?,
        )),
    }
}

#[derive(Debug, derive_more::Display)]
#[display("the API server failed")]
struct Unanswered;

/// Whether the error is that of a request which the API server did not answer.
pub fn is_unreachable(error: &anyhow::Error) -> bool {
    error.is::<Unanswered>()
}
