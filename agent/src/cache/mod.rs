//! Copies of objects, kept current by watches.
//!
//! An object that cannot be decoded is set aside by name. It never fails the
//! list or the watch that it came in.

mod lenient;
pub mod pack;

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use refit_proto::api::{MachineConfig, MachineConfigPool, names::NAMESPACE};
use refit_support::cluster::is_away;
use serde::de::DeserializeOwned;
use tokio::{sync::watch, time};

use crate::backoff::Backoff;
pub use lenient::{Lenient, Unreadable};

/// A healthy watch echoes a write within milliseconds.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// A page is in memory twice while it is decoded, and a config can be large.
const PAGE_SIZE: u32 = 50;
/// A pool with a thousand sources decodes to over half a megabyte.
const POOL_PAGE_SIZE: u32 = 4;
/// kubectl keeps a second copy of the whole object here.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A handle on a watch, which ends with its last handle.
pub type Cache<K> = watch::Receiver<Store<K>>;

/// All objects of one kind, by name.
#[derive(Debug)]
pub struct Store<K> {
    /// Whether the first list has arrived. Until then, absence means nothing.
    pub synced: bool,
    pub objects: BTreeMap<String, Arc<K>>,
    pub unreadable: BTreeMap<String, Unreadable>,
    /// The highest resource version seen.
    version: u64,
}

impl<K> Default for Store<K> {
    fn default() -> Self {
        Self {
            synced: false,
            objects: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            version: 0,
        }
    }
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self {
            objects: self.objects.clone(),
            unreadable: self.unreadable.clone(),
            ..*self
        }
    }
}

impl<K: Resource> Store<K> {
    /// The metadata of every object, readable or not.
    pub fn metadata(&self) -> impl Iterator<Item = &ObjectMeta> {
        let unreadable = self.unreadable.values().map(|object| &object.metadata);
        self.objects
            .values()
            .map(|object| object.meta())
            .chain(unreadable)
    }

    /// It grows with each change.
    pub fn last_version(&self) -> u64 {
        self.version
    }

    fn remove(&mut self, object: &Lenient<K>) {
        self.version = self.version.max(version(object.meta()));
        let name = object.name_any();
        self.objects.remove(&name);
        self.unreadable.remove(&name);
    }

    fn insert(&mut self, object: Lenient<K>, shrink: fn(&mut K)) {
        self.remove(&object);
        let name = object.name_any();
        match object {
            Lenient::Read(mut object) => {
                shrink(&mut object);
                let metadata = object.meta_mut();
                metadata.managed_fields =
                    metadata.managed_fields.take().and_then(pack::last_writer);
                if let Some(annotations) = &mut metadata.annotations {
                    annotations.remove(LAST_APPLIED);
                }
                self.objects.insert(name, Arc::new(object));
            }
            Lenient::Unreadable(object) => {
                tracing::warn!(name, error = object.error, "cannot read an object");
                self.unreadable.insert(name, *object);
            }
        }
    }
}

/// An object's resource version, which grows with each write to its kind.
pub fn version(metadata: &ObjectMeta) -> u64 {
    let text = metadata.resource_version.as_deref();
    text.and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// Starts watching the objects of a kind that `config` selects.
pub fn watch<K>(client: &Client, config: watcher::Config) -> Cache<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    start(
        Api::all(client.clone()),
        config.page_size(PAGE_SIZE),
        |_| {},
    )
}

/// Starts watching the pools, which are kept [packed](pack).
pub fn watch_pools(client: &Client) -> Cache<MachineConfigPool> {
    let config = watcher::Config::default().page_size(POOL_PAGE_SIZE);
    start(Api::all(client.clone()), config, pack::pool)
}

pub fn watch_machine_configs(client: &Client, config: watcher::Config) -> Cache<MachineConfig> {
    start(
        Api::all(client.clone()),
        config.page_size(PAGE_SIZE),
        pack::machine_config,
    )
}

/// [`watch`] in Refit's own namespace.
pub fn watch_namespace<K>(client: &Client, config: watcher::Config) -> Cache<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + Debug
        + Send
        + Sync
        + 'static,
{
    start(
        Api::namespaced(client.clone(), NAMESPACE),
        config.page_size(PAGE_SIZE),
        |_| {},
    )
}

fn start<K>(api: Api<Lenient<K>>, config: watcher::Config, shrink: fn(&mut K)) -> Cache<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let (store, cache) = watch::channel(Store::default());
    tokio::spawn(async move {
        tokio::select! {
            () = follow(api, config, shrink, &store) => {}
            () = store.closed() => {}
        }
    });
    cache
}

/// Selects the one object with this name.
pub fn named(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}

/// Waits, briefly, until the cache has seen the write that returned `written`,
/// so that the next look at it does not call for the same write again.
pub async fn catch_up<K>(cache: &Cache<K>, written: &ObjectMeta) {
    let (mut cache, written) = (cache.clone(), version(written));
    let echo = cache.wait_for(|store| store.version >= written);
    if time::timeout(CATCH_UP_TIMEOUT, echo).await.is_err() {
        tracing::debug!("a watch is behind the agent's own writes");
    }
}

/// Whether a write failed only because it was based on an old copy. The cache will catch up.
pub fn is_stale(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}

/// Asks the API server whether `store`, which holds what `labels` selects, has missed any change.
pub async fn is_current<K>(client: &Client, store: &Store<K>, labels: &str) -> kube::Result<bool>
where
    K: Resource<DynamicType = ()> + Clone + Debug,
{
    let api = Api::<Lenient<PartialObjectMeta<K>>>::all(client.clone());
    let listed = api.list(&ListParams::default().labels(labels)).await?.items;
    let seen = |object: &Lenient<_>| version(object.meta()) <= store.version;
    Ok(listed.len() == store.metadata().count() && listed.iter().all(seen))
}

/// Warns only of a refusal. An API server that is away is reported once, by the election.
pub fn log_watch_error(resource: &str, error: &watcher::Error) {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    // One that has just started answers 429 until it has filled its caches.
    let is_starting = |cause: &_| matches!(cause, kube::Error::Api(status) if status.code == 429);
    match error {
        WatchError(status) if status.code == 410 => {
            tracing::info!("listing {resource} again: {}", status.message);
        }
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause)
            if is_away(cause) || is_starting(cause) =>
        {
            tracing::debug!(%error, "cannot watch {resource}");
        }
        _ => tracing::warn!(%error, "cannot watch {resource}; trying again"),
    }
}

async fn follow<K>(
    api: Api<Lenient<K>>,
    config: watcher::Config,
    shrink: fn(&mut K),
    store: &watch::Sender<Store<K>>,
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut events = pin!(watcher::watcher(api, config));
    let mut listed = Store::default();
    let mut backoff = Backoff::default();
    while let Some(event) = events.next().await {
        if !matches!(event, Err(_) | Ok(Event::Init)) {
            backoff = Backoff::default();
        }
        match event {
            Ok(Event::Init) => listed = Store::default(),
            Ok(Event::InitApply(object)) => listed.insert(object, shrink),
            Ok(Event::InitDone) => {
                listed.synced = true;
                store.send_replace(std::mem::take(&mut listed));
            }
            Ok(Event::Apply(object)) => store.send_modify(|store| store.insert(object, shrink)),
            Ok(Event::Delete(object)) => store.send_modify(|store| store.remove(&object)),
            Err(error) => {
                log_watch_error(&K::plural(&()), &error);
                backoff.wait().await;
            }
        }
    }
}
