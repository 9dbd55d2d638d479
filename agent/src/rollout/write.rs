//! Writes to Nodes. Each applies only to the version that was looked at, so a
//! stale cache or a former leader cannot overwrite what it has not seen.

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
};
use refit_proto::{api::names, rollout};
use refit_support::requests;
use serde_json::Value;

use super::{
    failure::has_code,
    slim::{PAGE_SIZE, SlimNode},
};

/// How many writes to Nodes are under way at most.
pub const CONCURRENCY: usize = 12;
const RELEASE_TRIES: usize = 10;

/// The API server's answer to a write.
#[derive(Debug)]
pub enum Written {
    Applied(SlimNode),
    /// The Node had changed, and now is this.
    Outdated(SlimNode),
    Gone,
}

pub async fn patch(api: &Api<SlimNode>, name: &str, patch: &Value) -> kube::Result<Written> {
    let params = PatchParams::apply(names::AGENT);
    let written = match api.patch(name, &params, &Patch::Merge(patch)).await {
        Err(error) if has_code(&error, 409) => api.get(name).await.map(Written::Outdated),
        result => result.map(Written::Applied),
    };
    match written {
        Err(error) if has_code(&error, 404) => Ok(Written::Gone),
        written => written,
    }
}

/// Lifts Refit's cordons and marks from every node. No rollout may be running.
pub async fn release(client: &Client) -> Result<()> {
    let api = Api::<SlimNode>::all(client.clone());
    requests::pages(&api, ListParams::default().limit(PAGE_SIZE))
        .map_ok(|page| stream::iter(page).map(Ok))
        .try_flatten()
        .try_for_each_concurrent(CONCURRENCY, |node| release_one(&api, node))
        .await
}

async fn release_one(api: &Api<SlimNode>, mut node: SlimNode) -> Result<()> {
    let name = node.state.name.clone();
    for _ in 0..RELEASE_TRIES {
        let edit = rollout::release(&node.state);
        if edit.is_empty() {
            return Ok(());
        }
        let version = node.metadata.resource_version.unwrap_or_default();
        let written = patch(api, &name, &edit.patch(&version)).await;
        match written.with_context(|| format!("cannot write to node {name}"))? {
            Written::Outdated(newer) => node = newer,
            Written::Applied(_) | Written::Gone => return Ok(()),
        }
    }
    bail!("node {name} keeps changing")
}
