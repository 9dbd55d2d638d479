//! Decoding that one bad object cannot fail.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::Resource;
use refit_proto::text;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use serde_json::value::RawValue;

/// What is known of an object that the API server accepted and Refit cannot decode.
#[derive(Clone, Debug)]
pub struct Unreadable {
    pub metadata: ObjectMeta,
    pub pool_selector: Option<LabelSelector>,
    pub error: String,
}

/// Like kube's `DeserializeGuard`, but it also survives nesting past the JSON
/// parser's limit, which the API server allows in a schemaless field.
#[derive(Clone, Debug)]
pub enum Lenient<K> {
    Read(K),
    Unreadable(Box<Unreadable>),
}

/// The parts of an object that are always readable. `managedFields` is not
/// among them: it nests as deeply as the object.
#[derive(Deserialize)]
struct Readable {
    metadata: ReadableMetadata,
    spec: Option<ReadableSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReadableMetadata {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReadableSpec {
    machine_config_pool_selector: Option<LabelSelector>,
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Lenient<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let error = match serde_json::from_str(raw.get()) {
            Ok(object) => return Ok(Self::Read(object)),
            Err(error) => text::truncate(&text::printable(&error.to_string()), 200),
        };
        let Readable { metadata, spec } =
            serde_json::from_str(raw.get()).map_err(de::Error::custom)?;
        Ok(Self::Unreadable(Box::new(Unreadable {
            metadata: ObjectMeta {
                name: metadata.name,
                uid: metadata.uid,
                resource_version: metadata.resource_version,
                generation: metadata.generation,
                labels: metadata.labels,
                ..ObjectMeta::default()
            },
            pool_selector: spec.and_then(|spec| spec.machine_config_pool_selector),
            error,
        })))
    }
}

impl<K: Resource> Resource for Lenient<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Read(object) => object.meta(),
            Self::Unreadable(object) => &object.metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Read(object) => object.meta_mut(),
            Self::Unreadable(object) => &mut object.metadata,
        }
    }
}
