//! What the runtime knows of a pod.

use std::collections::BTreeMap;

use anyhow::Result;
use prost::Message;

use super::Runtime;
use crate::health::socket::ask;

const SANDBOX_READY: i32 = 0;
const CONTAINER_EXITED: i32 = 2;

/// The newest incarnation of a pod.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// For a static pod, a hash of its manifest.
    pub uid: String,
    /// Whether its sandbox runs.
    pub is_up: bool,
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub name: String,
    /// How often it was started before the newest time.
    pub restarts: u32,
    /// How its newest run ended, if it has.
    pub exit_code: Option<i32>,
    /// The log of its last run that ended, if that one failed.
    pub last_log: Option<String>,
}

#[derive(Message)]
struct ListSandboxes {
    #[prost(message, required, tag = 1)]
    filter: SandboxFilter,
}

#[derive(Message)]
struct SandboxFilter {
    #[prost(btree_map = "string, string", tag = 3)]
    labels: BTreeMap<String, String>,
}

#[derive(Message)]
struct Sandboxes {
    #[prost(message, repeated, tag = 1)]
    items: Vec<Sandbox>,
}

#[derive(Message)]
struct Sandbox {
    #[prost(message, required, tag = 2)]
    metadata: SandboxMetadata,
    #[prost(int32, tag = 3)]
    state: i32,
    #[prost(int64, tag = 4)]
    created_at: i64,
}

#[derive(Message)]
struct SandboxMetadata {
    #[prost(string, tag = 2)]
    uid: String,
}

#[derive(Message)]
struct ListRuns {
    #[prost(message, required, tag = 1)]
    filter: RunFilter,
}

#[derive(Message)]
struct RunFilter {
    #[prost(btree_map = "string, string", tag = 4)]
    labels: BTreeMap<String, String>,
}

#[derive(Message)]
struct Runs {
    #[prost(message, repeated, tag = 1)]
    items: Vec<Run>,
}

/// One run of a container, which is what the runtime calls a container.
#[derive(Message)]
struct Run {
    #[prost(string, tag = 1)]
    id: String,
    #[prost(message, required, tag = 3)]
    metadata: RunMetadata,
    #[prost(int32, tag = 6)]
    state: i32,
    #[prost(int64, tag = 7)]
    created_at: i64,
}

#[derive(Message)]
struct RunMetadata {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(uint32, tag = 2)]
    attempt: u32,
}

#[derive(Message)]
struct StatusRequest {
    #[prost(string, tag = 1)]
    id: String,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, required, tag = 1)]
    status: Status,
}

#[derive(Message)]
struct Status {
    #[prost(int32, tag = 7)]
    exit_code: i32,
    #[prost(string, tag = 15)]
    log_path: String,
}

impl Runtime {
    async fn container(&mut self, newest: &Run, runs: &[Run]) -> Container {
        let name = &newest.metadata.name;
        let mut ended = runs.iter().filter(|run| run.state == CONTAINER_EXITED);
        let status = match ended.rfind(|run| run.metadata.name == *name) {
            Some(run) => {
                let request = StatusRequest { id: run.id.clone() };
                // The kubelet may have removed it since.
                let answer = self
                    .call("RuntimeService/ContainerStatus", request)
                    .await
                    .ok();
                answer.map(|StatusResponse { status }| status)
            }
            None => None,
        };
        let exit_code = status.as_ref().map(|status| status.exit_code);
        Container {
            name: name.clone(),
            restarts: newest.metadata.attempt,
            exit_code: exit_code.filter(|_| newest.state == CONTAINER_EXITED),
            last_log: status
                .filter(|status| status.exit_code != 0)
                .map(|status| status.log_path),
        }
    }
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    let label = |(key, value): (&str, &str)| (format!("io.kubernetes.pod.{key}"), value.to_owned());
    pairs.map(label).into()
}

pub async fn pod(socket: &str, namespace: &str, name: &str) -> Result<Option<Pod>> {
    let asking = async {
        let mut runtime = Runtime::connect(socket).await?;
        let filter = SandboxFilter {
            labels: labels([("namespace", namespace), ("name", name)]),
        };
        let Sandboxes { items } = runtime
            .call("RuntimeService/ListPodSandbox", ListSandboxes { filter })
            .await?;
        let newest = |sandbox: &Sandbox| (sandbox.state == SANDBOX_READY, sandbox.created_at);
        let Some(Sandbox {
            metadata, state, ..
        }) = items.into_iter().max_by_key(newest)
        else {
            return Ok(None);
        };
        let filter = RunFilter {
            labels: labels([("uid", &metadata.uid)]),
        };
        let Runs { items: mut runs } = runtime
            .call("RuntimeService/ListContainers", ListRuns { filter })
            .await?;
        runs.sort_by_key(|run| (run.metadata.attempt, run.created_at));
        let newest: BTreeMap<_, _> = runs.iter().map(|run| (&run.metadata.name, run)).collect();
        let mut containers = Vec::new();
        for run in newest.into_values() {
            containers.push(runtime.container(run, &runs).await);
        }
        Ok(Some(Pod {
            uid: metadata.uid,
            is_up: state == SANDBOX_READY,
            containers,
        }))
    };
    ask(socket, asking).await
}
