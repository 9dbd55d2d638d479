//! Everything that rendering reads.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use kube::{Api, Client, Resource, ResourceExt, api::PartialObjectMeta, runtime::watcher::Config};
use refit_proto::{
    api::{
        ContainerRuntimeConfig, ControllerConfig, KubeletConfig, MACHINE_CONFIGURATION,
        MachineConfig, MachineConfigPool, MachineConfiguration, SourceKind, SourceRef, names,
    },
    hold,
    rollout::history::Write,
};

use crate::{
    cache::{self, Cache, Store},
    context::{Published, Render, Renders},
    secrets::copies::HashedSecret,
};

fn not_generated() -> String {
    format!("!{}", names::GENERATED_LABEL)
}

/// The watches of one term.
#[derive(Clone)]
pub struct Caches {
    pub controller: Cache<ControllerConfig>,
    pub pools: Cache<MachineConfigPool>,
    pub machine_configs: Cache<MachineConfig>,
    pub kubelet_configs: Cache<KubeletConfig>,
    pub runtime_configs: Cache<ContainerRuntimeConfig>,
    pub published: Cache<Published>,
    /// Only the pools that use a Secret wait for this cache.
    pub secrets: Cache<HashedSecret>,
    policy: Cache<PartialObjectMeta<MachineConfiguration>>,
}

impl Caches {
    pub fn start(client: &Client) -> Self {
        Self {
            controller: cache::watch(client, cache::named(names::CONTROLLER_CONFIG)),
            pools: cache::watch_pools(client),
            machine_configs: cache::watch_machine_configs(
                client,
                Config::default().labels(&not_generated()),
            ),
            kubelet_configs: cache::watch(client, Config::default()),
            runtime_configs: cache::watch(client, Config::default()),
            published: cache::watch(client, Config::default().labels(names::GENERATED_LABEL)),
            secrets: cache::watch_namespace(client, Config::default()),
            policy: cache::watch(client, cache::named(MACHINE_CONFIGURATION)),
        }
    }

    /// Waits for a change since the last [`Self::snapshot`].
    pub async fn changed(&mut self) {
        // A watch outlives its handles, so none of these can fail.
        tokio::select! {
            _ = self.controller.changed() => {}
            _ = self.pools.changed() => {}
            _ = self.machine_configs.changed() => {}
            _ = self.kubelet_configs.changed() => {}
            _ = self.runtime_configs.changed() => {}
            _ = self.published.changed() => {}
            _ = self.secrets.changed() => {}
            _ = self.policy.changed() => {}
        }
    }

    /// The kinds whose first list has not arrived.
    pub fn unsynced(&self) -> Vec<&'static str> {
        let machine_configs =
            self.machine_configs.borrow().synced && self.published.borrow().synced;
        let kinds = [
            ("controllerconfigs", self.controller.borrow().synced),
            ("machineconfigpools", self.pools.borrow().synced),
            ("machineconfigs", machine_configs),
            ("kubeletconfigs", self.kubelet_configs.borrow().synced),
            (
                "containerruntimeconfigs",
                self.runtime_configs.borrow().synced,
            ),
            ("machineconfigurations", self.policy.borrow().synced),
        ];
        kinds
            .into_iter()
            .filter_map(|(kind, synced)| (!synced).then_some(kind))
            .collect()
    }

    pub fn controller(&self) -> Option<Arc<ControllerConfig>> {
        self.controller
            .borrow()
            .objects
            .get(names::CONTROLLER_CONFIG)
            .cloned()
    }

    /// Copies only pointers to the objects.
    pub fn snapshot(&mut self) -> Sources {
        self.published.mark_unchanged();
        let policy = self.policy.borrow_and_update();
        let policy = policy.metadata().next().map(|policy| {
            let uid = policy.uid.as_deref().unwrap_or_default();
            format!("{uid}/{}", policy.generation.unwrap_or_default())
        });
        Sources {
            policy: policy.unwrap_or_default(),
            controller: self.controller.borrow_and_update().clone(),
            pools: self.pools.borrow_and_update().clone(),
            machine_configs: self.machine_configs.borrow_and_update().clone(),
            kubelet_configs: self.kubelet_configs.borrow_and_update().clone(),
            runtime_configs: self.runtime_configs.borrow_and_update().clone(),
            secrets: self.secrets.borrow_and_update().clone(),
        }
    }
}

