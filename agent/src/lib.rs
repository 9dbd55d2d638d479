//! Refit's control-plane agent.
//!
//! Replicas compete for a `lease`. For each term, the `leader` starts fresh
//! caches and runs three things on them: `configs` turns sources into each
//! pool's target, `rollout` moves nodes there, and `operator` reports on both.
//! `secrets` keeps copies of the Secrets that targets name, for their nodes alone.
//! `witness` tells a node whether it can be reached.

mod backoff;
mod cache;
mod configs;
mod context;
mod events;
mod leader;
mod lease;
pub mod metrics;
mod operator;
pub mod options;
mod platform;
mod rollout;
mod secrets;
mod server;
mod witness;

/// The parser of the `Accept` header, for the fuzzer.
pub use server::negotiate;

use std::{env, process, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::CommandFactory;
use jiff::Timestamp;
use kube::Client;
use refit_support::{
    cluster,
    metrics::Registry,
    monitoring::{self, Readiness},
    proxy::Proxies,
    shutdown,
};
use tokio::time::timeout;

use crate::{lease::Candidate, metrics::Metrics, options::Options, platform::Platforms};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Well within a pod's grace period. A Lease that is not released expires.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// The command line, for completions and the reference.
pub fn command() -> clap::Command {
    Options::command()
}

/// Runs until the process is asked to stop.
pub async fn run(options: Options) -> Result<()> {
    let stop = shutdown::requested()?;
    let mut config = cluster::config(
        options.kubeconfig.as_deref(),
        None,
        &Proxies::of_this_process(),
    )?;
    // kube would sit for minutes on an eviction that a budget refuses, and
    // would repeat a write after the Lease is lost.
    config.default_retry = false;
    let client = Client::try_from(config).context("cannot set up a client for the cluster")?;

    let mut registry = Registry::default();
    let metrics = Arc::new(Metrics::register(&mut registry));
    let readiness = Readiness::default();
    if let Some(address) = options.listen {
        monitoring::serve(address, registry, readiness.clone()).await?;
    }

    if let (Some(address), Some(certificate), Some(key), Some(tokens)) = (
        options.serve_configs,
        options.tls_cert,
        options.tls_key,
        options.token_file,
    ) {
        let secrets = server::Secrets {
            certificate,
            key,
            tokens,
        };
        server::serve(address, secrets, client.clone()).await?;
    }

    let identity = identity();
    tracing::info!(version = VERSION, identity, "starting");
    let candidate = Candidate::new(client.clone(), identity, options.lease_duration);
    let platforms = Platforms(options.platforms);
    let terms = async {
        loop {
            let fence = candidate.acquire(&readiness).await;
            tracing::info!("leading");
            metrics.leader.set(1);
            tokio::select! {
                biased;
                () = candidate.hold(&fence) => tracing::warn!("lost the Lease; writing no more"),
                () = leader::lead(fence.client(&client), &metrics, &platforms) => {}
            }
            metrics.step_down();
        }
    };
    tokio::select! {
        biased;
        () = stop => tracing::info!("stopping"),
        () = terms => {}
    }
    if !matches!(
        timeout(RELEASE_TIMEOUT, candidate.release()).await,
        Ok(Ok(()))
    ) {
        tracing::warn!("cannot release the Lease; it will expire");
    }
    Ok(())
}

/// Differs for each process, so that a restarted agent never takes a live claim for its own.
fn identity() -> String {
    let name = env::var("POD_NAME").unwrap_or_else(|_| format!("pid-{}", process::id()));
    format!("{name}_{:x}", Timestamp::now().as_nanosecond())
}
