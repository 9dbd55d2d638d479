//! Instant queries to Prometheus.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::{Client, connect::Connect},
    rt::TokioExecutor,
};
use refit_proto::{api::PrometheusGate, text};
use serde::Deserialize;
use serde_json::Value;

/// An answer of this size has results, so its gate is closed either way.
const ANSWER_LIMIT: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Answer {
    Success {
        data: Data,
        #[serde(default)]
        warnings: Vec<String>,
    },
    Error {
        error: String,
    },
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Value>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
}

/// What the query returns, in short, or `None` if that is nothing.
pub async fn query(gate: &PrometheusGate) -> Result<Option<String>> {
    let escaped: String = gate
        .query
        .bytes()
        .map(|byte| format!("%{byte:02X}"))
        .collect();
    let request = Request::post(format!("{}/api/v1/query", gate.url.trim_end_matches('/')))
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        .body(Full::from(format!("query={escaped}")))?;
    let builder = Client::builder(TokioExecutor::new());
    if gate.url.starts_with("https:") {
        #[allow(
            deprecated,
            reason = "kube's TLS uses ring, and one provider is enough"
        )]
        let roots = HttpsConnectorBuilder::new()
            .with_native_roots()
            .context("no CA certificates; name a bundle in the agent's SSL_CERT_FILE")?;
        ask(
            builder.build(roots.https_only().enable_http1().build()),
            request,
        )
        .await
    } else {
        ask(builder.build_http(), request).await
    }
}

async fn ask<C>(
    client: Client<C, Full<Bytes>>,
    request: Request<Full<Bytes>>,
) -> Result<Option<String>>
where
    C: Connect + Clone + Send + Sync + 'static,
{
    let (head, body) = client.request(request).await?.into_parts();
    let body = Limited::new(body, ANSWER_LIMIT).collect().await;
    let body = body
        .map_err(|error| anyhow!("cannot read the answer: {error}"))?
        .to_bytes();
    interpret(head.status, &body)
}

fn interpret(status: StatusCode, body: &[u8]) -> Result<Option<String>> {
    // Another server's answer is never quoted: the pool's status has more readers than that server.
    match serde_json::from_slice(body) {
        Ok(Answer::Success { data, warnings }) if status.is_success() => {
            let results = data.result.iter().map(describe);
            let found = (!data.result.is_empty()).then(|| text::some_of(results, 2));
            // Thanos and the like answer so when a part of their data is out of reach.
            if let (None, Some(warning)) = (&found, warnings.first()) {
                bail!(
                    "the answer may be partial: {}",
                    text::truncate(warning, 200)
                );
            }
            Ok(found)
        }
        Ok(Answer::Error { error }) => bail!("{error}"),
        _ => bail!("the answer, with status {status}, is not one of Prometheus"),
    }
}

fn describe(result: &Value) -> String {
    let Ok(Series { mut metric }) = Series::deserialize(result) else {
        return "a scalar".to_owned();
    };
    let name = metric.remove("__name__").unwrap_or_default();
    let labels = metric.iter().map(|(key, value)| format!("{key}={value:?}"));
    text::truncate(
        &format!("{name}{{{}}}", labels.collect::<Vec<_>>().join(",")),
        200,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_answer_with_a_warning_opens_no_gate() {
        let answer = |rest: &str| {
            let body = format!(r#"{{"status": "success", "data": {{"result": []}}{rest}}}"#);
            interpret(StatusCode::OK, body.as_bytes())
        };
        assert_eq!(answer(r#", "infos": ["a hint"]"#).unwrap(), None);
        let error = answer(r#", "warnings": ["store 2 is down"]"#).unwrap_err();
        assert_eq!(
            error.to_string(),
            "the answer may be partial: store 2 is down"
        );
    }
}
