//! Many pools that share many MachineConfigs: the agent's memory, and how soon a change is every pool's target.

use std::{
    collections::BTreeMap,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, PartialObjectMeta, Patch, PatchParams, PostParams, WatchParams},
    core::{Request, WatchEvent},
};
use refit_proto::api::{Condition, MachineConfig, MachineConfigPool, Readiness, names};
use refit_tests::{
    Lab, eventually_within,
    fleet::{Fleet, POOL_LABEL, SimNode},
    lab::Options,
    manifests,
};
use serde_json::json;

use super::usage;

const POOLS: usize = 50;
const CONFIGS: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(20 * 60);

type PoolMeta = PartialObjectMeta<MachineConfigPool>;

fn pool_name(n: usize) -> String {
    format!("pool-{n:02}")
}

fn config(name: &str, role: &str, change: u32) -> Result<MachineConfig> {
    let text = format!(
        "change = {change}\n{}",
        "a-setting = its-value\n".repeat(10)
    );
    let manifest = manifests::files(name, &[(&format!("/etc/bench/{name}"), &text)]);
    let mut config: MachineConfig = serde_saphyr::from_str(&manifest)?;
    config
        .labels_mut()
        .insert(names::ROLE_LABEL.into(), role.into());
    Ok(config)
}

/// Each pool has one node and one config of its own, so that no two render alike.
async fn populate(lab: &Lab) -> Result<Fleet> {
    let (configs, params) = (&Api::all(lab.client()), &PostParams::default());
    let shared = (0..CONFIGS).map(|n| config(&format!("50-shared-{n:04}"), "shared", 0));
    let own = (0..POOLS)
        .map(pool_name)
        .map(|name| config(&format!("60-{name}"), &name, 0));
    let created = stream::iter(shared.chain(own))
        .map(async |config| anyhow::Ok(configs.create(params, &config?).await.map(drop)?));
    created.buffer_unordered(8).try_collect::<()>().await?;
    let fleet = Fleet::new(lab.admin().client()?);
    for name in (0..POOLS).map(pool_name) {
        let roles = json!({"key": names::ROLE_LABEL, "operator": "In", "values": ["shared", name]});
        let spec = json!({
            "machineConfigSelector": {"matchExpressions": [roles]},
            "nodeSelector": {"matchLabels": {POOL_LABEL: name}},
        });
        let pool = MachineConfigPool::new(&name, serde_json::from_value(spec)?);
        Api::all(lab.client()).create(params, &pool).await?;
        fleet
            .add([SimNode::named(&name).label(POOL_LABEL, &name)])
            .await?;
    }
    Ok(fleet)
}

/// Waits until all pools have rolled the source out.
async fn rolled_out(lab: &Lab, name: &str) -> Result<()> {
    eventually_within(TIMEOUT, "the rollout", async || {
        let config = Api::<MachineConfig>::all(lab.client()).get(name).await?;
        let status = config.status.context("no status")?;
        let is_ready = Condition::holding(&status.conditions, Readiness::READY).is_some();
        ensure!(
            is_ready && status.observed_generation == config.metadata.generation,
            "{status:?}"
        );
        Ok(())
    })
    .await
}

/// The time from a change of one shared config until every pool has a new target.
async fn retarget(lab: &Lab, name: &str, change: u32) -> Result<Duration> {
    let pools = Api::<PoolMeta>::all(lab.client());
    let listed = pools.list(&ListParams::default()).await?;
    let ours = listed
        .iter()
        .filter(|pool| pool.name_any().starts_with("pool-"));
    let mut old: BTreeMap<_, _> = ours
        .map(|pool| (pool.name_any(), pool.metadata.generation))
        .collect();
    let version = listed.metadata.resource_version.unwrap_or_default();
    let mut events = pin!(pools.watch(&WatchParams::default(), &version).await?);
    let patch = Patch::Merge(json!({"spec": config(name, "shared", change)?.spec}));
    let start = Instant::now();
    Api::<MachineConfig>::all(lab.client())
        .patch(name, &PatchParams::default(), &patch)
        .await?;
    while !old.is_empty() {
        if let WatchEvent::Modified(pool) = events.next().await.context("the watch has ended")?? {
            old.retain(|name, generation| {
                *name != pool.name_any() || *generation == pool.metadata.generation
            });
        }
    }
    Ok(start.elapsed())
}

/// The time for the two writes that retarget a pool, for one pool after another. Their bodies are made beforehand.
async fn floor(lab: &Lab, round: u32) -> Result<Duration> {
    let [configs, pools] = [
        MachineConfig::url_path(&(), None),
        MachineConfigPool::url_path(&(), None),
    ]
    .map(Request::new);
    let mut requests = Vec::new();
    for name in (0..POOLS).map(pool_name) {
        let mut target = lab.pool(&name).await?.spec.configuration;
        let mut config = Api::<MachineConfig>::all(lab.client())
            .get(&target.name)
            .await?;
        target.name = format!("rendered-{name}-{round:032x}");
        let metadata = &mut config.metadata;
        (
            metadata.resource_version,
            metadata.uid,
            metadata.managed_fields,
        ) = (None, None, None);
        metadata.name = Some(target.name.clone());
        requests.push(configs.create(&PostParams::default(), serde_json::to_vec(&config)?)?);
        let patch = Patch::Merge(json!({"spec": {"configuration": target}}));
        requests.push(pools.patch(&name, &PatchParams::default(), &patch)?);
    }
    let start = Instant::now();
    for request in requests {
        lab.client().request_text(request).await?;
    }
    Ok(start.elapsed())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

pub async fn run(changes: u32) -> Result<()> {
    let lab = &Lab::start(Options {
        name: Some("bench-pools".to_owned()),
        ..Options::default()
    })
    .await?;
    lab.install().await?;
    let _fleet = populate(lab).await?;
    let agent = lab.start_agent(&[]).await?;
    // The agent writes the sources' statuses in the order of their names.
    let changed = format!("50-shared-{:04}", CONFIGS - 1);
    rolled_out(lab, &changed).await?;

    let (pid, mut times) = (agent.pid()?, Vec::new());
    let mib = |field| anyhow::Ok(usage::memory_kib(pid, field)? as f64 / 1024.0);
    println!("| Change | All pools retargeted | Resident | Peak so far |\n|---:|---:|---:|---:|");
    for change in 1..=changes {
        let time = retarget(lab, &changed, change).await?;
        rolled_out(lab, &changed).await?;
        println!(
            "| {change} | {time:.1?} | {:.1} MiB | {:.1} MiB |",
            mib("VmRSS:")?,
            mib("VmHWM:")?
        );
        times.push(time);
    }
    agent.terminate().await?;
    let mut floors = Vec::new();
    for round in 0..changes.min(3) {
        floors.push(floor(lab, round).await?);
    }
    // The server slows down as the pools grow, so only the last changes compare with the floor.
    let last = times.split_off(times.len() - floors.len());
    let (time, floor) = (median(last), median(floors));
    println!(
        "\nMedians at the end: {time:.1?}, against a floor of {floor:.1?}: {:.2}",
        time.div_duration_f64(floor)
    );
    Ok(())
}
