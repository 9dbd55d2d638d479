//! `--serve-configs`: Ignition for nodes at their first boot.
//!
//! It reads the API server for each request and writes nothing, so a standby serves too.

mod first_boot;
mod secrets;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::response::{IntoResponse, Response};
use http::{
    Method, Request, StatusCode,
    header::{ACCEPT, ALLOW, AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::{Api, Client};
use refit_proto::api::{MachineConfig, MachineConfigPool, names::is_object_name};
use tokio::{
    net::TcpStream,
    sync::Semaphore,
    task,
    time::{sleep, timeout},
};

pub use first_boot::negotiate;
pub use secrets::Secrets;

/// Unauthenticated clients can connect, and the agent needs its memory and descriptors for the rollout.
const CONNECTIONS: usize = 128;
/// For the handshake, and again for the request's headers.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Enough for the largest config on a slow link.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(120);

struct Server {
    secrets: Secrets,
    client: Client,
    /// A rack that boots at once must not have a decoded config for each machine in memory.
    preparing: Semaphore,
}

/// Checks the secrets, listens, and answers in the background.
pub async fn serve(address: SocketAddr, secrets: Secrets, client: Client) -> Result<()> {
    secrets.acceptor()?;
    secrets.tokens()?;
    let listener = refit_support::listener::bind(address).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on {address}; choose another with --serve-configs")
    })?;
    tracing::info!(address = %listener.local_addr()?, "serving configs");
    let server = Arc::new(Server {
        secrets,
        client,
        preparing: Semaphore::new(2),
    });
    let slots = Arc::new(Semaphore::new(CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let server = server.clone();
                    tokio::spawn(timeout(CONNECTION_TIMEOUT, async move {
                        server.handle_connection(stream, peer).await;
                        drop(slot);
                    }));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    });
    Ok(())
}

impl Server {
    async fn handle_connection(&self, stream: TcpStream, peer: SocketAddr) {
        let acceptor = match self.secrets.acceptor() {
            Ok(acceptor) => acceptor,
            Err(error) => return tracing::error!("{error:#}"),
        };
        let answer = service_fn(|request| async move {
            let response = self.answer(request, peer).await.unwrap_or_else(|error| {
                tracing::warn!(%peer, "cannot serve a config: {error:#}");
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "try again; the agent's log has the cause\n",
                )
                    .into_response()
            });
            Ok::<_, Infallible>(response)
        });
        let exchange = async {
            let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new())
                .header_read_timeout(HANDSHAKE_TIMEOUT)
                .keep_alive(false)
                .max_buf_size(16 << 10);
            anyhow::Ok(http.serve_connection(TokioIo::new(stream), answer).await?)
        };
        if let Err(error) = exchange.await {
            tracing::debug!(%peer, %error, "a connection failed");
        }
    }

    async fn answer(&self, request: Request<Incoming>, peer: SocketAddr) -> Result<Response> {
        let refuse =
            |status: StatusCode, why: &str| Ok((status, format!("{why}\n")).into_response());
        let header = |name| {
            request
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
        };
        if request.uri().path() == "/healthz" {
            return Ok("ok\n".into_response());
        }
        if !self.secrets.tokens()?.accepts(header(AUTHORIZATION)) {
            let why = "send the header `Authorization: Bearer TOKEN`\n";
            return Ok((
                StatusCode::UNAUTHORIZED,
                [(WWW_AUTHENTICATE, "Bearer")],
                why,
            )
                .into_response());
        }
        let Some(name) = request
            .uri()
            .path()
            .strip_prefix("/config/")
            .filter(|name| is_object_name(name))
        else {
            return refuse(StatusCode::NOT_FOUND, "ask for /config/POOL");
        };
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Ok((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD")]).into_response());
        }
        let Some(minor) = first_boot::negotiate(header(ACCEPT)) else {
            return refuse(StatusCode::NOT_ACCEPTABLE, "only Ignition 3 is served");
        };

        let _permit = self.preparing.acquire().await?;
        let pools = Api::<MachineConfigPool>::all(self.client.clone());
        let Some(pool) = pools.get_opt(name).await? else {
            return refuse(StatusCode::NOT_FOUND, "there is no such pool");
        };
        // Ignition tries again after any 5xx.
        let Some(config) = first_boot::proven_config(&pool) else {
            return refuse(
                StatusCode::SERVICE_UNAVAILABLE,
                "the pool has no good config yet",
            );
        };
        let rendered = Api::<MachineConfig>::all(self.client.clone())
            .get(config)
            .await?;
        let body = task::spawn_blocking(move || first_boot::ignition(rendered, minor)).await??;
        tracing::info!(%peer, pool = name, config, "served a config");
        let headers = [
            (CONTENT_TYPE, "application/json"),
            (CACHE_CONTROL, "no-store"),
        ];
        Ok((headers, body.to_string()).into_response())
    }
}
