//! References to Secrets.
//!
//! A source names a Secret and a key. The agent keeps each value in an immutable
//! copy, and a rendered config adds that copy's random version. So a new value
//! gives a new rendered name, and no config holds a value or a hash of one.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::{
    api::{MachineConfig, SecretKey, names::NAMESPACE},
    problem::{ObjectRef, Problem},
};

const COPY_PREFIX: &str = "refit-copy-";
/// The one key of a copy.
pub const COPY_KEY: &str = "value";

/// One key of a Secret in Refit's namespace.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[display("key {key} of the Secret {name}")]
pub struct SecretRef {
    pub name: String,
    pub key: String,
    /// Which copy holds the value. Only a config that the agent rendered has one.
    pub version: Option<String>,
}

pub fn copy_name(version: &str) -> String {
    format!("{COPY_PREFIX}{version}")
}

/// The version of the copy that has this name.
pub fn version_in(copy_name: &str) -> Option<&str> {
    copy_name.strip_prefix(COPY_PREFIX)
}

/// Why a reference leads nowhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Missing {
    Secret,
    /// With the keys that the Secret has.
    Key(Vec<String>),
}

impl SecretRef {
    pub fn copy_name(&self) -> Option<String> {
        self.version.as_deref().map(copy_name)
    }

    /// Whether both name the same key, in any version.
    pub fn is_same_key(&self, other: &Self) -> bool {
        (&self.name, &self.key) == (&other.name, &other.key)
    }

    /// The problem, placed at the last of the configs that has this reference.
    pub fn problem(&self, missing: &Missing, configs: &[&MachineConfig]) -> Problem {
        let Self { name, key, .. } = self;
        let problem = match missing {
            Missing::Secret => Problem::error(
                format!("there is no Secret {name} in {NAMESPACE}"),
                format!("create it there, with the key {key}"),
            ),
            Missing::Key(keys) => Problem::error(
                format!("the Secret {NAMESPACE}/{name} has no key {key}"),
                if keys.is_empty() {
                    "add it".to_owned()
                } else {
                    format!("add it, or use {}", crate::text::some_of(keys, 10))
                },
            ),
        };
        self.locate(problem, configs)
    }

    pub(crate) fn locate(&self, problem: Problem, configs: &[&MachineConfig]) -> Problem {
        let places = configs.iter().filter_map(|config| {
            let is_same_key = |reference: &SecretKey| {
                (&reference.name, &reference.key) == (&self.name, &self.key)
            };
            let mut files = config.spec.files.iter().enumerate();
            let (at, file) = files.find(|(_, file)| file.secrets().any(is_same_key))?;
            let key = file.secret.as_ref().map_or("download", |_| "secret");
            Some((config, format!("spec.files[{at}].{key}")))
        });
        match places.max_by_key(|(config, _)| config.name_any()) {
            Some((config, field)) => problem.at(&ObjectRef::of(*config), &field),
            None => problem,
        }
    }
}
