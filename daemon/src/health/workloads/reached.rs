//! Whether others reach the node. Only a witness can tell, and the agent is that witness:
//! `refit_proto::node::witness` has the protocol.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use refit_proto::{
    api::{CheckId, names::PROBE_NAMESPACE},
    node::witness::{self, Testimony},
    text,
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    task::JoinSet,
};

use super::namespace;
use crate::health::{Finding, Level, api_server::TIMEOUT, pace::Paced, with_timeout};

pub const WITNESSED: [CheckId; 3] = [
    CheckId::KubeletReached,
    CheckId::PodReached,
    CheckId::LargeAnswer,
];

/// The agent's own timeout, and time for its answer to arrive.
const PATIENCE: Duration = witness::TIMEOUT.saturating_add(Duration::from_secs(3));
/// An agent gives up on a question after some errors, and tries anew for a new token.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// The questions to the agent about one probe pod.
#[derive(Default)]
pub struct Witness {
    /// Has the one task that listens in the pod, and ends that task when it is dropped.
    listener: JoinSet<()>,
    /// The token of the question that is open, and when it was asked.
    asked: Option<(String, Instant)>,
    /// Whether a question has timed out since the agent's last answer.
    is_silent: bool,
    answers: Paced,
}

/// Takes the agent's bytes and sends them back, to one caller at a time.
async fn echo(listener: TcpListener) {
    let mut bytes = vec![0; witness::LARGE_ANSWER_BYTES];
    while let Ok((mut stream, _)) = listener.accept().await {
        let exchange = async {
            stream.read_exact(&mut bytes).await?;
            stream.write_all(&bytes).await
        };
        // The agent reports an exchange that fails.
        drop(tokio::time::timeout(witness::TIMEOUT, exchange).await);
    }
}

fn assess(testimony: Testimony) -> Vec<Finding> {
    let finding = |id, what: &str, error: Option<String>| match error {
        None => Finding::good(id),
        Some(error) => {
            let error = text::excerpt(&error, 300);
            Finding::good(id).with(Level::Failing, format!("{what}: {error}"))
        }
    };
    let is_connected = testimony.pod_error.is_none();
    let kubelet =
        "the API server gets no answer on a new connection, so kubectl logs and exec will fail";
    let large = "a connection to a new pod stalls, as with a wrong MTU";
    let mut findings = vec![
        finding(CheckId::KubeletReached, kubelet, testimony.kubelet_error),
        finding(
            CheckId::PodReached,
            "Refit's agent cannot connect to a new pod",
            testimony.pod_error,
        ),
    ];
    findings.extend(
        is_connected.then(|| finding(CheckId::LargeAnswer, large, testimony.large_answer_error)),
    );
    findings
}

fn for_all(level: Level, detail: &str) -> Vec<Finding> {
    WITNESSED
        .map(|id| Finding::good(id).with(level, detail))
        .into()
}

impl Witness {
    async fn ask(&mut self, client: &Client, pod: &Pod, address: IpAddr) -> Result<()> {
        if self.listener.is_empty() {
            let bind = move |_: &_| std::net::TcpListener::bind((address, witness::PORT));
            let listener = namespace::inside(address, bind).await;
            let listener =
                listener.context("the probe pod's network namespace cannot be entered")??;
            listener.set_nonblocking(true)?;
            self.listener.spawn(echo(TcpListener::from_std(listener)?));
        }
        let token = format!("{:x}", fastrand::u64(..));
        let patch = Patch::Merge(
            json!({"metadata": {"annotations": {witness::REQUEST_ANNOTATION: token}}}),
        );
        // A kubelet may write only the status of its pods, and that takes annotations too.
        let pods = Api::<Pod>::namespaced(client.clone(), PROBE_NAMESPACE);
        let (name, params) = (pod.name_any(), PatchParams::default());
        with_timeout(TIMEOUT, pods.patch_status(&name, &params, &patch)).await??;
        self.asked = Some((token, Instant::now()));
        Ok(())
    }

    /// `pod` is the probe pod as the API server has it now.
    pub async fn check(&mut self, client: &Client, pod: &Pod, address: IpAddr) -> Vec<Finding> {
        let now = Instant::now();
        let answer = pod.annotations().get(witness::ANSWER_ANNOTATION);
        let answer = answer.and_then(|json| serde_json::from_str::<Testimony>(json).ok());
        if let Some(testimony) = answer
            && self
                .asked
                .take_if(|(token, _)| *token == testimony.token)
                .is_some()
        {
            self.answers.store(assess(testimony), now);
            self.is_silent = false;
        }
        let is_older = |limit| {
            self.asked
                .as_ref()
                .is_some_and(|(_, at)| at.elapsed() > limit)
        };
        self.is_silent |= is_older(PATIENCE);
        if is_older(ASK_AGAIN_AFTER) {
            self.asked = None;
        }
        if self.asked.is_none()
            && self.answers.valid(now).is_none()
            && let Err(error) = self.ask(client, pod, address).await
        {
            return for_all(
                Level::Unknown,
                &format!("the agent cannot be asked: {error:#}"),
            );
        }
        match self.answers.latest() {
            _ if self.is_silent => for_all(Level::Unknown, "no agent has tried to reach the node"),
            Some(findings) => findings.to_vec(),
            None => for_all(Level::Observing, "the agent has yet to answer"),
        }
    }
}
