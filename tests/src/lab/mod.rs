//! A cluster of real parts, in namespaces of its own.
//!
//! A [`Lab`] is a sandbox with a control plane in it. Every lab has the same
//! addresses and ports, so any number can run at once. Programs run inside,
//! through [`Lab::command`]; the test's own code stays outside and reaches in
//! through [`Lab::client`] and [`Lab::forward`].

mod addresses;
mod command;
pub mod complete;
mod control_plane;
mod identity;
mod kubeadm;
mod network;
mod node;
mod pki;
mod process;
mod programs;
mod sandbox;
mod servers;
pub mod tools;
mod wait;

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicU8},
};

use anyhow::{Context, Result};
use kube::Client;
use tokio::sync::Mutex;

pub use self::{
    addresses::{API_SERVER, Family},
    command::{Command, Output},
    complete::Outage,
    identity::Identity,
    node::{
        Boot, Hypervisor, Node, NodeOptions, PAUSE_IMAGE, System, Vm, is_ready, python_layer,
        system_root,
    },
    pki::Credentials,
    process::Process,
    programs::{binary, checkout, target_dir},
    servers::{Deb, Registry, Repository, WebServer, sha256},
    tools::Kubernetes,
    wait::{consistently, eventually, eventually_within},
};
use self::{control_plane::ControlPlane, network::Network, pki::Authority, sandbox::Sandbox};

/// Which parts a lab has. The default is etcd and the API server alone.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub kubernetes: Kubernetes,
    pub family: Family,
    /// If not 0, the lab starts no control plane. So many of its first nodes
    /// become one through kubeadm, and the others join it.
    pub kubeadm_control_planes: u8,
    /// The controller manager's `--controllers`, such as `disruption` or `*`.
    pub controllers: Option<&'static str>,
    pub scheduler: bool,
    /// The parts of [the complete lab](complete). They need IPv4, container nodes and no kubeadm.
    pub complete: bool,
    /// Further flags for the API server.
    pub api_server_flags: Vec<String>,
    /// Names the directory of logs. A test leaves it out: its lab takes the
    /// test's name, and shows the end of Refit's logs if the test fails.
    pub name: Option<String>,
}

/// A running cluster. Dropping it, or the end of this process, removes it.
pub struct Lab {
    client: Client,
    admin: Identity,
    control_plane: Option<ControlPlane>,
    servers: Option<complete::Servers>,
    kubeadm_control_planes: u8,
    network: Network,
    authority: Authority,
    api_from_outside: SocketAddr,
    sandbox: Arc<Sandbox>,
    nodes_made: AtomicU8,
    supervisors: Mutex<Vec<Process>>,
    in_test: bool,
}

impl Lab {
    /// Starts etcd and the API server.
    pub async fn api() -> Result<Self> {
        Self::start(Options::default()).await
    }

    /// Starts a whole control plane, for nodes to join.
    pub async fn cluster() -> Result<Self> {
        Self::start(Options::cluster()).await
    }

    pub async fn start(options: Options) -> Result<Self> {
        let test = std::thread::current().name().map(|n| n.replace("::", "."));
        let name = options.name.clone().or(test).unwrap_or_default();
        let sandbox = Arc::new(Sandbox::create(&name, options.kubernetes, options.family)?);
        let network = Network::enter(&sandbox)?;
        let authority = Authority::new()?;
        let api_inside = options.family.api_server();
        let api_from_outside = network.forward(api_inside)?;
        let credentials = authority.user("admin", Some("system:masters"))?;
        let admin = Identity::new(
            sandbox.admin_kubeconfig(),
            &authority,
            api_inside,
            api_from_outside,
            credentials.as_user(),
        )
        .await?;
        let client = admin.client()?;
        let control_plane = match options.kubeadm_control_planes {
            0 => Some(ControlPlane::start(&sandbox, &authority, &client, &options).await?),
            count => {
                let servers = kubeadm::api_servers(options.family, count);
                network.balance(api_inside, servers).await?;
                None
            }
        };
        let mut lab = Self {
            client,
            admin,
            control_plane,
            servers: None,
            kubeadm_control_planes: options.kubeadm_control_planes,
            network,
            authority,
            api_from_outside,
            sandbox,
            nodes_made: AtomicU8::new(0),
            supervisors: Mutex::default(),
            in_test: options.name.is_none(),
        };
        if options.complete {
            lab.make_complete().await?;
        }
        Ok(lab)
    }

    /// A client for the cluster's administrator.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The API server's address, inside the lab.
    pub fn api_server(&self) -> SocketAddr {
        self.sandbox.family.api_server()
    }

    pub fn admin(&self) -> &Identity {
        &self.admin
    }

    /// A directory that goes with the lab. It has the same path inside and outside.
    pub fn dir(&self) -> &Path {
        self.sandbox.dir()
    }

    /// Where the logs are. They stay until the same test runs again.
    pub fn logs(&self) -> &Path {
        self.sandbox.logs()
    }

    /// Writes a file below [`Lab::dir`] and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().unwrap_or(self.dir()))?;
        fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// Prints where the logs are, and the end of each of Refit's own.
    pub fn show_logs(&self) {
        const LINES: usize = 30;
        let entries = fs::read_dir(self.logs()).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.sort();
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.contains("refit") || name.contains("agent") {
                let tail = process::tail(&path, LINES);
                eprintln!("---- the end of {name} ----\n{tail}");
            } else if name.starts_with("node-") && name.ends_with(".log") {
                let log = process::read_lossy(&path);
                let lines: Vec<_> = log.lines().filter(|l| l.contains("refitd[")).collect();
                let tail = lines[lines.len().saturating_sub(LINES)..].join("\n");
                eprintln!("---- the end of refitd's lines in {name} ----\n{tail}");
            }
        }
        eprintln!("The lab's logs are in {}", self.logs().display());
    }
}

impl Options {
    /// A cluster that kubeadm makes, with so many control-plane nodes.
    pub fn kubeadm(control_planes: u8) -> Self {
        Self {
            kubeadm_control_planes: control_planes,
            ..Self::default()
        }
    }

    /// The parts that real nodes and their pods need.
    pub fn cluster() -> Self {
        Self {
            controllers: Some(control_plane::WORKLOAD_CONTROLLERS),
            scheduler: true,
            ..Self::default()
        }
    }

    /// The same with names, a registry, Services and DNS: [the complete lab](complete).
    pub fn complete() -> Self {
        Self {
            complete: true,
            ..Self::cluster()
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // A failure by `?` cannot be seen from here, but the test harness
        // shows what a test printed only if it failed.
        if self.in_test {
            self.show_logs();
        }
        self.sandbox.destroy();
    }
}
