//! The cluster's sources, as the renderer takes them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::{Api, Client, api::ListParams};
use refit_proto::{
    api::{
        ContainerRuntimeConfig, ControllerConfig, KubeletConfig, MACHINE_CONFIGURATION,
        MachineConfig, MachineConfigPool, MachineConfiguration, names,
    },
    render::{Earlier, Inputs},
};

use crate::{cluster::list, pools};

/// Everything that a pool's target depends on.
#[derive(Clone, Debug)]
pub struct Sources {
    pub controller: Option<ControllerConfig>,
    pub pools: Vec<MachineConfigPool>,
    /// Without those that the agent generated, which are large and never input.
    pub machine_configs: Vec<MachineConfig>,
    pub kubelet_configs: Vec<KubeletConfig>,
    pub runtime_configs: Vec<ContainerRuntimeConfig>,
}

impl Sources {
    pub async fn read(client: &Client) -> Result<Self> {
        let pools = pools::all(client).await?;
        let all = ListParams::default;
        let written = all().labels(&format!("!{}", names::GENERATED_LABEL));
        let (controller, machine_configs, kubelet_configs, runtime_configs) = tokio::try_join!(
            controller(client),
            async { list(&Api::all(client.clone()), written).await },
            async { list(&Api::all(client.clone()), all()).await },
            async { list(&Api::all(client.clone()), all()).await },
        )?;
        Ok(Self {
            controller,
            pools,
            machine_configs,
            kubelet_configs,
            runtime_configs,
        })
    }

    /// `None` where there is no ControllerConfig, without which nothing renders.
    pub fn inputs(&self) -> Option<Inputs<'_>> {
        Some(Inputs {
            controller: &self.controller.as_ref()?.spec,
            pools: self.pools.iter().collect(),
            machine_configs: self.machine_configs.iter().collect(),
            kubelet_configs: self.kubelet_configs.iter().collect(),
            runtime_configs: self.runtime_configs.iter().collect(),
        })
    }
}

/// The one ControllerConfig that is read, if it and its CRD exist.
pub async fn controller(client: &Client) -> Result<Option<ControllerConfig>> {
    let api = Api::<ControllerConfig>::all(client.clone());
    let found = api.get_opt(names::CONTROLLER_CONFIG).await;
    found.context("cannot read the ControllerConfig")
}

/// By pool, what the holds of `refit undo` refer to.
pub async fn earlier(
    client: &Client,
    pools: &[MachineConfigPool],
) -> Result<BTreeMap<String, Earlier>> {
    let mut all = BTreeMap::new();
    for pool in pools {
        let earlier = refit_support::history::earlier(client, pool).await?;
        all.insert(pool.name().to_owned(), earlier);
    }
    Ok(all)
}

/// The one MachineConfiguration that is read, if it exists.
pub async fn policy(client: &Client) -> Result<Option<MachineConfiguration>> {
    let api = Api::<MachineConfiguration>::all(client.clone());
    let found = api.get_opt(MACHINE_CONFIGURATION).await;
    found.context("cannot read the MachineConfiguration")
}
