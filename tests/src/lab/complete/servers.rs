//! The nodes' name server and their registry, both at the gateway.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;
use refit_packaging::Tree;
use serde_json::json;
use tokio::sync::Mutex;

use super::{MIRROR, REGISTRY, REGISTRY_PORT, WEB_PORT, ZONE};
use crate::lab::{Command, Lab, Process, System, servers::Storage, system_root, tools};

const DNS_PORT: u16 = 53;
const REPOSITORY: &str = "private/web";

pub(in crate::lab) struct Servers {
    pub(super) name_server: Server,
    pub(super) registry: Server,
    storage: Storage,
}

/// A program that can be stopped and started again.
pub(super) struct Server {
    name: &'static str,
    command: Command,
    address: SocketAddr,
    process: Mutex<Option<Process>>,
}

impl Server {
    fn new(name: &'static str, command: Command, address: SocketAddr) -> Self {
        Self {
            name,
            command,
            address,
            process: Mutex::default(),
        }
    }

    pub async fn start(&self, lab: &Lab) -> Result<()> {
        let mut process = self.process.lock().await;
        if process.is_none() {
            *process = Some(self.command.clone().spawn(self.name)?);
        }
        lab.wait_listening(self.address).await
    }

    pub async fn stop(&self) {
        self.process.lock().await.take();
    }
}

impl Servers {
    pub(super) async fn start(lab: &Lab) -> Result<Self> {
        let address = lab.at_gateway(REGISTRY_PORT);
        let names = [REGISTRY, MIRROR].map(|host| host.split(':').next().unwrap_or(host));
        let (command, storage) = lab.prepare_registry("node-registry", address, &names)?;
        let servers = Self {
            name_server: name_server(lab)?,
            registry: Server::new("node-registry", command, address),
            storage,
        };
        tokio::try_join!(servers.name_server.start(lab), servers.registry.start(lab))?;
        Ok(servers)
    }
}

pub(super) fn coredns() -> Result<PathBuf> {
    tools::conda("coredns", "coredns")
}

fn name_server(lab: &Lab) -> Result<Server> {
    let address = lab.at_gateway(DNS_PORT);
    let gateway = address.ip();
    let hosts = ["ns", "api", "registry", "mirror", "proxy"];
    let records = hosts.map(|host| format!("{host} 5 IN A {gateway}\n"));
    let head = format!("$ORIGIN {ZONE}.\n@ 5 IN SOA ns admin 1 60 60 60 5\n@ 5 IN NS ns\n");
    let zone = lab.write("name-server/zone", head + &records.concat())?;
    let zone = zone.display();
    let config = format!(
        "{ZONE} {{\n bind {gateway}\n file {zone}\n}}\n\
         . {{\n bind {gateway}\n template ANY ANY {{\n  rcode NXDOMAIN\n }}\n}}\n"
    );
    let config = lab.write("name-server/Corefile", config)?;
    let command = lab.command(coredns()?).arg("-conf").arg(config);
    Ok(Server::new("name-server", command, address))
}

impl Lab {
    /// Puts a new image into the registry, even while that is stopped, and returns
    /// its name. It has `/busybox` and a layer of its own, logs `serving`, and
    /// serves its files at [`WEB_PORT`].
    pub fn push_image(&self, tag: &str) -> Result<String> {
        let (mut shared, mut own) = (Tree::new(), Tree::new());
        let busybox = system_root(System::default())?.join("usr/bin/busybox");
        shared.program("busybox", &busybox)?;
        own.file("tag", 0o644, tag)?;
        let serve =
            format!("trap exit TERM; echo serving; /busybox httpd -f -p {WEB_PORT} -h / & wait");
        let config = json!({"Entrypoint": ["/busybox", "sh", "-c", serve]});
        let (storage, layers) = (&self.servers()?.storage, [shared.tar()?, own.tar()?]);
        storage.add_tagged(REPOSITORY, tag, &config, &layers)?;
        Ok(format!("{REGISTRY}/{REPOSITORY}:{tag}"))
    }
}
