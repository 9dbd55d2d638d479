//! etcd, the API server, the controller manager and the scheduler, as plain processes.
//!
//! The API server also has the address of the `kubernetes` Service, so that pods
//! reach it with no kube-proxy.

use std::fs;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::{Api, Client};
use rcgen::KeyPair;
use tokio::sync::Mutex;

use super::{
    Command, Lab, Options, Process, complete::API_SERVER_NAME, eventually, pki::Authority, process,
    sandbox::Sandbox,
};

/// The controllers that nodes and workloads need. Each further one costs start-up time.
pub(super) const WORKLOAD_CONTROLLERS: &str = "daemonset,deployment,job,replicaset,statefulset,\
    disruption,garbagecollector,namespace,nodelifecycle,podgc,serviceaccount,\
    root-ca-cert-publisher,clusterrole-aggregation,ttl-after-finished";

pub(super) struct ControlPlane {
    api_server_command: Command,
    api_server: Mutex<Option<Process>>,
    etcd: Process,
    _others: Vec<Process>,
}

impl ControlPlane {
    pub async fn start(
        sandbox: &Sandbox,
        authority: &Authority,
        client: &Client,
        options: &Options,
    ) -> Result<Self> {
        write_keys(sandbox, authority)?;
        let etcd = etcd(sandbox).spawn("etcd")?;
        let mut others = Vec::new();
        let api_server_command = api_server(sandbox, options);
        let api_server = api_server_command.clone().spawn("kube-apiserver")?;
        ready(sandbox, client).await?;
        if let Some(controllers) = options.controllers {
            let for_services = if options.complete {
                ",endpointslice"
            } else {
                ""
            };
            let manager = component(sandbox, "kube-controller-manager")
                .arg(format!("--controllers={controllers}{for_services}"))
                .arg("--root-ca-file=ca.crt");
            others.push(manager.spawn("kube-controller-manager")?);
        }
        if options.scheduler {
            others.push(component(sandbox, "kube-scheduler").spawn("kube-scheduler")?);
        }
        Ok(Self {
            api_server_command,
            api_server: Mutex::new(Some(api_server)),
            etcd,
            _others: others,
        })
    }
}

fn write_keys(sandbox: &Sandbox, authority: &Authority) -> Result<()> {
    let (bridge, service) = (sandbox.family.gateway(), sandbox.family.api_service());
    let serving = authority.server(&[
        &bridge.to_string(),
        service,
        API_SERVER_NAME,
        "127.0.0.1",
        "localhost",
    ])?;
    let to_kubelets = authority.user("kube-apiserver", Some("system:masters"))?;
    let accounts = KeyPair::generate()?;
    for (name, pem) in [
        ("ca.crt", authority.pem()),
        ("apiserver.crt", serving.certificate),
        ("apiserver.key", serving.key),
        ("to-kubelets.crt", to_kubelets.certificate),
        ("to-kubelets.key", to_kubelets.key),
        ("accounts.key", accounts.serialize_pem()),
        ("accounts.pub", accounts.public_key_pem()),
    ] {
        fs::write(sandbox.dir().join(name), pem)?;
    }
    Ok(())
}

/// Trades memory for CPU: with Go's default, start-up is mostly garbage collection.
fn go_program(sandbox: &Sandbox, program: &str) -> Command {
    let command = sandbox.command(program);
    command.env("GOGC", "400").env("GOMEMLIMIT", "4GiB")
}

fn etcd(sandbox: &Sandbox) -> Command {
    go_program(sandbox, "etcd").args([
        "--data-dir=/run/etcd",
        "--quota-backend-bytes=8000000000",
        "--experimental-watch-progress-notify-interval=5s",
    ])
}

fn api_server(sandbox: &Sandbox, options: &Options) -> Command {
    let mut command = go_program(sandbox, "kube-apiserver").args([
        "--etcd-servers=http://127.0.0.1:2379",
        &format!("--advertise-address={}", sandbox.family.gateway()),
        "--secure-port=443",
        "--tls-cert-file=apiserver.crt",
        "--tls-private-key-file=apiserver.key",
        "--client-ca-file=ca.crt",
        "--authorization-mode=Node,RBAC",
        "--enable-admission-plugins=NodeRestriction",
        "--allow-privileged",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.pub",
        "--service-account-signing-key-file=accounts.key",
        &format!("--service-cluster-ip-range={}", sandbox.family.services()),
        "--kubelet-preferred-address-types=InternalIP",
        "--endpoint-reconciler-type=none",
    ]);
    if !options.scheduler {
        // Each of these waits for a controller that such a lab does not have.
        command = command.arg("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition");
    }
    if options.complete {
        command = command.args([
            "--kubelet-client-certificate=to-kubelets.crt",
            "--kubelet-client-key=to-kubelets.key",
        ]);
    }
    command.args(&options.api_server_flags)
}

fn component(sandbox: &Sandbox, program: &str) -> Command {
    go_program(sandbox, program).args([
        "--kubeconfig=admin.conf",
        "--secure-port=0",
        "--leader-elect=false",
    ])
}

async fn ready(sandbox: &Sandbox, client: &Client) -> Result<()> {
    let answers = eventually("the API server", async || {
        let request = http::Request::get("/readyz").body(Vec::new())?;
        client.request_text(request).await?;
        let namespaces = Api::<Namespace>::all(client.clone());
        namespaces.get("kube-system").await?;
        let services = Api::<Service>::namespaced(client.clone(), "default");
        Ok(services.get("kubernetes").await.map(drop)?)
    });
    let log = sandbox.logs().join("kube-apiserver.log");
    answers.await.with_context(|| process::tail(&log, 10))
}

impl Lab {
    fn processes(&self) -> Result<&ControlPlane> {
        let processes = self.control_plane.as_ref();
        processes.context("this lab's control plane is on its nodes")
    }

    /// The process IDs of the API server and of etcd.
    pub async fn server_pids(&self) -> Result<(u32, u32)> {
        let running = self.processes()?.api_server.lock().await;
        let api_server = running.as_ref().context("the API server is stopped")?;
        Ok((api_server.pid()?, self.processes()?.etcd.pid()?))
    }

    /// Kills the API server.
    pub async fn stop_api_server(&self) {
        if let Some(processes) = &self.control_plane {
            processes.api_server.lock().await.take();
        }
    }

    /// Starts the API server, after killing any that runs, and waits until it is ready.
    pub async fn restart_api_server(&self) -> Result<()> {
        let mut running = self.processes()?.api_server.lock().await;
        running.take();
        let command = self.processes()?.api_server_command.clone();
        *running = Some(command.spawn("kube-apiserver")?);
        ready(&self.sandbox, &self.client).await
    }

    /// Discards etcd's history. The API server's cache goes on serving old
    /// versions until it restarts, unless it runs with `--watch-cache=false`.
    pub async fn compact_etcd(&self) -> Result<()> {
        let status = self.command("etcdctl").args(["get", "/", "-w", "json"]);
        let status: serde_json::Value = serde_json::from_str(&status.run().await?)?;
        let revision = status["header"]["revision"].to_string();
        let compact = self.command("etcdctl").args(["compact", "--physical"]);
        compact.arg(revision).run().await.map(drop)
    }
}