/// The users' objects at one moment.
#[derive(Clone, Default)]
pub struct Sources {
    pub policy: String,
    controller: Store<ControllerConfig>,
    pub pools: Store<MachineConfigPool>,
    pub machine_configs: Store<MachineConfig>,
    pub kubelet_configs: Store<KubeletConfig>,
    pub runtime_configs: Store<ContainerRuntimeConfig>,
    pub secrets: Store<HashedSecret>,
}

/// The objects that are not being deleted. Someone else's finalizer must not keep a config on nodes.
pub fn living<K: Resource>(store: &Store<K>) -> impl Iterator<Item = &K> {
    let objects = store.objects.values().map(|object| &**object);
    objects.filter(|object| object.meta().deletion_timestamp.is_none())
}

impl Sources {
    /// The state in which no pool can be rendered, for one reason.
    pub fn all_waiting(&self, why: &str, touch_nodes: bool) -> Renders {
        let waiting = |name: &String| (name.clone(), Render::Waiting(why.to_owned()));
        Renders {
            touch_nodes,
            policy: self.policy.clone(),
            pools: self.pools.objects.keys().map(waiting).collect(),
            is_retargeting: false,
        }
    }

    pub fn last_write(&self, source: &SourceRef) -> Option<Write> {
        fn of<K: Resource>(store: &Store<K>, name: &str) -> Option<Write> {
            let entry = store
                .objects
                .get(name)?
                .meta()
                .managed_fields
                .as_ref()?
                .first()?;
            Some(Write {
                manager: entry.manager.clone(),
                time: entry.time.as_ref().map(|time| time.0),
            })
        }
        match source.kind {
            SourceKind::MachineConfig => of(&self.machine_configs, &source.name),
            SourceKind::KubeletConfig => of(&self.kubelet_configs, &source.name),
            SourceKind::ContainerRuntimeConfig => of(&self.runtime_configs, &source.name),
            SourceKind::ControllerConfig => of(&self.controller, &source.name),
            SourceKind::Secret => of(&self.secrets, &source.name),
        }
    }

    /// Changes with anything that rendering depends on, and not with a status.
    pub fn fingerprint(&self, controller: &ControllerConfig) -> u64 {
        let mut hasher = DefaultHasher::new();
        let sources = [&controller.metadata]
            .into_iter()
            .chain(self.machine_configs.metadata())
            .chain(self.kubelet_configs.metadata())
            .chain(self.runtime_configs.metadata());
        for source in sources {
            (&source.uid, source.generation, &source.labels).hash(&mut hasher);
            source.deletion_timestamp.is_some().hash(&mut hasher);
        }
        // A pool's generation also counts its target, which rendering writes.
        for pool in living(&self.pools) {
            let selector = format!("{:?}", pool.spec.machine_config_selector);
            (&pool.metadata.uid, &pool.metadata.labels, selector).hash(&mut hasher);
            hold::pin(pool).hash(&mut hasher);
            for hold in hold::holds(pool) {
                (hold.source, hold.from, hold.to, hold.lifted).hash(&mut hasher);
            }
        }
        self.secrets.hash_values(&mut hasher);
        hasher.finish()
    }

    /// Each kind has a watch of its own, so a new pool can arrive here before
    /// the KubeletConfig that was created ahead of it. This rules that out.
    pub async fn are_current(
        &self,
        client: &Client,
        controller: &ControllerConfig,
    ) -> kube::Result<bool> {
        let users = not_generated();
        let controllers = Api::<ControllerConfig>::all(client.clone());
        let (live, machine, kubelet, runtime) = tokio::try_join!(
            controllers.get_opt(names::CONTROLLER_CONFIG),
            cache::is_current(client, &self.machine_configs, &users),
            cache::is_current(client, &self.kubelet_configs, ""),
            cache::is_current(client, &self.runtime_configs, ""),
        )?;
        let same =
            live.is_some_and(|live| live.uid() == controller.uid() && live.spec == controller.spec);
        Ok(same && machine && kubelet && runtime)
    }
}
