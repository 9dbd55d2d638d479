//! Reading a pool's gates.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use kube::{Api, Client, core::Selector};
use refit_proto::{
    api::{Gate, PodGate, WorkloadGate, WorkloadKind},
    rollout::GateReading,
};
use tokio::time::timeout;

use super::{failure::Failure, pods, prometheus};

/// A gate that takes longer to read is closed.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Reads the gates in order, up to the first that is closed.
pub async fn read(client: &Client, gates: &[Gate], slots: usize) -> GateReading {
    let mut reading = GateReading {
        slots,
        ..GateReading::default()
    };
    for gate in gates {
        let name = name(gate);
        let read = timeout(
            READ_TIMEOUT,
            read_one(client, gate, &name, &mut reading.held),
        )
        .await;
        reading.closed = match read.context("no answer in time").flatten() {
            Ok(None) => continue,
            Ok(Some(why)) => Some(format!("the gate {name} is closed: {why}")),
            Err(error) => Some(format!(
                "the gate {name} cannot be read, and so is closed: {error:#}"
            )),
        };
        break;
    }
    reading
}

fn name(gate: &Gate) -> String {
    let workload = || {
        gate.workload
            .as_ref()
            .map(|workload| format!("on {workload}"))
    };
    let prometheus = || {
        gate.prometheus
            .as_ref()
            .map(|gate| format!("on {}", gate.url))
    };
    let given = gate.name.clone().or_else(workload).or_else(prometheus);
    given.unwrap_or_else(|| "on pods".to_owned())
}

/// Returns why the gate holds every node, if it does, and adds to `held` the single ones.
async fn read_one(
    client: &Client,
    gate: &Gate,
    name: &str,
    held: &mut BTreeMap<String, String>,
) -> Result<Option<String>> {
    if let Some(workload) = &gate.workload {
        let replicas = replicas(client, workload).await.map_err(plain)?;
        return Ok(replicas.shortfall().map(|why| match gate.name {
            Some(_) => format!("{workload} {why}"),
            None => format!("it {why}"),
        }));
    }
    if let Some(query) = &gate.prometheus {
        let results = prometheus::query(query).await?;
        return Ok(results.map(|results| format!("its query returns {results}")));
    }
    let PodGate {
        namespace,
        selector,
    } = gate
        .pods
        .as_ref()
        .context("this agent does not know its kind")?;
    let labels = Selector::try_from(selector.clone())
        .context("its selector is malformed")?
        .to_string();
    let hold = |pod: pods::Pod| {
        if let Some(node) = &pod.spec.node_name {
            let why = || format!("the gate {name} holds {node}, which runs {pod}");
            held.entry(node.clone()).or_insert_with(why);
        }
    };
    pods::selected(client, namespace.as_deref(), &labels, hold)
        .await
        .map_err(plain)?;
    Ok(None)
}

fn plain(error: kube::Error) -> anyhow::Error {
    anyhow::Error::msg(Failure::from(error).message)
}

struct Replicas {
    /// Whether the status is about the present spec.
    observed: bool,
    wanted: i32,
    available: i32,
}

impl Replicas {
    fn shortfall(&self) -> Option<String> {
        let Self {
            observed,
            wanted,
            available,
        } = self;
        if !observed {
            return Some("has a change that its controller has not seen".to_owned());
        }
        (available < wanted).then(|| format!("has {available} of {wanted} pods ready"))
    }
}

/// Counts available pods, which are the ready ones unless `minReadySeconds` asks for more.
async fn replicas(client: &Client, gate: &WorkloadGate) -> kube::Result<Replicas> {
    let (client, namespace, name) = (client.clone(), &gate.namespace, &gate.name);
    let (metadata, observed, wanted, available) = match gate.kind {
        WorkloadKind::Deployment => {
            let found: Deployment = Api::namespaced(client, namespace).get(name).await?;
            let (spec, status) = (
                found.spec.unwrap_or_default(),
                found.status.unwrap_or_default(),
            );
            (
                found.metadata,
                status.observed_generation,
                spec.replicas,
                status.available_replicas,
            )
        }
        WorkloadKind::StatefulSet => {
            let found: StatefulSet = Api::namespaced(client, namespace).get(name).await?;
            let (spec, status) = (
                found.spec.unwrap_or_default(),
                found.status.unwrap_or_default(),
            );
            (
                found.metadata,
                status.observed_generation,
                spec.replicas,
                status.available_replicas,
            )
        }
        WorkloadKind::DaemonSet => {
            let found: DaemonSet = Api::namespaced(client, namespace).get(name).await?;
            let status = found.status.unwrap_or_default();
            let wanted = Some(status.desired_number_scheduled);
            (
                found.metadata,
                status.observed_generation,
                wanted,
                status.number_available,
            )
        }
    };
    Ok(Replicas {
        observed: observed >= metadata.generation,
        wanted: wanted.unwrap_or(1),
        available: available.unwrap_or_default(),
    })
}
