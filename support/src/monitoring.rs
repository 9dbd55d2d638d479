//! `/metrics`, `/healthz` and `/readyz`.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result};
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};

use crate::metrics::Registry;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What `/readyz` answers. It starts as not ready, and clones share it.
#[derive(Clone, Debug, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set(&self, ready: bool) {
        self.0.store(ready, Ordering::Relaxed);
    }

    fn answer(&self) -> (StatusCode, &'static str) {
        if self.0.load(Ordering::Relaxed) {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        }
    }
}

/// Listens on `address`, and answers in the background for as long as the runtime lives.
pub async fn serve(address: SocketAddr, registry: Registry, readiness: Readiness) -> Result<()> {
    let listener = crate::listener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    tracing::info!(address = %listener.local_addr()?, "serving metrics and health checks");
    let registry = Arc::new(registry);
    let metrics = move || async move {
        let text = registry.encode().or(Err(StatusCode::INTERNAL_SERVER_ERROR));
        text.map(|text| ([(CONTENT_TYPE, OPEN_METRICS)], text))
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(move || async move { readiness.answer() }));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
