//! ControllerConfig: what every node of the cluster gets, through the templates.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, schema::null_as_default};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "ControllerConfig",
    status = "ControllerConfigStatus",
    derive = "PartialEq",
    derive = "Default",
    doc = "Settings for every node. Only the object named `machine-config-controller` is read."
)]
#[serde(rename_all = "camelCase")]
pub struct ControllerConfigSpec {
    /// The address of the DNS server that pods use. Unset, each kubelet keeps its own.
    #[serde(
        default,
        rename = "clusterDNSIP",
        skip_serializing_if = "Option::is_none"
    )]
    pub cluster_dns_ip: Option<String>,
    /// The proxy of the kubelet and the container runtime.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    /// Certificate authorities for every node to trust: PEM, encoded in base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub additional_trust_bundle: Option<String>,
    /// What the cluster runs on, in any letter case, for the agent's `--platforms`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<String>,
    /// While true, every pool's target is the empty config, so nodes get their originals back. `refit uninstall --restore` sets it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restore: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Proxy {
    /// The URL of the proxy for HTTP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http_proxy: Option<String>,
    /// The URL of the proxy for HTTPS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub https_proxy: Option<String>,
    /// Hosts, domains and networks to reach directly, separated by commas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_proxy: Option<String>,
}

/// Whether the templates are ready.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControllerConfigStatus {
    /// The generation that the conditions describe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `TemplateControllerRunning`, `TemplateControllerCompleted` and `TemplateControllerFailing`.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub conditions: Vec<Condition>,
}

impl ControllerConfigStatus {
    pub const RUNNING: &str = "TemplateControllerRunning";
    pub const COMPLETED: &str = "TemplateControllerCompleted";
    pub const FAILING: &str = "TemplateControllerFailing";
}

impl ControllerConfig {
    /// The condition of that type, if it is true of the present generation.
    fn holding(&self, kind: &str) -> Option<&Condition> {
        let status = self.status.as_ref()?;
        (status.observed_generation == self.metadata.generation)
            .then(|| Condition::holding(&status.conditions, kind))?
    }

    /// Why the present generation's templates cannot be made.
    pub fn failure(&self) -> Option<&str> {
        let failing = self.holding(ControllerConfigStatus::FAILING);
        failing.map(|condition| condition.message.as_str())
    }

    /// Whether the templates of the present generation are made.
    pub fn is_complete(&self) -> bool {
        self.holding(ControllerConfigStatus::COMPLETED).is_some()
            && self.holding(ControllerConfigStatus::RUNNING).is_none()
            && self.failure().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::{ControllerConfigStatus as Status, *};

    #[test]
    fn only_the_present_generation_can_be_complete() {
        for (observed, holding, complete) in [
            (2, &[Status::COMPLETED][..], true),
            (1, &[Status::COMPLETED], false),
            (2, &[Status::COMPLETED, Status::RUNNING], false),
            (2, &[Status::COMPLETED, Status::FAILING], false),
            (2, &[], false),
        ] {
            let mut config = ControllerConfig::default();
            config.metadata.generation = Some(2);
            let conditions = holding
                .iter()
                .map(|kind| Condition::new(kind, true, "", ""));
            config.status = Some(Status {
                observed_generation: Some(observed),
                conditions: conditions.collect(),
            });
            assert_eq!(config.is_complete(), complete, "{observed} {holding:?}");
        }
    }
}
