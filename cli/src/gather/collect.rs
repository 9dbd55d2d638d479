//! Copies related objects, and what their namespaces hold, into the archive.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, LogParams, TypeMeta},
    discovery::{self, ApiGroup, Scope},
};
use refit_proto::{
    api::{RelatedObject, names},
    text::printable,
};

use super::{archive::Archive, redact};
use crate::{
    cluster::list,
    deploy::pods::{node_of, pod_problem},
    output,
};

/// What is taken from a related namespace, besides Events and logs.
const WORKLOADS: &[(&str, &str)] = &[
    ("", "pods"),
    ("apps", "deployments"),
    ("apps", "replicasets"),
    ("apps", "daemonsets"),
    ("apps", "statefulsets"),
    ("batch", "jobs"),
];
/// Pods of one namespace whose logs are taken, the failing ones first.
const LOGGED_PODS: usize = 200;
const LOG_LINES: i64 = 5000;
const LOG_BYTES: i64 = 8 << 20;
const LOGS_AT_ONCE: usize = 8;
/// A log comes from the pod's kubelet, which may be what is broken.
const LOG_TIMEOUT: Duration = Duration::from_secs(15);
/// Enough to list the Nodes of the largest cluster.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// What cannot be read is noted and passed over. Only a failed write is an error.
pub struct Collector<'a> {
    client: &'a Client,
    archive: &'a Archive,
    groups: BTreeMap<String, ApiGroup>,
    /// What could not be collected, and why.
    pub skipped: Vec<String>,
}

impl<'a> Collector<'a> {
    pub fn new(client: &'a Client, archive: &'a Archive) -> Self {
        Self {
            client,
            archive,
            groups: BTreeMap::new(),
            skipped: Vec::new(),
        }
    }

