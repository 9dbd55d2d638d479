//! The cluster's sources, as the renderer takes them.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client, api::ListParams};
use refit_proto::{
    api::{
        ContainerRuntimeConfig, ControllerConfig, KubeletConfig, MACHINE_CONFIGURATION,
        MachineConfig, MachineConfiguration, names,
    },
    manifest::Objects,
};
use refit_support::requests;

use crate::{cluster::list, pools};

/// Everything that a pool's target depends on. `None` where there is no ControllerConfig,
/// without which nothing renders.
pub async fn sources(client: &Client) -> Result<Option<Objects>> {
    let pools = pools::all(client).await?;
    let all = ListParams::default;
    // The configs that the agent generated are large, and never input.
    let written = all().labels(&format!("!{}", names::GENERATED_LABEL));
    let (controller, machine_configs, kubelet_configs, runtime_configs) = tokio::try_join!(
        controller(client),
        async { list::<MachineConfig>(&Api::all(client.clone()), written).await },
        async { list::<KubeletConfig>(&Api::all(client.clone()), all()).await },
        async { list::<ContainerRuntimeConfig>(&Api::all(client.clone()), all()).await },
    )?;
    Ok(controller.map(|controller| {
        let mut objects = Objects::default();
        objects.insert(controller);
        objects.extend(pools);
        objects.extend(machine_configs);
        objects.extend(kubelet_configs);
        objects.extend(runtime_configs);
        objects
    }))
}

/// The agent's Deployment, if it is installed.
pub async fn agent(client: &Client) -> Result<Option<Deployment>> {
    let api = Api::<Deployment>::namespaced(client.clone(), names::NAMESPACE);
    let found = api.get_opt(names::AGENT).await;
    found.context("cannot read the agent's Deployment")
}

/// The one ControllerConfig that is read, if it and its CRD exist.
pub async fn controller(client: &Client) -> Result<Option<ControllerConfig>> {
    requests::get(client, names::CONTROLLER_CONFIG).await
}

/// The one MachineConfiguration that is read, if it exists.
pub async fn policy(client: &Client) -> Result<Option<MachineConfiguration>> {
    requests::get(client, MACHINE_CONFIGURATION).await
}
