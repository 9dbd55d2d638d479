//! The custom resources, as upstream defines them, with Refit's additions.

// Clippy takes the printer columns' repeated `type_` for a mistake.
#![allow(clippy::duplicated_attributes)]

mod check_id;
mod cluster_operator;
mod condition;
mod controller_config;
mod disruption;
mod duration;
mod machine_config;
mod machine_config_node;
pub mod names;
mod node_count;
mod node_policy;
mod plain;
mod pool;
mod pool_configuration;
mod pool_history;
mod pool_rollout;
mod pool_status;
mod pool_window;
mod readiness;
mod revision;
mod schema;
mod selector;
mod settings;
mod withdrawn;

pub use check_id::{CheckId, Fault};
pub use cluster_operator::*;
pub use condition::*;
pub use controller_config::*;
pub use disruption::*;
pub use duration::*;
pub use machine_config::*;
pub use machine_config_node::*;
pub use node_count::*;
pub use node_policy::*;
pub use plain::*;
pub use pool::*;
pub use pool_configuration::*;
pub use pool_history::*;
pub use pool_rollout::*;
pub use pool_status::*;
pub use pool_window::*;
pub use readiness::*;
pub use revision::*;
pub use selector::*;
pub use settings::*;
pub use withdrawn::{Withdrawn, WithdrawnEntry};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON,
};
use kube::CustomResourceExt;
use serde_json::json;

/// The definition of every kind that Refit reads or writes.
pub fn crds() -> [CustomResourceDefinition; 10] {
    [
        unobserved_at_first(MachineConfig::crd()),
        unobserved_at_first(MachineConfigPool::crd()),
        unobserved_at_first(KubeletConfig::crd()),
        unobserved_at_first(ContainerRuntimeConfig::crd()),
        ControllerConfig::crd(),
        MachineConfiguration::crd(),
        ClusterOperator::crd(),
        without_subresources(MachineConfigNode::crd()),
        without_subresources(MachineConfigPoolHistory::crd()),
        without_subresources(SourceRevision::crd()),
    ]
}

/// kstatus takes an object with no status for a finished one.
fn unobserved_at_first(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let versions = crd.spec.versions.iter_mut();
    let schemas =
        versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    for status in schemas.filter_map(|schema| schema.properties.as_mut()?.get_mut("status")) {
        status.default = Some(JSON(json!({"observedGeneration": -1})));
    }
    crd
}

/// One request then writes both the spec and the status.
fn without_subresources(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for version in &mut crd.spec.versions {
        version.subresources = None;
    }
    crd
}
