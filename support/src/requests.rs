//! Requests to the API server that several programs make, with errors that name the object.

use std::fmt::Debug;

use anyhow::{Context, Result};
use futures::{Stream, stream};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, ListParams, PartialObjectMeta},
};
use serde::de::DeserializeOwned;

/// The HTTP status with which the API server refused, if it did.
pub fn refusal(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// An object of a kind with no namespace. `None` if the object or its CRD does not exist.
pub async fn get<K>(client: &Client, name: &str) -> Result<Option<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let found = Api::<K>::all(client.clone()).get_opt(name).await;
    found.with_context(|| format!("cannot read the {} {name}", K::kind(&())))
}

/// The matching objects, as many at a time as the limit in `params` says.
pub fn pages<K>(api: &Api<K>, params: ListParams) -> impl Stream<Item = Result<Vec<K>>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    stream::try_unfold(Some(params), move |params| async move {
        let Some(params) = params else {
            return Ok(None);
        };
        let page = api.list(&params).await.with_context(|| {
            let resource = api.resource_url().rsplit('/').next().unwrap_or_default();
            format!("cannot list {resource}")
        })?;
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        let next = token.map(|token| params.continue_token(&token));
        Ok(Some((page.items, next)))
    })
}

/// Deletes the objects of a kind that the labels select. With no CRD there is nothing to delete.
pub async fn delete_all<K>(client: &Client, labels: &str) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug,
{
    let api = Api::<PartialObjectMeta<K>>::all(client.clone());
    let (how, selected) = (
        DeleteParams::default(),
        ListParams::default().labels(labels),
    );
    match api.delete_collection(&how, &selected).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        result => result
            .map(drop)
            .with_context(|| format!("cannot delete the {}", K::plural(&()))),
    }
}
