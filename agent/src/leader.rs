//! One term as the leader.

use std::sync::Arc;

use kube::Client;
use tokio::sync::watch;

use crate::{
    backoff::Backoff,
    configs::{self, Caches, Configs},
    context::{Context, SyncError},
    events::Events,
    metrics::Metrics,
    operator,
    platform::Platforms,
    rollout,
    secrets::grants,
    witness,
};

/// Does the leader's work until it is dropped. Nothing carries over from an
/// earlier term, during which another agent may have written.
pub async fn lead(client: Client, metrics: &Arc<Metrics>, platforms: &Platforms) {
    let caches = Caches::start(&client);
    let events = Events::start(client.clone());
    let sync_error = SyncError::default();
    let work = async {
        loop {
            let renders = watch::Sender::default();
            let context = Context {
                client: client.clone(),
                events: events.clone(),
                metrics: metrics.clone(),
                pools: caches.pools.clone(),
                published: caches.published.clone(),
                renders: renders.subscribe(),
                in_use: watch::Sender::default(),
                grants: watch::Sender::default(),
            };
            let configs = Configs::new(&context, &caches, platforms);
            tokio::select! {
                () = configs.run_until_deleted(&renders, &sync_error) => {}
                () = grants::run(&context) => {}
                _ = rollout::run(context.clone()) => return,
            }
            let mut backoff = Backoff::default();
            while let Err(error) = configs::finalize(&client, &caches).await {
                tracing::warn!("{error:#}");
                sync_error.send_replace(Some(format!("{error:#}")));
                backoff.wait().await;
            }
        }
    };
    tokio::select! {
        () = work => {}
        () = operator::report(&client, &caches, platforms, &sync_error) => {}
        () = witness::run(&client) => {}
        () = metrics.follow(caches.pools.clone()) => {}
    }
}
