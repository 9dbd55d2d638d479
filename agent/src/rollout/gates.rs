//! Reading a pool's gates.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
    core::Selector,
};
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

/// Returns why the gate holds every node, if it does, and adds to `held` the nodes that it holds singly.
async fn read_one(
    client: &Client,
    gate: &Gate,
    name: &str,
    held: &mut BTreeMap<String, String>,
) -> Result<Option<String>> {
    if let Some(workload) = &gate.workload {
        let shortfall = shortfall(client, workload).await.map_err(plain)?;
        return Ok(shortfall.map(|why| match gate.name {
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

/// What the workload lacks, if anything. Available pods are the ready ones, unless
/// `minReadySeconds` asks for more.
async fn shortfall(client: &Client, gate: &WorkloadGate) -> kube::Result<Option<String>> {
    let resource = match gate.kind {
        WorkloadKind::Deployment => ApiResource::erase::<Deployment>(&()),
        WorkloadKind::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
        WorkloadKind::DaemonSet => ApiResource::erase::<DaemonSet>(&()),
    };
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &gate.namespace, &resource);
    let found = api.get(&gate.name).await?;
    let (spec, status) = (&found.data["spec"], &found.data["status"]);
    if status["observedGeneration"].as_i64() < found.metadata.generation {
        return Ok(Some("has a change that its controller has not seen".into()));
    }
    let count = |field: &str| status[field].as_i64().unwrap_or_default();
    let (wanted, available) = if gate.kind == WorkloadKind::DaemonSet {
        (count("desiredNumberScheduled"), count("numberAvailable"))
    } else {
        let wanted = spec["replicas"].as_i64().unwrap_or(1);
        (wanted, count("availableReplicas"))
    };
    Ok((available < wanted).then(|| format!("has {available} of {wanted} pods ready")))
}
