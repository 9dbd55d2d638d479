//! Has the API server open a new connection to a pod's kubelet.
//!
//! A request for logs may travel on a connection from before the update. A port forward
//! upgrades its connection, so the API server dials anew. No stream is opened on it.

use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::{Client, client::Body, core::Status};
use refit_proto::{api::names::PROBE_NAMESPACE, node::witness::TIMEOUT, text};
use tokio::time::timeout;

const BODY_LIMIT: usize = 16 << 10;
const MESSAGE_LIMIT: usize = 300;

/// Why the kubelet was not reached, if it was not. An error says nothing about the node.
pub async fn reach(client: &Client, pod: &str) -> kube::Result<Option<String>> {
    let path = format!("/api/v1/namespaces/{PROBE_NAMESPACE}/pods/{pod}/portforward");
    let request = Request::post(path)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "SPDY/3.1")
        .header("X-Stream-Protocol-Version", "portforward.k8s.io")
        .body(Body::empty())
        .map_err(kube::Error::HttpError)?;
    let Ok(response) = timeout(TIMEOUT, client.send(request)).await else {
        let seconds = TIMEOUT.as_secs();
        return Ok(Some(format!("the API server got no answer in {seconds}s")));
    };
    let response = response?;
    let code = response.status();
    if code == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(None);
    }
    let body = Limited::new(response.into_body(), BODY_LIMIT).collect();
    let body = timeout(TIMEOUT, body).await.ok().and_then(Result::ok);
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    let message = read_failure(code, &body)?;
    // A node chooses the address that the API server dials, and so must not see what came from there.
    tracing::warn!(pod, "the API server does not reach the kubelet: {message}");
    Ok(Some(format!(
        "the API server says {code}, and the agent's log has the cause"
    )))
}

/// The API server refuses with a `Status`, and passes on a kubelet's refusal as plain text.
fn read_failure(code: StatusCode, body: &[u8]) -> kube::Result<String> {
    let status = serde_json::from_slice::<Status>(body).ok();
    let message = match status {
        Some(status) if code.is_client_error() => {
            return Err(kube::Error::Api(status.with_code(code.as_u16()).boxed()));
        }
        None if code == StatusCode::TOO_MANY_REQUESTS => {
            let status = Status::failure("the API server is busy", "TooManyRequests");
            return Err(kube::Error::Api(status.with_code(code.as_u16()).boxed()));
        }
        Some(status) => status.message,
        None => String::from_utf8_lossy(body).trim().to_owned(),
    };
    Ok(text::truncate(&text::printable(&message), MESSAGE_LIMIT))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    async fn result_of(code: u16, body: &'static str) -> Result<Option<String>, ()> {
        let server = tower::service_fn(move |_| async move {
            let response = http::Response::builder().status(code);
            Ok::<_, Infallible>(response.body(Body::from(body.as_bytes().to_vec())).unwrap())
        });
        let client = Client::new(server, "default");
        reach(&client, "probe").await.map_err(drop)
    }

    #[tokio::test]
    async fn only_what_lies_behind_the_api_server_counts_against_the_node() {
        let forbidden = r#"{"kind":"Status","message":"the agent may not","code":403}"#;
        let undialled = r#"{"kind":"Status","message":"error dialing backend","code":500}"#;
        for (code, body, expected) in [
            (101, "", Ok(None)),
            (500, undialled, Ok(Some("500 Internal Server Error"))),
            (401, "no\n", Ok(Some("401 Unauthorized"))),
            (403, forbidden, Err(())),
            (429, "Too many requests", Err(())),
        ] {
            let expected = expected.map(|error| {
                error.map(|expected| {
                    format!("the API server says {expected}, and the agent's log has the cause")
                })
            });
            assert_eq!(result_of(code, body).await, expected, "{code} {body}");
        }
    }
}
