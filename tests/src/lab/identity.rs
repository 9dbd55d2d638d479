//! Credentials for the lab's API server.

use std::{
    fmt::Display,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{Client, Config};
use serde_json::{Value, json};

use super::{Lab, pki::Authority};

/// A user or service account of the API server.
#[derive(Clone, Debug)]
pub struct Identity {
    kubeconfig: PathBuf,
    config: Config,
    authority: String,
    user: Value,
}

impl Identity {
    pub(super) async fn new(
        path: PathBuf,
        authority: &Authority,
        api_inside: SocketAddr,
        api_from_outside: SocketAddr,
        user: Value,
    ) -> Result<Self> {
        let authority = authority.pem();
        let outside = serde_json::from_value(kubeconfig(api_from_outside, &authority, &user))?;
        fs::write(&path, kubeconfig(api_inside, &authority, &user).to_string())?;
        let mut config = Config::from_custom_kubeconfig(outside, &Default::default()).await?;
        config.proxy_url = None;
        Ok(Self {
            kubeconfig: path,
            config,
            authority,
            user,
        })
    }

    /// The kubeconfig for programs inside the lab.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The text of a kubeconfig that reaches the API server at another address,
    /// on 127.0.0.1: a proxy's, or one from [`Lab::forward`].
    pub fn kubeconfig_via(&self, server: SocketAddr) -> String {
        kubeconfig(server, &self.authority, &self.user).to_string()
    }

    /// The settings for a client outside the lab, such as a test's.
    pub fn config(&self) -> Config {
        self.config.clone()
    }

    /// A client that reports a 429 or a 503 at once, in place of retrying.
    pub fn client(&self) -> Result<Client> {
        let mut config = self.config();
        config.default_retry = false;
        Ok(Client::try_from(config)?)
    }
}

pub(super) fn kubeconfig(server: impl Display, authority: &str, user: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": {
            "server": format!("https://{server}"),
            "certificate-authority-data": BASE64_STANDARD.encode(authority),
        }}],
        "users": [{"name": "user", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "user"}}],
        "current-context": "lab",
    })
}

impl Lab {
    /// A user with a client certificate, and only the rights that RBAC gives it.
    pub async fn user(&self, name: &str, group: Option<&str>) -> Result<Identity> {
        let credentials = self.authority.user(name, group)?;
        self.identity(credentials.as_user()).await
    }

    /// The identity of a node's kubelet.
    pub async fn kubelet_identity(&self, node: &str) -> Result<Identity> {
        let name = format!("system:node:{node}");
        self.user(&name, Some("system:nodes")).await
    }

    /// An existing service account.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Identity> {
        self.token(&["-n", namespace, name]).await
    }

    /// A service account as an existing pod has it: the token names the pod and its node.
    pub async fn pod_identity(
        &self,
        namespace: &str,
        account: &str,
        pod: &str,
    ) -> Result<Identity> {
        let pod = format!("--bound-object-name={pod}");
        self.token(&["-n", namespace, account, "--bound-object-kind=Pod", &pod])
            .await
    }

    /// The CA certificate that signs the API server's certificate and the users'.
    pub fn ca_pem(&self) -> String {
        self.authority.pem()
    }

    /// A serving certificate for these names and addresses, signed by the lab's CA.
    pub fn server_certificate(&self, hosts: &[&str]) -> Result<super::Credentials> {
        self.authority.server(hosts)
    }

    async fn token(&self, args: &[&str]) -> Result<Identity> {
        let create = self.kubectl(&["create", "token", "--duration=24h"]);
        let token = create.args(args).run().await?;
        self.identity(json!({"token": token.trim()})).await
    }

    async fn identity(&self, user: Value) -> Result<Identity> {
        let path = self.dir().join(format!("{:x}.conf", fastrand::u64(..)));
        let (inside, outside) = (self.api_server(), self.api_from_outside);
        Identity::new(path, &self.authority, inside, outside, user).await
    }
}
