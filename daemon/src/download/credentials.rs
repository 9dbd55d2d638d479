//! The value of a download's Secret. No message quotes it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

const DOCKER_HUB: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];

pub enum Credentials {
    Authorization(String),
    Docker(DockerConfig),
}

#[derive(Deserialize)]
pub struct DockerConfig {
    pub auths: BTreeMap<String, DockerLogin>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DockerLogin {
    pub auth: String,
    pub username: String,
    pub password: String,
}

impl Credentials {
    pub fn read(value: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(value);
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.starts_with('{') {
            let config = serde_json::from_str(text).map(Self::Docker);
            return config
                .map_err(|_| anyhow!("its Secret is JSON, but not a Docker config with `auths`"));
        }
        let is_header = text.parse::<http::HeaderValue>().is_ok();
        ensure!(
            is_header && text.contains(' ') && !text.starts_with("Authorization:"),
            "its Secret is neither a Docker config nor one line such as `Bearer TOKEN`"
        );
        Ok(Self::Authorization(text.to_owned()))
    }

    /// The `Authorization` value for a server.
    pub fn for_host(&self, host: &str) -> Result<String> {
        let config = match self {
            Self::Authorization(value) => return Ok(value.clone()),
            Self::Docker(config) => config,
        };
        let is_for_host = |key: &str| {
            let key = key
                .rsplit("://")
                .next()
                .and_then(|rest| rest.split('/').next());
            key.is_some_and(|key| {
                key == host || DOCKER_HUB.contains(&key) && DOCKER_HUB.contains(&host)
            })
        };
        let login = config.auths.iter().find(|(key, _)| is_for_host(key));
        let (_, login) =
            login.with_context(|| format!("its Secret has no login for {host}; add one"))?;
        let encoded = if login.auth.is_empty() {
            &BASE64_STANDARD.encode(format!("{}:{}", login.username, login.password))
        } else {
            &login.auth
        };
        Ok(format!("Basic {encoded}"))
    }
}
