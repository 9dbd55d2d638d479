//! One immutable copy of each value, under a random name.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    hash::{Hash, Hasher},
};

use anyhow::{Context, Result};
use k8s_openapi::{
    ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, PostParams},
};
use refit_proto::{
    api::names,
    secret::{self, COPY_KEY, Missing, SecretRef},
};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::cache::{self, Cache, Store};

/// Stands for a value in the cache. It never leaves this process.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "ByteString")]
struct ValueHash([u8; 32]);

impl From<ByteString> for ValueHash {
    fn from(value: ByteString) -> Self {
        Self(Sha256::digest(value.0).into())
    }
}

impl fmt::Debug for ValueHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hash>")
    }
}

/// A Secret without its values.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Secret)]
pub struct HashedSecret {
    metadata: ObjectMeta,
    #[serde(default)]
    data: BTreeMap<String, ValueHash>,
}

impl HashedSecret {
    fn is_copy(&self) -> bool {
        self.labels()
            .get(names::GENERATED_LABEL)
            .is_some_and(|label| label == names::GENERATED_SECRET)
    }
}

fn source_annotation(secret: &SecretRef) -> String {
    format!("{}/{}", secret.name, secret.key)
}

impl Store<HashedSecret> {
    /// The version of the copy that has the key's present value, if there is one yet.
    pub fn version(&self, secret: &SecretRef) -> Result<Option<String>, Missing> {
        let data = &self.objects.get(&secret.name).ok_or(Missing::Secret)?.data;
        let value = data
            .get(&secret.key)
            .ok_or_else(|| Missing::Key(data.keys().cloned().collect()))?;
        Ok(self.copy_with(secret, value))
    }

    /// The oldest, should two leaders each have made one.
    fn copy_with(&self, secret: &SecretRef, value: &ValueHash) -> Option<String> {
        let source = source_annotation(secret);
        let fitting = self.objects.values().filter(|copy| {
            copy.is_copy()
                && copy.metadata.deletion_timestamp.is_none()
                && copy.annotations().get(names::COPY_OF_ANNOTATION) == Some(&source)
                && copy.data.get(COPY_KEY) == Some(value)
        });
        let oldest = fitting.min_by_key(|copy| {
            (
                &copy.metadata.creation_timestamp,
                cache::version(&copy.metadata),
            )
        })?;
        secret::version_in(&oldest.name_any()).map(Into::into)
    }

    /// Hashes the names, keys and values, and nothing that a refresh changes.
    pub fn hash_values(&self, hasher: &mut impl Hasher) {
        self.synced.hash(hasher);
        for (name, secret) in &self.objects {
            (name, &secret.data).hash(hasher);
        }
    }
}

/// For a copy, or for a Role or a RoleBinding that grants copies.
pub(super) fn metadata(name: String) -> ObjectMeta {
    ObjectMeta {
        name: Some(name),
        labels: Some(
            [(
                names::GENERATED_LABEL.into(),
                names::GENERATED_SECRET.into(),
            )]
            .into(),
        ),
        ..ObjectMeta::default()
    }
}

fn api(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), names::NAMESPACE)
}

/// Copies the key's present value, unless it has a copy. If the key has just gone, the cache will tell.
pub async fn create(
    client: &Client,
    cache: &Cache<HashedSecret>,
    secret: &SecretRef,
) -> Result<()> {
    let failed = || format!("cannot copy the {secret}");
    let source = api(client)
        .get_opt(&secret.name)
        .await
        .with_context(failed)?;
    let Some(value) = source.and_then(|source| source.data?.remove(&secret.key)) else {
        return Ok(());
    };
    if cache
        .borrow()
        .copy_with(secret, &value.clone().into())
        .is_some()
    {
        return Ok(());
    }
    let name = secret::copy_name(&format!("{:016x}", fastrand::u64(..)));
    let copy = Secret {
        metadata: ObjectMeta {
            annotations: Some(
                [(names::COPY_OF_ANNOTATION.into(), source_annotation(secret))].into(),
            ),
            ..metadata(name.clone())
        },
        data: Some([(COPY_KEY.into(), value)].into()),
        immutable: Some(true),
        ..Secret::default()
    };
    let created = api(client)
        .create(&PostParams::default(), &copy)
        .await
        .with_context(failed)?;
    tracing::info!(name, "copied the {secret}");
    cache::catch_up(cache, &created.metadata).await;
    Ok(())
}

/// The copies that a rendered config refers to.
pub fn listed_on(config: &ObjectMeta) -> impl Iterator<Item = &str> {
    let listed = config
        .annotations
        .as_ref()
        .and_then(|all| all.get(names::SECRET_COPIES_ANNOTATION));
    listed
        .into_iter()
        .flat_map(|names| names.split_terminator(','))
}

pub async fn prune(
    client: &Client,
    secrets: &Store<HashedSecret>,
    needed: &BTreeSet<&str>,
) -> Result<()> {
    for (name, secret) in &secrets.objects {
        if secret.is_copy()
            && secret.metadata.deletion_timestamp.is_none()
            && !needed.contains(&**name)
        {
            match api(client).delete(name, &DeleteParams::default()).await {
                Ok(_) => tracing::info!(name, "pruned a copy of a Secret"),
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                Err(error) => return Err(error).context(format!("cannot prune the Secret {name}")),
            }
        }
    }
    Ok(())
}
