//! Keeping the agent's own MachineConfigs in the cluster as they should be.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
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
    config: Arc<MachineConfig>,
    uid: Option<String>,
    generation: Option<i64>,
}

pub struct Publisher {
    api: Api<MachineConfig>,
    cache: Cache<Published>,
    verified: BTreeMap<String, Verified>,
}

/// Whether `actual` has the labels, owners, required features, parts and copies of `wanted`.
/// Other people's additions may stay.
fn is_marked(actual: &ObjectMeta, wanted: &MachineConfig) -> bool {
    let has =
        |(key, value)| actual.labels.as_ref().and_then(|labels| labels.get(key)) == Some(value);
    let owners = actual.owner_references.as_deref().unwrap_or_default();
    let is_annotated = |key: &str| {
        let found = actual.annotations.as_ref().and_then(|all| all.get(key));
        wanted
            .annotations()
            .get(key)
            .is_none_or(|wanted| found == Some(wanted))
    };
    is_annotated(names::REQUIRED_FEATURES_ANNOTATION)
        && is_annotated(names::PARTS_ANNOTATION)
        && is_annotated(names::SECRET_COPIES_ANNOTATION)
        && wanted.labels().iter().all(has)
        && wanted.owner_references().iter().all(|o| owners.contains(o))
}

impl Publisher {
    pub fn new(client: Client, cache: Cache<Published>) -> Self {
        Self {
            api: Api::all(client),
            cache,
            verified: BTreeMap::new(),
        }
    }

    /// Creates or repairs the object. It sends nothing while the cache shows it untouched.
    pub async fn publish(&mut self, config: &Arc<MachineConfig>) -> Result<()> {
        let name = config.name_any();
        let cached = self.cache.borrow().objects.get(&name).cloned();
        if let (Some(cached), Some(verified)) = (&cached, self.verified.get_mut(&name))
            && (&cached.metadata.uid, cached.metadata.generation)
                == (&verified.uid, verified.generation)
            && is_marked(&cached.metadata, config)
            && (Arc::ptr_eq(&verified.config, config) || verified.config == *config)
        {
            verified.config = config.clone();
            return Ok(());
        }
        let written = self.write(&name, config).await;
        let written =
            written.with_context(|| format!("cannot publish the MachineConfig {name}"))?;
        cache::catch_up(&self.cache, &written).await;
        let verified = Verified {
            config: config.clone(),
            uid: written.uid,
            generation: written.generation,
        };
        self.verified.insert(name, verified);
        Ok(())
    }

    /// Keeps a config that the sources no longer render to, if it is still remembered.
    pub async fn republish(&mut self, name: &str) -> Result<()> {
        match self
            .verified
            .get(name)
            .map(|verified| verified.config.clone())
        {
            Some(config) => self.publish(&config).await,
            None => Ok(()),
        }
    }

    /// Lets go of the configs that are no longer `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(&str) -> bool) {
        self.verified.retain(|name, _| wanted(name));
    }

    async fn write(&self, name: &str, config: &MachineConfig) -> Result<ObjectMeta> {
        let params = PostParams::default();
        let Some(mut actual) = self.api.get_opt(name).await? else {
            return Ok(self.api.create(&params, config).await?.metadata);
        };
        if render::is_source(&actual) {
            bail!("someone else's object has that name; rename or delete it");
        }
        if actual.spec == config.spec && is_marked(&actual.metadata, config) {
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
        match self.api.delete(name, &params).await {
            Ok(_) => tracing::info!(name, "pruned a MachineConfig"),
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            Err(error) => {
                return Err(error).context(format!("cannot prune the MachineConfig {name}"));
            }
        }
        Ok(())
    }
}
