//! Servers that nodes fetch software from. Each listens at the nodes' gateway.

mod registry;
mod repository;
mod storage;

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;

pub use self::{
    registry::Registry,
    repository::{Deb, Repository},
};
pub(super) use self::{registry::docker_config, storage::Storage};
use super::{Lab, Process, System, eventually, system_root};

const WEB_PORT: u16 = 8080;

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// BusyBox's HTTP server. Dropping it stops it, and the next one serves the same files.
pub struct WebServer {
    root: PathBuf,
    address: SocketAddr,
    _process: Process,
}

impl Lab {
    pub(super) fn at_gateway(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.sandbox.family.gateway(), port)
    }

    pub(super) async fn wait_listening(&self, address: SocketAddr) -> Result<()> {
        let connect = async || Ok(self.spawn_inside(TcpStream::connect(address)).await??);
        eventually(&format!("a server at {address}"), connect)
            .await
            .map(drop)
    }

    pub async fn web_server(&self) -> Result<WebServer> {
        let (root, address) = (self.dir().join("www"), self.at_gateway(WEB_PORT));
        fs::create_dir_all(&root)?;
        let busybox = system_root(System::default())?.join("usr/bin/busybox");
        let httpd =
            self.command(busybox)
                .args(["httpd", "-f", "-vv", "-p", &address.to_string(), "-h"]);
        let _process = httpd.arg(&root).spawn("httpd")?;
        self.wait_listening(address).await?;
        Ok(WebServer {
            root,
            address,
            _process,
        })
    }
}

impl WebServer {
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://{}/{name}", self.address)
    }

    /// Serves the contents, and returns an entry of `download` for them.
    pub fn publish(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<Value> {
        fs::write(self.root.join(name), &contents)?;
        Ok(json!({"url": self.url(name), "sha256": sha256(contents)}))
    }

    /// The same as an entry of `spec.files`, for a program at `path`.
    pub fn program(&self, path: &str, contents: impl AsRef<[u8]>) -> Result<Value> {
        let name = format!(
            "{}-{:.8}",
            path.rsplit('/').next().unwrap_or(path),
            sha256(&contents)
        );
        Ok(json!({"path": path, "mode": "0755", "download": [self.publish(&name, contents)?]}))
    }
}
