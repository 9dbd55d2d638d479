//! Debian's `docker-registry`, with TLS from the lab's CA and a login.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::json;

use super::Storage;
use crate::lab::{Command, Lab, Process, tools};

const PORT: u16 = 5000;
const USER: &str = "lab";
const PASSWORD: &str = "lab-password";
/// The password's bcrypt hash.
const HASH: &str = "$2b$04$MlYnFaHfy3bt0Fx4dRnbbuCAPLjhqW1TdTWzu3tKcJIlX2bV4NHU6";

/// Dropping it stops it.
pub struct Registry {
    storage: Storage,
    address: SocketAddr,
    _process: Process,
}

impl Lab {
    pub async fn registry(&self) -> Result<Registry> {
        let address = self.at_gateway(PORT);
        let host = address.ip().to_string();
        let (command, storage) = self.prepare_registry("registry", address, &[&host])?;
        let _process = command.spawn("registry")?;
        self.wait_listening(address).await?;
        Ok(Registry {
            storage,
            address,
            _process,
        })
    }

    /// Writes the files of a registry whose certificate is for `hosts`, and returns the command that runs it.
    pub(in crate::lab) fn prepare_registry(
        &self,
        name: &str,
        address: SocketAddr,
        hosts: &[&str],
    ) -> Result<(Command, Storage)> {
        let directory = self.dir().join(name);
        let write = |file: &str, text: String| self.write(&format!("{name}/{file}"), text);
        let issued = self.server_certificate(hosts)?;
        let tls = json!({
            "certificate": write("tls.crt", issued.certificate)?,
            "key": write("tls.key", issued.key)?,
        });
        let logins = write("htpasswd", format!("{USER}:{HASH}\n"))?;
        let config = json!({
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": directory}},
            "http": {"addr": address, "tls": tls},
            "auth": {"htpasswd": {"realm": "lab", "path": logins}},
        });
        let config = write("config.yml", config.to_string())?;
        let program = tools::debian("docker-registry", "docker-registry")?;
        let command = self.command(program).arg("serve").arg(config);
        Ok((command, Storage::new(&directory)))
    }
}

/// Docker's `config.json`, with the login for the registry at `host`.
pub(in crate::lab) fn docker_config(host: &str) -> String {
    json!({"auths": {host: {"username": USER, "password": PASSWORD}}}).to_string()
}

impl Registry {
    pub fn docker_config(&self) -> String {
        docker_config(&self.address.to_string())
    }

    /// Adds an image with these gzipped layers for each processor, and returns its name with its digest.
    pub fn add(&self, name: &str, platforms: &[(&str, Vec<Vec<u8>>)]) -> Result<String> {
        let digest = self.storage.add_index(name, platforms)?;
        Ok(format!("{}/{name}@{digest}", self.address))
    }
}
