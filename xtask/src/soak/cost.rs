//! A good change of each cost, and the proof that it had that cost.

use anyhow::{Result, ensure};
use refit_tests::{Node, manifests};
use serde_json::json;

const RELOADED: &str = "/etc/soak/reload";
const RESTARTED: &str = "/etc/soak/restart";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    Nothing,
    ServiceReload,
    RuntimeRestart,
    KubeletRestart,
    Drain,
    Reboot,
}

impl Cost {
    pub const ALL: [Self; 6] = [
        Self::Reboot,
        Self::Drain,
        Self::KubeletRestart,
        Self::RuntimeRestart,
        Self::ServiceReload,
        Self::Nothing,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "no action",
            Self::ServiceReload => "service reload",
            Self::RuntimeRestart => "runtime restart",
            Self::KubeletRestart => "kubelet restart",
            Self::Drain => "drain",
            Self::Reboot => "reboot",
        }
    }

    /// A change of this cost, after any with a lower number.
    pub fn manifest(self, number: u32) -> String {
        let file = |name, path| manifests::files(name, &[(path, &format!("change {number}\n"))]);
        let kubelet = |name, key: &str| manifests::kubelet_config(name, json!({key: 111 + number}));
        match self {
            Self::Nothing => file("motd", "/etc/motd"),
            Self::ServiceReload => file("reload", RELOADED),
            Self::RuntimeRestart => file("restart", RESTARTED),
            Self::KubeletRestart => kubelet("pods", "maxPods"),
            Self::Drain => kubelet("grace", "evictionMaxPodGracePeriod"),
            Self::Reboot => file("boot", "/etc/soak/boot"),
        }
    }

    /// The unit that the change starts anew.
    fn restarts(self) -> Option<&'static str> {
        match self {
            Self::Nothing | Self::ServiceReload => None,
            Self::RuntimeRestart => Some("containerd"),
            Self::KubeletRestart | Self::Drain | Self::Reboot => Some("kubelet"),
        }
    }
}

pub fn disruption_policy() -> String {
    let reload = json!({"type": "Reload", "reload": {"serviceName": "dbus.service"}});
    let restart = json!({"type": "Restart", "restart": {"serviceName": "containerd.service"}});
    let object = json!({
        "apiVersion": "operator.openshift.io/v1",
        "kind": "MachineConfiguration",
        "metadata": {"name": "cluster"},
        "spec": {"nodeDisruptionPolicy": {"files": [
            {"path": RELOADED, "actions": [reload]},
            {"path": RESTARTED, "actions": [restart]},
        ]}},
    });
    object.to_string()
}

/// What a node ran before a change.
pub struct Before<'a> {
    node: &'a Node,
    cost: Cost,
    boot: String,
    invocation: String,
}

impl<'a> Before<'a> {
    pub async fn read(node: &'a Node, cost: Cost) -> Result<Self> {
        let unit = cost.restarts().unwrap_or("kubelet");
        Ok(Self {
            node,
            cost,
            boot: node.boot_id().await?,
            invocation: node.unit(unit, "InvocationID").await?,
        })
    }

    /// Fails unless the change has had its cost since, and no higher one.
    pub async fn ensure_cost(&self) -> Result<()> {
        let now = Self::read(self.node, self.cost).await?;
        let (rebooted, restarted) = (now.boot != self.boot, now.invocation != self.invocation);
        ensure!(
            (rebooted, restarted) == (self.cost == Cost::Reboot, self.cost.restarts().is_some()),
            "it had another cost on {}: rebooted: {rebooted}, restarted: {restarted}",
            self.node.name()
        );
        Ok(())
    }
}
