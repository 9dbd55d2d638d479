//! Writing the tests' objects, and reading what the agent makes of them.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, Patch},
};
use refit_proto::{
    api::{Condition, ControllerConfig, KubeletConfig, MachineConfig, MachineConfigPool, names},
    config::NodeConfig,
    paths, render,
};
use refit_tests::{Lab, eventually};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, json};

pub trait Kind: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> Kind for K {}

pub fn api<K: Kind>(lab: &Lab) -> Api<K> {
    Api::all(lab.client())
}

pub async fn create<K: Kind>(lab: &Lab, object: &K) -> Result<()> {
    api(lab).create(&Default::default(), object).await?;
    Ok(())
}

pub async fn patch<K: Kind>(lab: &Lab, name: &str, patch: Value) -> Result<K> {
    Ok(api(lab)
        .patch(name, &Default::default(), &Patch::Merge(patch))
        .await?)
}

pub async fn delete<K: Kind>(lab: &Lab, name: &str) -> Result<()> {
    api::<K>(lab).delete(name, &Default::default()).await?;
    Ok(())
}

pub async fn gone<K: Kind>(lab: &Lab, name: &str) -> Result<()> {
    eventually(&format!("{name} to go"), async || {
        let object = api::<K>(lab).get_opt(name).await?;
        ensure!(object.is_none(), "{object:?}");
        Ok(())
    })
    .await
}

pub async fn set_controller(lab: &Lab, spec: Value) -> Result<ControllerConfig> {
    patch(lab, names::CONTROLLER_CONFIG, json!({ "spec": spec })).await
}

/// The spec of a config whose one file, `/etc/NAME`, holds `text`.
pub fn file_spec(name: &str, text: &str) -> Value {
    let file =
        json!({"path": format!("/etc/{name}"), "contents": {"source": format!("data:,{text}")}});
    json!({"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": [file]}}})
}

pub fn machine_config(name: &str, role: &str, spec: Value) -> MachineConfig {
    let metadata = json!({"name": name, "labels": {names::ROLE_LABEL: role}});
    from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

pub fn file(name: &str, role: &str, text: &str) -> MachineConfig {
    machine_config(name, role, file_spec(name, text))
}

pub fn kubelet_config(name: &str, pool: &str, settings: Value) -> KubeletConfig {
    let selector = json!({"matchLabels": {format!("{}{pool}", names::POOL_LABEL_PREFIX): ""}});
    let spec = json!({"machineConfigPoolSelector": selector, "kubeletConfig": settings});
    from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
}

/// A Node with no kubelet and no daemon behind it.
pub fn node(name: &str, labels: Value, annotations: Value) -> Node {
    let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
    from_value(json!({ "metadata": metadata })).unwrap()
}

/// The message of a condition that is true, once it is.
pub async fn holds<K: Kind>(lab: &Lab, name: &str, kind: &str) -> Result<String> {
    eventually(&format!("{kind} on {name}"), async || {
        let conditions = conditions::<K>(lab, name).await?;
        let holding = Condition::holding(&conditions, kind);
        Ok(holding
            .with_context(|| format!("{conditions:?}"))?
            .message
            .clone())
    })
    .await
}

pub async fn conditions<K: Kind>(lab: &Lab, name: &str) -> Result<Vec<Condition>> {
    let mut object = serde_json::to_value(api::<K>(lab).get(name).await?)?;
    Ok(from_value(object["status"]["conditions"].take())?)
}

/// The pool's target, once it has one.
pub async fn target(lab: &Lab, pool: &str) -> Result<String> {
    new_target(lab, pool, "").await
}

/// The pool's target, once it is another than `old`.
pub async fn new_target(lab: &Lab, pool: &str, old: &str) -> Result<String> {
    eventually(&format!("a new target for {pool}"), async || {
        let pool = api::<MachineConfigPool>(lab).get(pool).await?;
        let target = pool.target().filter(|target| *target != old);
        Ok(target.with_context(|| format!("{pool:?}"))?.to_owned())
    })
    .await
}

pub async fn decoded(lab: &Lab, name: &str) -> Result<NodeConfig> {
    Ok(render::decode(&api(lab).get(name).await?)?)
}

pub async fn kubelet_settings(lab: &Lab, name: &str) -> Result<Value> {
    let config = decoded(lab, name).await?;
    let drop_in = config.file(paths::KUBELET_DROP_IN);
    Ok(serde_json::from_slice(drop_in.context("no drop-in")?)?)
}

/// The names of the MachineConfigs that begin so, in order.
pub async fn configs(lab: &Lab, prefix: &str) -> Result<Vec<String>> {
    let listed = api::<MachineConfig>(lab)
        .list_metadata(&ListParams::default())
        .await?;
    let names = listed.iter().map(ResourceExt::name_any);
    Ok(names.filter(|name| name.starts_with(prefix)).collect())
}

/// Who holds the Lease.
pub async fn leader(lab: &Lab) -> Result<String> {
    let leases = Api::<Lease>::namespaced(lab.client(), names::NAMESPACE);
    let spec = leases.get(names::AGENT).await?.spec.unwrap_or_default();
    spec.holder_identity.context("nobody leads")
}
