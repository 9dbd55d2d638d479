//! A Role for each pool that names its copies, bound to its members' kubelets by name.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use anyhow::{Context as _, Result};
use k8s_openapi::{
    NamespaceResourceScope,
    api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::watcher,
};
use refit_proto::api::names;
use refit_support::secret_copies;
use serde::{Serialize, de::DeserializeOwned};

use super::copies::metadata;
use crate::{
    backoff::Backoff,
    cache::{self, Cache},
    context::{Context, Grant},
};

const RBAC: &str = "rbac.authorization.k8s.io";
/// Each node that joins or leaves rewrites one binding.
const NODES_IN_BINDING: usize = 500;

fn objects(grants: &BTreeMap<String, Grant>) -> (Vec<Role>, Vec<RoleBinding>) {
    let (mut roles, mut bindings) = (Vec::new(), Vec::new());
    // A rule that names no Secret would give all.
    for (pool, grant) in grants.iter().filter(|(_, grant)| !grant.copies.is_empty()) {
        let name = format!("refit-secrets-{pool}");
        let rule = PolicyRule {
            api_groups: Some(vec![String::new()]),
            resources: Some(vec!["secrets".into()]),
            resource_names: Some(grant.copies.iter().cloned().collect()),
            verbs: vec!["get".into()],
            ..PolicyRule::default()
        };
        roles.push(Role {
            metadata: metadata(name.clone()),
            rules: Some(vec![rule]),
        });

        let count = grant.nodes.len().div_ceil(NODES_IN_BINDING) as u64;
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for node in &grant.nodes {
            let share = BuildHasherDefault::<DefaultHasher>::new().hash_one(node) % count;
            shares.entry(share).or_default().push(Subject {
                api_group: Some(RBAC.into()),
                kind: "User".into(),
                name: format!("system:node:{node}"),
                namespace: None,
            });
        }
        bindings.extend(shares.into_iter().map(|(share, subjects)| RoleBinding {
            metadata: metadata(format!("{name}-{share}")),
            role_ref: RoleRef {
                api_group: RBAC.into(),
                kind: "Role".into(),
                name: name.clone(),
            },
            subjects: Some(subjects),
        }));
    }
    (roles, bindings)
}

/// Makes the agent's objects of one kind be `wanted`. One that fails holds up no other.
async fn converge<K>(
    client: &Client,
    cache: &mut Cache<K>,
    wanted: &[K],
    is_same: fn(&K, &K) -> bool,
) -> Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned,
{
    let api = Api::<K>::namespaced(client.clone(), names::NAMESPACE);
    let (mut present, mut result) = (cache.borrow_and_update().objects.clone(), Ok(()));
    for object in wanted {
        let name = object.name_any();
        if present
            .remove(&name)
            .is_none_or(|present| !is_same(&present, object))
        {
            let params = PatchParams::apply(names::AGENT).force();
            match api.patch(&name, &params, &Patch::Apply(object)).await {
                Ok(written) => cache::catch_up(cache, written.meta()).await,
                Err(error) => {
                    result = Err(error).context(format!("cannot write the {} {name}", K::kind(&())))
                }
            }
        }
    }
    for name in present.keys() {
        if let Err(error) = api.delete_opt(name, &DeleteParams::default()).await {
            result = Err(error).context(format!("cannot delete the {} {name}", K::kind(&())));
        }
    }
    result
}

/// Runs until it is dropped.
pub async fn run(context: &Context) {
    let (client, own) = (
        &context.client,
        watcher::Config::default().labels(&secret_copies::selector()),
    );
    let mut roles = cache::watch_namespace::<Role>(client, own.clone());
    let mut bindings = cache::watch_namespace::<RoleBinding>(client, own);
    let (mut grants, mut backoff) = (context.grants.subscribe(), Backoff::default());
    loop {
        let wanted = grants.borrow_and_update().as_ref().map(objects);
        if let Some(wanted) = wanted.filter(|_| roles.borrow().synced && bindings.borrow().synced) {
            // The API server lets the agent bind only a Role that exists.
            let of_roles = converge(client, &mut roles, &wanted.0, |a, b| a.rules == b.rules).await;
            let of_bindings = converge(client, &mut bindings, &wanted.1, |a, b| {
                a.subjects == b.subjects
            })
            .await;
            if let Err(error) = of_roles.and(of_bindings) {
                tracing::warn!("{error:#}");
                context.metrics.sync_errors.inc();
                backoff.wait().await;
                continue;
            }
            backoff = Backoff::default();
        }
        // A watch outlives its handles, and the context its sender, so none of these can fail.
        tokio::select! {
            _ = grants.changed() => {}
            _ = roles.changed() => {}
            _ = bindings.changed() => {}
        }
    }
}
