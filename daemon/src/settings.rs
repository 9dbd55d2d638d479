//! `/etc/refit/refitd.toml`: what a node cannot find out by itself.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use refit_proto::{
    api::Duration,
    config::{HostPath, UnitName},
    paths::SETTINGS,
};
use serde::Deserialize;

use crate::disk::Tree;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub node_name: Option<String>,
    pub listen: Option<SocketAddr>,
    inhibitor_timeout: Option<Duration>,
    watchdog_timeout: Option<Duration>,
    pub kubelet: KubeletSettings,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct KubeletSettings {
    pub unit: Option<UnitName>,
    pub config_dir: Option<HostPath>,
    pub kubeconfig: Option<HostPath>,
}

impl Settings {
    pub fn load(tree: Tree) -> Result<Self> {
        let text = tree.text(SETTINGS)?.unwrap_or_default();
        toml::from_str(&text).with_context(|| format!("cannot use {SETTINGS}"))
    }

    /// `None` if the hardware watchdog is to be left alone.
    pub fn watchdog_timeout(&self) -> Option<std::time::Duration> {
        let Duration(timeout) = self.watchdog_timeout.unwrap_or(Duration::from_secs(120));
        Some(timeout).filter(|timeout| !timeout.is_zero())
    }

    /// By default, long enough for a package upgrade that holds a shutdown lock.
    pub fn inhibitor_timeout(&self) -> Duration {
        self.inhibitor_timeout.unwrap_or(Duration::from_secs(300))
    }
}
