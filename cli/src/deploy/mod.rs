//! The objects of an installation, which `install` applies, `manifests` prints
//! and `uninstall` removes. Most come from `deploy/` in the repository.

pub mod health;
mod object;
mod placement;
pub mod pods;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use refit_proto::{
    api::{self, ControllerConfig, names},
    render::default_pools,
};

pub use object::Object;
pub use placement::Placement;

/// The image that `cargo xtask dist` builds.
pub const DEFAULT_IMAGE: &str = "localhost/refit:dev";
/// The one CRD that the cluster may have from elsewhere.
pub const SHARED_CRD: &str = "clusteroperators.config.openshift.io";

macro_rules! file {
    ($name:literal) => {
        Object::parse(include_str!(concat!("../../../deploy/", $name)))
            .context(concat!("cannot read the built-in ", $name))
    };
}

/// The namespaces and the CRDs. They hold users' objects, so they outlive an uninstall.
pub fn namespace_and_crds() -> Result<Vec<Object>> {
    let mut objects = file!("namespace.yaml")?;
    for crd in api::crds() {
        objects.push(Object::from_typed(&crd)?.labelled());
    }
    Ok(objects)
}

/// The admission policies, which must exist for as long as [`access`] does.
pub fn admission_policy() -> Result<Vec<Object>> {
    Ok([file!("admission.yaml")?, file!("probe-admission.yaml")?].concat())
}

/// Accounts, roles and bindings.
pub fn access() -> Result<Vec<Object>> {
    Ok([file!("rbac.yaml")?, file!("probe-rbac.yaml")?].concat())
}

/// The agent's Deployment.
pub fn agent(image: &str) -> Result<Vec<Object>> {
    Ok(running(file!("agent.yaml")?, image))
}

/// The daemon's DaemonSet.
pub fn daemon(image: &str) -> Result<Vec<Object>> {
    Ok(running(file!("daemon.yaml")?, image))
}

/// The Job that creates the [`defaults`], with its account.
pub fn setup(image: &str) -> Result<Vec<Object>> {
    Ok(running(file!("setup.yaml")?, image))
}

fn running(objects: Vec<Object>, image: &str) -> Vec<Object> {
    objects.into_iter().map(|o| o.with_image(image)).collect()
}

/// What is created once and then belongs to the user.
pub fn defaults() -> Result<Vec<Object>> {
    let config = ControllerConfig::new(names::CONTROLLER_CONFIG, Default::default());
    let mut objects = vec![Object::from_typed(&config)?];
    for pool in default_pools() {
        objects.push(Object::from_typed(&pool)?);
    }
    Ok(objects)
}

/// For clap: refuses what cannot be an image's name, such as an unset variable.
pub fn image_reference(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    if text.is_empty() || text.contains("://") || !text.chars().all(allowed) {
        return Err("write it like registry.example.com/refit:0.1.0");
    }
    Ok(text.to_owned())
}

/// Fails where upstream's operator runs: its objects have the same names as Refit's.
pub async fn refuse_upstream(client: &Client) -> Result<()> {
    for (resource, name) in [
        (
            ApiResource::erase::<Deployment>(&()),
            "machine-config-operator",
        ),
        (
            ApiResource::erase::<Deployment>(&()),
            "machine-config-controller",
        ),
        (
            ApiResource::erase::<DaemonSet>(&()),
            "machine-config-daemon",
        ),
    ] {
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        let found = api
            .list(&ListParams::default().fields(&format!("metadata.name={name}")))
            .await;
        let found = found.context("cannot check whether the Machine Config Operator runs here")?;
        if let Some(namespace) = found.iter().find_map(ResourceExt::namespace) {
            bail!(
                "OpenShift's Machine Config Operator runs on this cluster ({} {namespace}/{name}) and \
                 owns the same objects; Refit cannot run beside it, and has changed nothing",
                resource.kind
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use refit_proto::node::keys;

    use super::*;

    #[test]
    fn the_policy_lists_the_protocols_keys() {
        let policy = &admission_policy().unwrap()[0];
        let variables = policy.data()["spec"]["variables"].as_array().unwrap();
        let others = &*[keys::AGENT, keys::USER].concat();
        for (name, keys) in [("agentKeys", others), ("daemonKeys", keys::DAEMON)] {
            let variable = variables.iter().find(|v| v["name"] == name).unwrap();
            let list = variable["expression"].as_str().unwrap().replace('\'', "\"");
            let listed: Vec<String> = serde_json::from_str(&list).unwrap();
            let known: Vec<_> = keys.iter().map(|key| key.name).collect();
            assert_eq!(listed, known, "update {name} in deploy/admission.yaml");
        }
    }

    #[test]
    fn every_workload_gets_the_image() {
        for objects in [agent, daemon, setup].map(|workload| workload("a/b:1").unwrap()) {
            let text = serde_json::to_string(&objects).unwrap();
            assert!(text.contains(r#""image":"a/b:1""#), "{text}");
            assert!(!text.contains(DEFAULT_IMAGE), "{text}");
        }
    }

    #[test]
    fn image_references_are_checked() {
        for good in [DEFAULT_IMAGE, "[::1]:5000/refit@sha256:ab"] {
            assert!(image_reference(good).is_ok(), "{good}");
        }
        for bad in ["", "a b", "a\nb", "https://example.com/refit"] {
            assert!(image_reference(bad).is_err(), "{bad}");
        }
    }
}
