//! What a node of the complete lab has besides `tests/node/complete`.

use std::{fs, path::PathBuf};

use anyhow::Result;

use super::{API_SERVER_NAME, HOSTS_TOML, PULL_SECRET, REGISTRY, REGISTRY_CA, servers};
use crate::lab::{Lab, identity::kubeconfig, servers::docker_config, tools};

/// On a node. Its pod mounts it, which saves each node the import of a large image.
pub(super) const COREDNS: &str = "/opt/coredns";

impl Lab {
    /// The contents of [`PULL_SECRET`].
    pub fn pull_secret() -> String {
        docker_config(REGISTRY)
    }

    /// The API server's host and port, as the nodes have them.
    pub(in crate::lab) fn api_server_for_nodes(&self) -> String {
        if self.is_complete() {
            format!("{API_SERVER_NAME}:{}", self.api_server().port())
        } else {
            self.api_server().to_string()
        }
    }

    /// Each file's path and text.
    pub(in crate::lab) fn complete_node_files(&self) -> Result<Vec<(&'static str, String)>> {
        let gateway = self.sandbox.family.gateway();
        let hosts = format!(
            "server = \"https://{REGISTRY}\"\nca = \"{REGISTRY_CA}\"\n\n\
             [host.\"https://{REGISTRY}\"]\nca = \"{REGISTRY_CA}\"\n"
        );
        let user = self.authority.user("system:kube-proxy", None)?.as_user();
        let kube_proxy = kubeconfig(self.api_server_for_nodes(), &self.ca_pem(), &user);
        Ok(vec![
            ("/etc/resolv.conf", format!("nameserver {gateway}\n")),
            ("/etc/kubernetes/kube-proxy.conf", kube_proxy.to_string()),
            (HOSTS_TOML, hosts),
            (REGISTRY_CA, self.ca_pem()),
            (PULL_SECRET, Self::pull_secret()),
        ])
    }

    /// A directory to lay over a node's root, which has CoreDNS.
    pub(in crate::lab) fn coredns_layer() -> Result<PathBuf> {
        let program = servers::coredns()?;
        let dir = tools::cached("node-coredns", "CoreDNS for nodes", |dir| {
            fs::create_dir_all(dir.join("root/opt"))?;
            fs::copy(program, dir.join(format!("root{COREDNS}")))?;
            Ok(())
        })?;
        Ok(dir.join("root"))
    }
}
