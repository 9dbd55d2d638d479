//! The agent's copies of Secrets, and the roles and bindings that go with them.

use anyhow::{Context, Result};
use k8s_openapi::api::{
    core::v1::Secret,
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams},
};
use refit_proto::api::names;

pub fn selector() -> String {
    format!("{}={}", names::GENERATED_LABEL, names::GENERATED_SECRET)
}

pub async fn remove_all(client: &Client) -> Result<()> {
    let (how, own) = (
        DeleteParams::default(),
        ListParams::default().labels(&selector()),
    );
    let bindings = Api::<RoleBinding>::namespaced(client.clone(), names::NAMESPACE);
    let roles = Api::<Role>::namespaced(client.clone(), names::NAMESPACE);
    let copies = Api::<Secret>::namespaced(client.clone(), names::NAMESPACE);
    let removed = async {
        bindings.delete_collection(&how, &own).await?;
        roles.delete_collection(&how, &own).await?;
        copies.delete_collection(&how, &own).await
    };
    removed
        .await
        .map(drop)
        .context("cannot delete the copies of Secrets")
}
