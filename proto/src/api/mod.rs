//! The custom resources, as upstream defines them, with Refit's additions.

// Clippy takes the printer columns' repeated `type_` for a mistake.
#![allow(clippy::duplicated_attributes)]

mod cluster_operator;
mod condition;
mod controller_config;
mod disruption;
mod duration;
mod machine_config;
pub mod names;
mod node_count;
mod node_policy;
mod plain;
mod pool;
mod pool_configuration;
mod pool_rollout;
mod pool_status;
mod pool_window;
mod schema;
mod selector;
mod settings;

pub use cluster_operator::*;
pub use condition::*;
pub use controller_config::*;
pub use disruption::*;
pub use duration::*;
pub use machine_config::*;
pub use node_count::*;
pub use node_policy::*;
pub use plain::*;
pub use pool::*;
pub use pool_configuration::*;
pub use pool_rollout::*;
pub use pool_status::*;
pub use pool_window::*;
pub use selector::*;
pub use settings::*;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// The definition of every kind that Refit reads or writes.
pub fn crds() -> [CustomResourceDefinition; 7] {
    [
        MachineConfig::crd(),
        MachineConfigPool::crd(),
        KubeletConfig::crd(),
        ContainerRuntimeConfig::crd(),
        ControllerConfig::crd(),
        MachineConfiguration::crd(),
        ClusterOperator::crd(),
    ]
}
