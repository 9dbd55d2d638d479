//! From a rendered MachineConfig to what the guard is sent.

use std::path::Path;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use refit_proto::{
    api::Withdrawn,
    config::NodeConfig,
    node::{Assignment, Attempt, FIRST_BOOT_HASH, Feature, config_name, keys, with_template_hash},
    paths::FIRST_CONFIG,
    render,
    secret::SecretRef,
};
use serde_json::Value;

use super::{cluster::Cluster, secrets};
use crate::{
    disk::{RealDisk, Tree},
    mailbox::{Order, Origin, Resolved, Target},
};

/// Expands the templates with the values that the agent sent. The Node's own values may have
/// changed since, but that change needs a new assignment.
fn expanded(machine_config: &Value, node: &Node) -> Result<NodeConfig> {
    let mut config = render::decode_json(machine_config)?;
    if Feature::needed_by(&config).contains(&Feature::Templates) {
        let values = node.annotations().get(keys::TEMPLATE_VALUES);
        let values =
            values.context("the agent sent no values for the templates; run `refit retry`")?;
        let values = serde_json::from_str(values)
            .with_context(|| format!("{} cannot be read; upgrade refitd", keys::TEMPLATE_VALUES))?;
        config.expand_templates(values)?;
    }
    Ok(config)
}

fn target(resolved: Result<Resolved>) -> Target {
    resolved.map_or_else(
        |error| Target::Unusable(format!("{error:#}")),
        Target::Resolved,
    )
}

/// Takes the object untyped, so that no field is dropped before it can be refused.
/// It fails only for what may yet change: that the Secrets cannot be read.
pub async fn for_node(machine_config: &Value, node: &Node, host_root: &Path) -> Result<Target> {
    let mut config = match expanded(machine_config, node) {
        Ok(config) => config,
        Err(error) => return Ok(target(Err(error))),
    };
    let paths = Resolved::secret_paths(&config);
    let copies: Vec<_> = config
        .secrets()
        .filter_map(|(_, secret)| secret.copy_name())
        .collect();
    let values = secrets::fetch(host_root, &copies).await.context(
        "the kubelet's credentials cannot read the config's Secrets; check that they are those of \
         system:node:NAME, and see the agent's log",
    )?;
    let value = |secret: &SecretRef| values.get(&secret.copy_name()?).cloned();
    let inserted = config.insert_secrets(value);
    Ok(target(
        inserted
            .map_err(Into::into)
            .and_then(|()| Resolved::of(config, paths, value)),
    ))
}

/// The pool's withdrawn software that is in this node's current rendered config.
pub async fn withdrawn_here(
    cluster: &Cluster,
    of_pool: &Withdrawn,
    current: Option<&str>,
) -> Result<Withdrawn> {
    let Some(current) = current.filter(|_| !of_pool.is_empty()) else {
        return Ok(Withdrawn::default());
    };
    let config = cluster.config(config_name(current)).await?;
    let config = config.and_then(|config| render::decode_json(&config).ok());
    Ok(config
        .map(|config| of_pool.within(&config))
        .unwrap_or_default())
}

/// The order to adopt the config that the node was provisioned with, if there is one.
/// Its templates, secrets, downloads and packages follow in an update.
pub fn first_order(root: &Path) -> Option<Order> {
    let bytes = RealDisk::open(root).and_then(|disk| Tree(&disk).read(FIRST_CONFIG));
    let bytes = bytes
        .inspect_err(|error| tracing::warn!("{error:#}"))
        .ok()??;
    let config: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let Some(name) = config["metadata"]["name"].as_str() else {
        tracing::warn!("{FIRST_CONFIG} is not a MachineConfig, and is not adopted");
        return None;
    };
    let mut config = render::decode_json(&config);
    let is_partial = config.as_mut().is_ok_and(NodeConfig::drop_unresolved);
    let resolved = config
        .map_err(Into::into)
        .and_then(|config| Resolved::of(config, Default::default(), |_| None));
    Some(Order {
        assignment: Assignment {
            config: with_template_hash(name, is_partial.then_some(FIRST_BOOT_HASH)),
            attempt: Some(Attempt::Retry("first-boot".into())),
        },
        target: target(resolved),
        origin: Origin::FirstBoot,
        drained: false,
    })
}
