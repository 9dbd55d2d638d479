//! Copies of objects, kept current by watches.
//!
//! An object that cannot be decoded is set aside by name. It never fails the
//! list or the watch that it came in.

mod lenient;
pub mod pack;

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use refit_proto::api::{MachineConfig, MachineConfigPool, names::NAMESPACE};
use refit_support::{cluster::is_away, requests::refusal};
use serde::de::DeserializeOwned;
use tokio::{sync::watch, time};

use crate::backoff::pause_after;
pub use lenient::{Lenient, Unreadable};

/// A healthy watch echoes a write within milliseconds.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// A page is in memory twice while it is decoded, and a config or a Node can be large.
const PAGE_SIZE: u32 = 50;
/// A pool with a thousand sources decodes to over half a megabyte.
const POOL_PAGE_SIZE: u32 = 4;
/// kubectl keeps a second copy of the whole object here.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A handle on a watch, which ends with its last handle.
pub type Cache<K> = watch::Receiver<Store<K>>;

/// All objects of one kind, by name.
#[derive(Clone, Debug)]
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

impl<K: Resource> Store<K> {
    /// The metadata of every object, readable or not.
    pub fn metadata(&self) -> impl Iterator<Item = &ObjectMeta> {
        let unreadable = self.unreadable.values().map(|object| &object.metadata);
        self.objects
            .values()
            .map(|object| object.meta())
            .chain(unreadable)
    }

    /// The highest resource version seen, which grows with each change.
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

/// A kind that can be watched.
pub trait Watched:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static
{
}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static>
    Watched for K
{
}

/// Starts watching the objects of a kind that `config` selects.
pub fn watch<K: Watched>(client: &Client, config: watcher::Config) -> Cache<K> {
    start(Api::all(client.clone()), config, |_| {})
}

/// Starts watching the pools, which are kept [packed](pack).
pub fn watch_pools(client: &Client) -> Cache<MachineConfigPool> {
    let config = watcher::Config::default().page_size(POOL_PAGE_SIZE);
    start(Api::all(client.clone()), config, pack::pool)
}

pub fn watch_machine_configs(client: &Client, config: watcher::Config) -> Cache<MachineConfig> {
    start(Api::all(client.clone()), config, pack::machine_config)
}

/// [`watch`] in Refit's own namespace.
pub fn watch_namespace<K: Watched<Scope = NamespaceResourceScope>>(
    client: &Client,
    config: watcher::Config,
) -> Cache<K> {
    start(Api::namespaced(client.clone(), NAMESPACE), config, |_| {})
}

fn start<K: Watched>(
    api: Api<Lenient<K>>,
    config: watcher::Config,
    shrink: fn(&mut K),
) -> Cache<K> {
    let (store, cache) = watch::channel(Store::default());
    tokio::spawn(async move {
        let mut events = pin!(events(api, config).take_until(store.closed()));
        let mut listed = Store::default();
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listed = Store::default(),
                Event::InitApply(object) => listed.insert(object, shrink),
                Event::InitDone => {
                    listed.synced = true;
                    store.send_replace(std::mem::take(&mut listed));
                }
                Event::Apply(object) => store.send_modify(|store| store.insert(object, shrink)),
                Event::Delete(object) => store.send_modify(|store| store.remove(&object)),
            }
        }
    });
    cache
}

/// Lists and then watches. After an error it pauses, and goes on. An error that repeats is logged once.
pub fn events<K: Watched>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Event<K>> {
    let page_size = config
        .page_size
        .map_or(PAGE_SIZE, |size| size.min(PAGE_SIZE));
    let (mut failures, mut logged) = (0, None);
    watcher::watcher(api, config.page_size(page_size)).filter_map(move |event| {
        match &event {
            Err(error) => {
                if logged.replace(error.to_string()) != logged {
                    log_watch_error(&K::plural(&()), error);
                }
                failures += 1;
            }
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(_) => (failures, logged) = (0, None),
        }
        async move {
            if event.is_err() {
                time::sleep(pause_after(failures)).await;
            }
            event.ok()
        }
    })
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
    refusal(error) == Some(409)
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
fn log_watch_error(resource: &str, error: &watcher::Error) {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    // An API server that has just started answers 429 until it has filled its caches.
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