    /// The result of a read, or `None` and a note of what was skipped.
    pub fn or_skip<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        let note = |error| {
            self.skipped
                .push(format!("{what}: {}", output::describe(&error)))
        };
        result.map_err(note).ok()
    }

    /// Saves the objects, and returns them as they were read.
    pub async fn related(&mut self, related: &RelatedObject) -> Result<Vec<DynamicObject>> {
        let RelatedObject {
            group,
            resource,
            namespace,
            name,
        } = related;
        let what = [resource, namespace, name].map(String::as_str);
        let what = what
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>();
        let read = within(READ_TIMEOUT, self.read(related)).await;
        let objects = self.or_skip(&what.join("/"), read).unwrap_or_default();
        let folder = format!("{resource}.{group}");
        let folder = folder.trim_end_matches('.');
        for object in &objects {
            let mut value = serde_json::to_value(object)?;
            redact::object(&mut value);
            let (file, text) = (
                object.name_any() + ".yaml",
                serde_saphyr::to_string(&value)?,
            );
            match &object.metadata.namespace {
                Some(namespace) => self
                    .archive
                    .write(&["namespaces", namespace, folder, &file], &text),
                None => self.archive.write(&["cluster", folder, &file], &text),
            }?;
        }
        Ok(objects)
    }

    async fn read(&mut self, related: &RelatedObject) -> Result<Vec<DynamicObject>> {
        let RelatedObject {
            group,
            resource,
            namespace,
            name,
        } = related;
        if redact::is_secret(resource) {
            bail!("secrets are never collected");
        }
        // These become parts of a URL, where they must not lead to another resource.
        let is_name = |text: &&String| !text.contains(['/', '?', '#', '%']) && *text != "..";
        if ![group, namespace, name].iter().all(is_name) {
            bail!("this is not a valid object name");
        }
        let (resource, scope) = self.discover(group, resource).await?;
        let api: Api<DynamicObject> = match scope {
            Scope::Namespaced if !namespace.is_empty() => {
                Api::namespaced_with(self.client.clone(), namespace, &resource)
            }
            _ => Api::all_with(self.client.clone(), &resource),
        };
        let mut objects = match name.as_str() {
            "" => list(&api, ListParams::default()).await?,
            name => vec![api.get(name).await?],
        };
        // The items of a list come without their type, which redaction goes by.
        for object in &mut objects {
            let (api_version, kind) = (resource.api_version.clone(), resource.kind.clone());
            object.types = Some(TypeMeta { api_version, kind });
        }
        Ok(objects)
    }

    async fn discover(&mut self, group: &str, plural: &str) -> Result<(ApiResource, Scope)> {
        if !self.groups.contains_key(group) {
            let found = discovery::group(self.client, group).await?;
            self.groups.insert(group.to_owned(), found);
        }
        let mut served = self.groups[group].resources_by_stability().into_iter();
        let found = served.find(|(resource, _)| resource.plural == plural);
        let (resource, capabilities) = found.context("the cluster has no such resource")?;
        Ok((resource, capabilities.scope))
    }

    /// Saves a namespace's workloads, Events and logs. `unsettled_nodes` are not at rest.
    pub async fn namespace(
        &mut self,
        namespace: &str,
        unsettled_nodes: &BTreeSet<String>,
    ) -> Result<()> {
        let mut pods: Vec<Pod> = Vec::new();
        for (group, resource) in WORKLOADS {
            let related = RelatedObject {
                group: (*group).to_owned(),
                resource: (*resource).to_owned(),
                namespace: namespace.to_owned(),
                name: String::new(),
            };
            let objects = self.related(&related).await?;
            if *resource == "pods" {
                pods.extend(objects.into_iter().filter_map(|pod| pod.try_parse().ok()));
            }
        }
        self.events(namespace, |_| true).await?;

        pods.sort_by_cached_key(|pod| {
            let on_unsettled_node = node_of(pod).is_some_and(|node| unsettled_nodes.contains(node));
            (
                pod_problem(pod).is_none() && !on_unsettled_node,
                pod.name_any(),
            )
        });
        if pods.len() > LOGGED_PODS {
            let rest = pods.split_off(LOGGED_PODS).len();
            let gap =
                format!("logs of {rest} pods in {namespace}: past the limit of {LOGGED_PODS}");
            self.skipped.push(gap);
        }
        self.logs(namespace, &pods).await
    }

    /// Saves the Events about Nodes and Refit's kinds, which have no namespace of their own.
    pub async fn cluster_events(&mut self) -> Result<()> {
        let wanted = |event: &Event| {
            let about = &event.involved_object;
            about.kind.as_deref() == Some("Node")
                || about
                    .api_version
                    .as_ref()
                    .is_some_and(|v| v.starts_with(names::GROUP))
        };
        self.events("default", wanted).await
    }

    async fn events(&mut self, namespace: &str, wanted: impl Fn(&Event) -> bool) -> Result<()> {
        let api = Api::<Event>::namespaced(self.client.clone(), namespace);
        let read = within(READ_TIMEOUT, list(&api, ListParams::default())).await;
        let Some(events) = self.or_skip(&format!("events/{namespace}"), read) else {
            return Ok(());
        };
        let mut lines: Vec<_> = events.into_iter().filter(wanted).map(event_line).collect();
        lines.sort();
        self.archive
            .write(&["namespaces", namespace, "events.txt"], &lines.concat())
    }

    async fn logs(&mut self, namespace: &str, pods: &[Pod]) -> Result<()> {
        let api = &Api::<Pod>::namespaced(self.client.clone(), namespace);
        let reads = pods
            .iter()
            .flat_map(runs)
            .map(|(pod, container, previous)| async move {
                let params = LogParams {
                    container: Some(container.clone()),
                    previous,
                    tail_lines: Some(LOG_LINES),
                    limit_bytes: Some(LOG_BYTES),
                    ..Default::default()
                };
                let log = within(LOG_TIMEOUT, async { Ok(api.logs(&pod, &params).await?) }).await;
                let suffix = if previous { ".previous.log" } else { ".log" };
                (pod, container + suffix, log)
            });
        let mut reads = stream::iter(reads).buffered(LOGS_AT_ONCE);
        while let Some((pod, file, log)) = reads.next().await {
            if let Some(log) = self.or_skip(&format!("logs/{namespace}/{pod}/{file}"), log) {
                let path = ["namespaces", namespace, "logs", &pod, &file];
                self.archive.write(&path, &redact::text(&log))?;
            }
        }
        Ok(())
    }
}

/// Pod, container, and whether it is the run before the last, for each run that has a log.
fn runs(pod: &Pod) -> Vec<(String, String, bool)> {
    let lists = pod
        .status
        .iter()
        .flat_map(|s| [&s.init_container_statuses, &s.container_statuses]);
    let mut runs = Vec::new();
    for container in lists.flatten().flatten() {
        let run = |previous| (pod.name_any(), container.name.clone(), previous);
        runs.extend(container.container_id.is_some().then(|| run(false)));
        runs.extend((container.restart_count > 0).then(|| run(true)));
    }
    runs
}

fn event_line(event: Event) -> String {
    let time = event
        .last_timestamp
        .map(|time| time.0)
        .or(event.event_time.map(|time| time.0))
        .unwrap_or_default();
    let about = event.involved_object;
    let [level, kind, name, reason, message] = [
        event.type_,
        about.kind,
        about.name,
        event.reason,
        event.message,
    ]
    .map(Option::unwrap_or_default);
    let line = format!("{time:.0} {level} {kind}/{name} {reason}: {message}");
    printable(&redact::text(&line)) + "\n"
}

/// Gives up on a read that hangs.
pub async fn within<T>(limit: Duration, read: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| anyhow!("no answer in {} s", limit.as_secs());
    tokio::time::timeout(limit, read).await.map_err(late)?
}
