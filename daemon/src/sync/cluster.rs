//! All that the daemon asks of the API server. It watches only its own Node,
//! and gets everything else by name.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, future::ready};
use k8s_openapi::api::core::v1::{EventSource, Node};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams},
    runtime::watcher,
};
use refit_proto::{
    api::{MACHINE_CONFIGURATION, MachineConfig, MachineConfigPool, MachineConfiguration},
    node::{self, NodeView},
};
use refit_support::event::{self, Kind};
use serde_json::{Value, json};

use crate::{
    machine::credentials::{self, redact},
    mailbox::Policy,
};

/// A connection that a firewall has dropped shows only as silence.
const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Cluster {
    client: Client,
    pub node: String,
}

async fn answer<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(TIMEOUT, request).await;
    answer
        .context("the API server does not answer")?
        .map_err(redact)
}

pub fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true)
}

impl Cluster {
    pub async fn new(client: Client, node: Option<String>) -> Result<Self> {
        let node = match node {
            Some(node) => node,
            None => tokio::time::timeout(TIMEOUT, credentials::node_name(&client)).await??,
        };
        Ok(Self { client, node })
    }

    fn api<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// Yields when the protocol's part of the Node may have changed, and not for a heartbeat.
    pub fn changes(&self) -> impl Stream<Item = Result<()>> + use<> {
        let own = watcher::Config::default().fields(&format!("metadata.name={}", self.node));
        let mut seen = None;
        watcher(self.api::<Node>(), own).filter_map(move |event| {
            ready(match event {
                Err(error) => Some(Err(error).context("cannot watch the Node")),
                Ok(watcher::Event::Apply(node) | watcher::Event::InitApply(node)) => {
                    let now = Some((
                        node.uid(),
                        NodeView::read(node.annotations()),
                        is_cordoned(&node),
                    ));
                    (std::mem::replace(&mut seen, now) != seen).then_some(Ok(()))
                }
                Ok(watcher::Event::InitDone) => Some(Ok(())),
                Ok(watcher::Event::Init | watcher::Event::Delete(_)) => None,
            })
        })
    }

    pub async fn node(&self) -> Result<Option<Node>> {
        let node = answer(self.api().get_opt(&self.node)).await;
        node.with_context(|| format!("cannot get the Node {}", self.node))
    }

    pub async fn annotate(&self, annotations: &node::Patch) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        let (nodes, params) = (self.api::<Node>(), PatchParams::default());
        let patched = answer(nodes.patch_metadata(&self.node, &params, &patch)).await;
        patched.map(drop).context("cannot annotate the Node")
    }

    /// Whether the rights that Refit grants to nodes are gone.
    pub async fn is_uninstalled(&self) -> Result<bool> {
        let settings = self.api::<MachineConfiguration>();
        answer(async {
            match settings.get_opt(MACHINE_CONFIGURATION).await {
                Err(kube::Error::Api(status)) if status.code == 403 => Ok(true),
                found => found.map(|_| false),
            }
        })
        .await
    }

    pub async fn pool(&self, name: Option<&str>) -> Result<Option<MachineConfigPool>> {
        let Some(name) = name else {
            return Ok(None);
        };
        let pool = answer(self.api().get_opt(name)).await;
        pool.with_context(|| format!("cannot get the pool {name}"))
    }

    pub async fn policy(&self, pool: Option<&str>) -> Result<Policy> {
        let pool = self.pool(pool).await?;
        let settings: Option<MachineConfiguration> =
            answer(self.api().get_opt(MACHINE_CONFIGURATION))
                .await
                .context("cannot get the MachineConfiguration")?;
        Ok(Policy::of(
            pool.map(|pool| pool.spec).unwrap_or_default(),
            settings
                .map(|s| s.spec.node_disruption_policy)
                .unwrap_or_default(),
        ))
    }

    pub async fn config(&self, name: &str) -> Result<Option<Value>> {
        let resource = ApiResource::erase::<MachineConfig>(&());
        let configs = Api::<DynamicObject>::all_with(self.client.clone(), &resource);
        let config = answer(configs.get_opt(name)).await;
        let config = config.with_context(|| format!("cannot get the MachineConfig {name}"))?;
        Ok(config.map(serde_json::to_value).transpose()?)
    }

    pub async fn warn(&self, node: &Node, message: &str) -> Result<()> {
        let source = EventSource {
            component: Some("refitd".into()),
            host: Some(self.node.clone()),
        };
        let event = event::new(
            source,
            Kind::Warning,
            node.object_ref(&()),
            "UpdateNote",
            message,
        );
        let events = Api::namespaced(self.client.clone(), event::NAMESPACE);
        answer(events.create(&PostParams::default(), &event))
            .await
            .map(drop)
    }
}
