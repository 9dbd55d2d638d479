//! Patches that apply only to the object as it was read, and return once the cache shows them.

use std::fmt::Debug;

use anyhow::{Context, Result};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::cache::{self, Cache};

/// A cluster-scoped kind that the agent writes to.
pub trait Kind: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> Kind for K {}

pub async fn patch_status<K: Kind>(
    client: &Client,
    cache: &Cache<K>,
    object: &K,
    status: impl Serialize,
) -> Result<K> {
    // A merge patch leaves what it does not name, and an empty list is not named.
    let mut patch = json!(object)["status"].take();
    for (_, value) in patch.as_object_mut().into_iter().flatten() {
        *value = Value::Null;
    }
    for (key, value) in json!(status).as_object().into_iter().flatten() {
        patch[key] = value.clone();
    }
    self::patch(client, cache, object, json!({ "status": patch })).await
}

/// A patch that names the status goes to that subresource.
pub async fn patch<K: Kind>(
    client: &Client,
    cache: &Cache<K>,
    object: &K,
    mut patch: Value,
) -> Result<K> {
    patch["metadata"]["resourceVersion"] = object.resource_version().into();
    let (api, name) = (Api::<K>::all(client.clone()), object.name_any());
    let (params, merge) = (PatchParams::default(), Patch::Merge(&patch));
    let written = if patch.get("status").is_some() {
        api.patch_status(&name, &params, &merge).await
    } else {
        api.patch(&name, &params, &merge).await
    };
    let written = written.with_context(|| format!("cannot write the {} {name}", K::kind(&())))?;
    cache::catch_up(cache, written.meta()).await;
    Ok(written)
}
