//! Keeping the agent's own MachineConfigs in the cluster as they should be.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
    core::Request,
};
use refit_proto::{
    api::{MachineConfig, names},
    render,
};

use crate::{
    cache::{self, Cache},
    context::Published,
};

/// A config that was seen in the cluster, whole, as this object and generation.
struct Verified {
    /// Only a generated source, which is small. A rendered config's name stands for its contents.
    source: Option<Arc<MachineConfig>>,
    uid: Option<String>,
    generation: Option<i64>,
}

pub struct Publisher {
    client: Client,
    api: Api<MachineConfig>,
    cache: Cache<Published>,
    verified: BTreeMap<String, Verified>,
}

/// Whether `actual` has the labels, owners, required features, parts and copies of `wanted`.
/// Other people's additions may stay.
fn is_marked(actual: &ObjectMeta, wanted: &ObjectMeta) -> bool {
    let has =
        |(key, value)| actual.labels.as_ref().and_then(|labels| labels.get(key)) == Some(value);
    let owners = actual.owner_references.as_deref().unwrap_or_default();
    let is_annotated = |key: &str| {
        let [found, wanted] =
            [actual, wanted].map(|metadata| metadata.annotations.as_ref()?.get(key));
        wanted.is_none() || found == wanted
    };
    is_annotated(names::REQUIRED_FEATURES_ANNOTATION)
        && is_annotated(names::PARTS_ANNOTATION)
        && is_annotated(names::SECRET_COPIES_ANNOTATION)
        && wanted.labels.iter().flatten().all(has)
        && wanted
            .owner_references
            .iter()
            .flatten()
            .all(|o| owners.contains(o))
}

impl Publisher {
    pub fn new(client: Client, cache: Cache<Published>) -> Self {
        Self {
            api: Api::all(client.clone()),
            client,
            cache,
            verified: BTreeMap::new(),
        }
    }

    /// Whether the cache shows the object untouched since it was published.
    pub fn is_intact(&self, wanted: &ObjectMeta) -> bool {
        let (name, cache) = (
            wanted.name.as_deref().unwrap_or_default(),
            self.cache.borrow(),
        );
        let both = cache.objects.get(name).zip(self.verified.get(name));
        both.is_some_and(|(cached, verified)| {
            (&cached.metadata.uid, cached.metadata.generation)
                == (&verified.uid, verified.generation)
                && is_marked(&cached.metadata, wanted)
        })
    }

    /// [`Self::publish`] for a generated source. Sends nothing while the object is intact.
    pub async fn publish_source(&mut self, config: &Arc<MachineConfig>) -> Result<()> {
        let name = config.name_any();
        let known = self
            .verified
            .get(&name)
            .and_then(|verified| verified.source.as_ref());
        if known != Some(config) || !self.is_intact(&config.metadata) {
            self.publish(config).await?;
        }
        if let Some(verified) = self.verified.get_mut(&name) {
            verified.source = Some(config.clone());
        }
        Ok(())
    }

    /// Creates or repairs the object.
    pub async fn publish(&mut self, config: &MachineConfig) -> Result<()> {
        let name = config.name_any();
        let written = self.write(&name, config).await;
        let written =
            written.with_context(|| format!("cannot publish the MachineConfig {name}"))?;
        cache::catch_up(&self.cache, &written).await;
        let verified = Verified {
            source: None,
            uid: written.uid,
            generation: written.generation,
        };
        self.verified.insert(name, verified);
        Ok(())
    }

    /// Lets go of the configs that are no longer `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(&str) -> bool) {
        self.verified.retain(|name, _| wanted(name));
    }

    async fn write(&self, name: &str, config: &MachineConfig) -> Result<ObjectMeta> {
        let params = PostParams::default();
        let Some(mut actual) = self.api.get_opt(name).await? else {
            // Of the answer, only the metadata is worth decoding.
            let request = Request::new(self.api.resource_url())
                .create(&params, serde_json::to_vec(config)?)?;
            return Ok(self.client.request::<Published>(request).await?.metadata);
        };
        if render::is_source(&actual) {
            bail!("someone else's object has that name; rename or delete it");
        }
        if actual.spec == config.spec && is_marked(&actual.metadata, &config.metadata) {
            return Ok(actual.metadata);
        }
        actual.spec = config.spec.clone();
        actual.labels_mut().extend(config.labels().clone());
        actual
            .annotations_mut()
            .extend(config.annotations().clone());
        actual.metadata.owner_references = config.metadata.owner_references.clone();
        Ok(self.api.replace(name, &params, &actual).await?.metadata)
    }

    /// Deletes the object, unless it has been replaced since it was seen.
    pub async fn delete(&self, seen: &ObjectMeta) -> Result<()> {
        let name = seen.name.as_deref().unwrap_or_default();
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: seen.uid.clone(),
            resource_version: None,
        });
        let deleted = self.api.delete_opt(name, &params).await;
        let deleted = deleted.with_context(|| format!("cannot prune the MachineConfig {name}"))?;
        if deleted.is_some() {
            tracing::info!(name, "pruned a MachineConfig");
        }
        Ok(())
    }
}
