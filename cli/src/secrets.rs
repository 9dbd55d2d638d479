//! What a command can learn of the Secrets that configs name. It prints no value, and works without the right to read one.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use refit_proto::{
    api::{MachineConfigPool, names},
    config::NodeConfig,
    render::{self, Earlier},
    secret::{COPY_KEY, Missing, SecretRef},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Found {
    Missing(Missing),
    /// The reference's copy has the Secret's present value.
    Copied,
    NotCopied,
    Forbidden,
}

pub async fn look_up(client: &Client, secret: &SecretRef) -> Result<Found> {
    let api = Api::<Secret>::namespaced(client.clone(), names::NAMESPACE);
    let found = async {
        let Some(source) = api.get_opt(&secret.name).await? else {
            return Ok(Found::Missing(Missing::Secret));
        };
        let mut data = source.data.unwrap_or_default();
        let Some(value) = data.remove(&secret.key) else {
            return Ok(Found::Missing(Missing::Key(data.into_keys().collect())));
        };
        let copy = match secret.copy_name() {
            Some(name) => api.get_opt(&name).await?,
            None => None,
        };
        Ok(
            if copy.and_then(|copy| copy.data?.remove(COPY_KEY)) == Some(value) {
                Found::Copied
            } else {
                Found::NotCopied
            },
        )
    };
    match found.await {
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(Found::Forbidden),
        found => found.with_context(|| format!("cannot look up the {secret}")),
    }
}

/// The version that the agent last found for a key's value, from the first of these targets that names the key.
pub fn last_version<'a>(
    targets: impl IntoIterator<Item = (&'a MachineConfigPool, &'a Earlier, &'a NodeConfig)>,
    secret: &SecretRef,
) -> Option<String> {
    targets.into_iter().find_map(|(pool, earlier, target)| {
        let (_, held) = target
            .secrets()
            .find(|(_, other)| other.is_same_key(secret))?;
        render::unheld_version(pool, earlier, held)
    })
}
