//! A client that works only while its agent is sure to be the leader.

use std::time::Duration;

use http::Request;
use kube::{Client, client::Body};
use tokio::{
    sync::watch,
    time::{self, Instant},
};
use tower::BoxError;

/// The API server answers, or gives up, within a minute. Silence past that is a dead connection.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(65);

/// The moment until which no other agent can have taken the Lease.
///
/// A task that resumes after a freeze may run before the one that would notice
/// the loss, so every request reads the clock itself.
#[derive(Debug)]
pub struct Fence(watch::Sender<Instant>);

impl Fence {
    pub fn until(deadline: Instant) -> Self {
        Self(watch::Sender::new(deadline))
    }

    pub fn deadline(&self) -> Instant {
        *self.0.borrow()
    }

    pub fn extend(&self, deadline: Instant) {
        self.0.send_replace(deadline);
    }

    /// A client that sends nothing past the deadline, or once the fence is dropped.
    pub fn client(&self, client: &Client) -> Client {
        let (inner, deadline) = (client.clone(), self.0.subscribe());
        let service = tower::service_fn(move |request: Request<Body>| {
            let (inner, deadline) = (inner.clone(), deadline.clone());
            async move {
                if Instant::now() >= *deadline.borrow() {
                    return Err(BoxError::from("this agent no longer holds the Lease"));
                }
                Ok(time::timeout(ANSWER_TIMEOUT, inner.send(request)).await??)
            }
        });
        Client::new(service, client.default_namespace())
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        self.0.send_replace(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    async fn passes(client: &Client) -> bool {
        let write = Request::post("/").body(Vec::new()).unwrap();
        client.request_text(write).await.is_ok()
    }

    #[tokio::test]
    async fn requests_pass_only_before_the_deadline_of_a_living_fence() {
        let accept = async |_| Ok::<_, Infallible>(http::Response::new(Body::empty()));
        let server = Client::new(tower::service_fn(accept), "default");
        let fence = Fence::until(Instant::now());
        let client = fence.client(&server);
        assert!(!passes(&client).await);
        fence.extend(Instant::now() + Duration::from_secs(3600));
        assert!(passes(&client).await);
        drop(fence);
        assert!(!passes(&client).await);
    }
}
