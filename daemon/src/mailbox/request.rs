//! What is asked of a node. It passes between processes that can be of
//! different releases, so add only fields with defaults.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result};
use refit_proto::{
    api::{DriftMode, MachineConfigPoolSpec, NodeDisruptionPolicy, Trial, Withdrawn},
    config::{Bytes, Download, Entry, NodeConfig, Owner, Source},
    node::{Assignment, GoBack},
    secret::SecretRef,
};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::{
    download,
    store::{Config, Objects},
};

/// A desired state: reading it twice does no more than reading it once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub node: String,
    pub policy: Policy,
    /// `None` starts nothing, and stops nothing.
    pub order: Option<Order>,
    /// Whether the node's wave is soaking, so that its watch must go on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub soak: bool,
    /// The token of a `refit repair` that has yet to be answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<String>,
    /// Whether the node got its assignment as the first of a rollout.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_first: bool,
    /// The agent's permission to go back in the watch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub go_back: Option<GoBack>,
    /// The token of a `refit check` that has yet to be answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// Whether the guard's stand-in for the daemon's pod is running. The guard sets this itself.
    #[serde(skip)]
    pub from_standby: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub trial: Trial,
    pub disruption: NodeDisruptionPolicy,
    pub drift: DriftMode,
    pub reboot_when: Option<String>,
    /// The dropped software that goes back a version on this node.
    #[serde(skip_serializing_if = "Withdrawn::is_empty")]
    pub withdrawn: Withdrawn,
    /// Whether the pool or the node is paused. This is up to date only while the guard asks for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_paused: bool,
    /// The pool's target. Only `refitd run` needs to know.
    #[serde(skip)]
    pub target: String,
    /// Whether the pool soaks its waves.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_soak: bool,
}

impl Policy {
    /// How long a node is watched after its trial. In a pool that soaks, that is at least until the node has heard of the soak.
    pub fn watch_length(&self) -> Duration {
        let least = if self.has_soak { 60 } else { 0 };
        self.trial.watch().0.max(Duration::from_secs(least))
    }

    pub fn of(pool: MachineConfigPoolSpec, disruption: NodeDisruptionPolicy) -> Self {
        Self {
            has_soak: pool.rollout.soak.is_some(),
            target: pool.configuration.name,
            withdrawn: pool.configuration.withdrawn,
            is_paused: pool.paused,
            trial: pool.rollout.trial,
            disruption,
            drift: pool.drift.mode,
            reboot_when: pool.rollout.reboot_when.map(|when| when.file_exists),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub assignment: Assignment,
    #[serde(deserialize_with = "known_target")]
    pub target: Target,
    pub origin: Origin,
    /// Whether the node may be disrupted now.
    pub drained: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "a process holds one at a time")]
pub enum Target {
    Resolved(Resolved),
    /// The node's own copy, if that is the config that the assignment names.
    /// Otherwise the guard begins nothing, and waits for the config.
    Current,
    /// Why the config cannot be had.
    Unusable(String),
}

/// A guard refuses a target that it does not wholly understand, and still reads
/// the rest of the request.
fn known_target<'de, D: Deserializer<'de>>(from: D) -> Result<Target, D::Error> {
    let target = Value::deserialize(from)?;
    // An earlier release left this, with contents inline. Its successor will send it again.
    if target.get("config").is_some() {
        return Ok(Target::Current);
    }
    let unknown = "the config has parts that this node's guard does not know; upgrade refitd";
    Ok(Target::deserialize(target).unwrap_or_else(|_| Target::Unusable(unknown.into())))
}

/// A config, and where the contents are that it names by digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resolved {
    pub config: Config,
    #[serde(skip)]
    pub contents: Objects,
    #[serde(default, skip_serializing_if = "Pending::is_empty")]
    pub pending: Pending,
}

/// The parts of a config that only the guard can add to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Pending {
    /// By path.
    pub downloads: BTreeMap<String, PendingFile>,
    pub extensions: BTreeSet<String>,
    pub realtime_kernel: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PendingFile {
    pub job: download::Job,
    pub mode: u32,
    pub owner: Owner,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn take_from(
        config: &mut NodeConfig,
        value: impl Fn(&SecretRef) -> Option<Bytes>,
    ) -> Result<Self> {
        let mut downloads = BTreeMap::new();
        for (path, entry) in std::mem::take(&mut config.paths) {
            let Entry::Unresolved {
                source: Source::Download(all),
                mode,
                owner,
            } = entry
            else {
                config.paths.insert(path, entry);
                continue;
            };
            let arch = download::arch();
            let download = Download::for_arch(&all, arch).cloned();
            let download = download.with_context(|| {
                format!("{path} has no download for this node; add one with `arch: {arch}`")
            })?;
            let credentials = download.secret.as_ref().map(|secret| {
                value(secret).with_context(|| format!("{path}: the {secret} has no value"))
            });
            let job = download::Job {
                credentials: credentials.transpose()?,
                download,
            };
            downloads.insert(path.to_string(), PendingFile { job, mode, owner });
        }
        Ok(Self {
            downloads,
            extensions: std::mem::take(&mut config.extensions),
            realtime_kernel: std::mem::take(&mut config.realtime_kernel),
        })
    }
}

impl Resolved {
    /// The files that come from Secrets. Call this before the values replace the references.
    pub fn secret_paths(declared: &NodeConfig) -> BTreeSet<String> {
        declared
            .secret_files()
            .map(|(path, _)| path.to_string())
            .collect()
    }

    /// `secrets` are the files whose contents came from a Secret. `value` gives the downloads their credentials.
    pub fn of(
        mut declared: NodeConfig,
        secrets: BTreeSet<String>,
        value: impl Fn(&SecretRef) -> Option<Bytes>,
    ) -> Result<Self> {
        let pending = Pending::take_from(&mut declared, value)?;
        let mut contents = Objects::default();
        let config = Config {
            secrets,
            ..Config::resolve(declared, &mut contents)?
        };
        Ok(Self {
            config,
            contents,
            pending,
        })
    }

    /// A config whose contents are all in the store.
    pub fn stored(config: Config) -> Self {
        let (contents, pending) = Default::default();
        Self {
            config,
            contents,
            pending,
        }
    }
}

impl Request {
    /// The same for a guard of another release, which is to finish its update
    /// and then be replaced. Every release can read this, and begins no new config.
    pub fn without_config(&self) -> Self {
        let mut request = self.clone();
        if let Some(order) = &mut request.order {
            order.target = Target::Current;
        }
        request
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Cluster,
    /// The config that the node was provisioned with. Nobody will drain for it.
    FirstBoot,
    /// `refitd apply`, which also writes again what has drifted.
    Local,
}
