//! `cargo xtask soak --workloads`: good changes of all costs under busy workloads,
//! with none rolled back. Each node has a pool of its own, and the default timeouts.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use refit_tests::eventually_within;
use serde_json::json;

use super::workloads::Workloads;
use crate::pools::{self, Ended, Pool};

/// Longer than the trial after a boot and its undo.
const TIMEOUT: Duration = Duration::from_secs(15 * 60);

const RELOADED: &str = "/etc/soak/reload";
const RESTARTED: &str = "/etc/soak/restart";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cost {
    Nothing,
    ServiceReload,
    RuntimeRestart,
    KubeletRestart,
    Drain,
    Reboot,
}

impl Cost {
    const ALL: [Self; 6] = [
        Self::Reboot,
        Self::Drain,
        Self::KubeletRestart,
        Self::RuntimeRestart,
        Self::ServiceReload,
        Self::Nothing,
    ];

    fn name(self) -> &'static str {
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
    fn manifest(self, pool: Pool, number: u32) -> String {
        let file = |name, path| pool.file(name, path, &format!("change {number}\n"));
        let kubelet = |name, key| pool.kubelet_config(name, &format!("{key}: {}", 111 + number));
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

fn disruption_policy() -> String {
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

pub async fn run(changes: u32, nodes: u8) -> Result<()> {
    let cluster = pools::start("soak-workloads", nodes, &json!({})).await?;
    cluster.apply(&disruption_policy()).await?;
    let mut workloads = Workloads::start(&cluster).await?;
    let (started, begun) = (Instant::now(), Cell::new(0));
    let results = RefCell::new(Vec::new());
    let work = async |pool: Pool| {
        while begun.get() < changes {
            let number = begun.replace(begun.get() + 1);
            let cost = Cost::ALL[number as usize % Cost::ALL.len()];
            let since = Instant::now();
            let made = change(pool, cost, number).await;
            results.borrow_mut().push((cost, made.is_ok()));
            let (node, seconds) = (pool.name(), since.elapsed().as_secs());
            let line = format!("{:>3} {node} {:<16}{seconds:>4} s", number + 1, cost.name());
            match made {
                Ok(()) => println!("{line} kept"),
                // The pool's next target would hold the failed change too.
                Err(error) => return println!("{line} FAILED, and the node stops: {error:#}"),
            }
        }
    };
    tokio::select! {
        _ = join_all(Pool::all(&cluster).map(&work)) => {}
        Err(error) = workloads.keep_busy(&cluster) => return Err(error),
    }

    let results = results.take();
    println!("\n{:<16}{:>8}{:>8}", "Cost", "Kept", "Failed");
    for cost in Cost::ALL.into_iter().rev() {
        let count = |kept| results.iter().filter(|r| **r == (cost, kept)).count();
        println!("{:<16}{:>8}{:>8}", cost.name(), count(true), count(false));
    }
    let (rollouts, crashes) = (workloads.rollouts, workloads.crashes.len());
    let (seconds, probes) = (started.elapsed().as_secs(), pools::probe_runs(&cluster));
    println!("{seconds} s, with {rollouts} rollouts of a DaemonSet and {crashes} crashes of pods");
    println!("Trials in which the probe pod ran: {probes}");
    let failed = results.iter().filter(|(_, kept)| !kept).count();
    let logs = cluster.logs().display();
    ensure!(failed == 0, "{failed} good changes failed; see {logs}");
    Ok(())
}

/// Makes one change, and checks that it was kept and had its cost.
async fn change(pool: Pool<'_>, cost: Cost, number: u32) -> Result<()> {
    let (cluster, node) = (pool.cluster, pool.node);
    let unit = cost.restarts().unwrap_or("kubelet");
    let (boot, run) = (
        node.boot_id().await?,
        node.unit(unit, "InvocationID").await?,
    );
    let manifest = cost.manifest(pool, number);
    let target = cluster
        .retarget(pool.name(), cluster.apply(&manifest))
        .await?;
    let ended = eventually_within(TIMEOUT, "the update's end", async || {
        pool.ended(&target).await
    });
    match ended.await? {
        Ended::Kept => {}
        Ended::Refused(reason) => bail!("refused: {reason}"),
        Ended::Undone(reason) => bail!("rolled back: {reason}"),
    }
    let rebooted = node.boot_id().await? != boot;
    let restarted = node.unit(unit, "InvocationID").await? != run;
    ensure!(
        (rebooted, restarted) == (cost == Cost::Reboot, cost.restarts().is_some()),
        "it had another cost: rebooted: {rebooted}, {unit} restarted: {restarted}"
    );
    Ok(())
}
