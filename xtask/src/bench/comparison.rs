//! `cargo xtask bench --ansible`: the same three changes by Refit and by Ansible, on the same nodes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kube::{Api, runtime::wait::await_condition};
use refit_proto::api::{MachineConfigPool, names::WORKER};
use refit_tests::{
    Cluster, Lab, NodeOptions,
    lab::{Options, python_layer},
    manifests,
};
use serde_json::json;

use super::ansible::{self, Ansible};

const NODES: usize = 5;
/// The service's settings are one of them.
const FILES: u32 = 40;
/// Only a rollout that is stuck takes so long.
const TIMEOUT: Duration = Duration::from_secs(10 * 60);

struct Change {
    title: &'static str,
    settings_version: u32,
    file_version: u32,
    restarts: bool,
    /// The most that Refit's time may be, as a multiple of Ansible's.
    goal: f64,
}

const CHANGES: [Change; 3] = [
    Change {
        title: "40 files and a service",
        settings_version: 1,
        file_version: 1,
        restarts: true,
        goal: 1.25,
    },
    Change {
        title: "A restart of the service",
        settings_version: 2,
        file_version: 1,
        restarts: true,
        goal: 1.0,
    },
    Change {
        title: "One file",
        settings_version: 2,
        file_version: 2,
        restarts: false,
        goal: 2.0 / 3.0,
    },
];

/// What the nodes are to have after a change. Each owner has its own paths and service.
pub struct Content {
    owner: &'static str,
    change: &'static Change,
}

impl Content {
    pub fn directory(&self) -> String {
        format!("/etc/by-{}", self.owner)
    }

    /// The path and text of each file that needs no action.
    pub fn files(&self) -> impl Iterator<Item = (String, String)> {
        (1..FILES).map(|number| {
            let version = if number == 1 {
                self.change.file_version
            } else {
                1
            };
            (
                format!("{}/{number}.conf", self.directory()),
                format!("file {number}, version {version}\n"),
            )
        })
    }

    /// The path and text of the file that the service reads.
    pub fn settings(&self) -> (String, String) {
        let version = self.change.settings_version;
        (
            format!("{}/settings", self.directory()),
            format!("VERSION={version}\n"),
        )
    }

    pub fn unit_name(&self) -> String {
        format!("by-{}.service", self.owner)
    }

    pub fn unit_text(&self) -> String {
        let (settings, _) = self.settings();
        format!(
            "[Service]\nEnvironmentFile={settings}\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
        )
    }

    fn manifest(&self) -> String {
        let file =
            |(path, text), on_change| json!({"path": path, "text": text, "onChange": on_change});
        let mut files: Vec<_> = self.files().map(|plain| file(plain, json!({}))).collect();
        files.push(file(
            self.settings(),
            json!({"restart": [self.unit_name()]}),
        ));
        let unit = json!({"name": self.unit_name(), "enabled": true, "text": self.unit_text()});
        manifests::machine_config("50-bench", json!({"files": files, "units": [unit]}))
    }
}

pub async fn run(runs: u32) -> Result<()> {
    let mut all = Vec::new();
    for _ in 0..runs {
        all.push(measure().await?);
    }
    println!(
        "{NODES} nodes, one first; {}\n",
        ansible::PACKAGES.join(", ")
    );
    println!("| Change                   |   Refit | Ansible | Ratio | Goal |        |");
    println!("|--------------------------|--------:|--------:|------:|-----:|--------|");
    for (index, Change { title, goal, .. }) in CHANGES.iter().enumerate() {
        for (refit, ansible) in all.iter().map(|times| times[index]) {
            let (refit, ansible) = (refit.as_secs_f64(), ansible.as_secs_f64());
            let ratio = refit / ansible;
            let verdict = if ratio <= *goal { "met" } else { "MISSED" };
            println!(
                "| {title:<24} | {refit:>5.1} s | {ansible:>5.1} s | {ratio:>5.2} | {goal:.2} | {verdict:<6} |"
            );
        }
    }
    Ok(())
}

/// Refit's time and Ansible's for each change, in a new lab.
async fn measure() -> Result<Vec<(Duration, Duration)>> {
    let node = NodeOptions {
        layers: vec![python_layer()?],
        ..NodeOptions::with_refitd()
    };
    let options = Options {
        name: Some("bench-ansible".to_owned()),
        ..Options::complete()
    };
    let lab = Lab::start(options).await?;
    let cluster = &Cluster::with_host_services(lab, &vec![node; NODES]).await?;
    cluster
        .patch_pool(WORKER, json!({"maxUnavailable": NODES}))
        .await?;

    // Ansible goes first, so that it does not share the processors with Refit's watch.
    let ansible = Ansible::prepare(cluster).await?;
    // The nodes' Python compiles its library on first use.
    ansible
        .play(&Content {
            owner: "warm-up",
            change: &CHANGES[0],
        })
        .await?;
    let by_ansible = time_changes(cluster, "ansible", async |content| {
        ansible.play(content).await
    })
    .await?;
    let by_refit = time_changes(cluster, "refit", async |content| {
        roll_out(cluster, content).await
    })
    .await?;
    Ok(by_refit.into_iter().zip(by_ansible).collect())
}

/// Times each change, and then checks that it has had its effect on every node.
async fn time_changes(
    cluster: &Cluster,
    owner: &'static str,
    apply: impl AsyncFn(&Content) -> Result<()>,
) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    for change in &CHANGES {
        let content = Content { owner, change };
        let unit = content.unit_name();
        let invocations = || {
            try_join_all(
                cluster
                    .nodes
                    .iter()
                    .map(|node| node.unit(&unit, "InvocationID")),
            )
        };
        let (before, began) = (invocations().await?, Instant::now());
        apply(&content)
            .await
            .with_context(|| format!("{owner}: {}", change.title))?;
        times.push(began.elapsed());

        let after = invocations().await?;
        let (paths, texts): (Vec<_>, String) = content.files().chain([content.settings()]).unzip();
        for (index, node) in cluster.nodes.iter().enumerate() {
            let (name, restarted) = (node.name(), before[index] != after[index]);
            ensure!(
                restarted == change.restarts,
                "{name}: {unit} restarted: {restarted}"
            );
            let found = node.command("cat").args(&paths).run().await?;
            ensure!(
                found == texts,
                "{name} has other files than {owner} was to write"
            );
        }
    }
    Ok(times)
}

/// Returns as soon as the pool's status says that all nodes have the change.
async fn roll_out(cluster: &Cluster, content: &Content) -> Result<()> {
    let old = cluster.pool(WORKER).await?.spec.configuration.name;
    cluster.apply(&content.manifest()).await?;
    let has_ended = |pool: Option<&MachineConfigPool>| {
        pool.and_then(|pool| pool.status.as_ref())
            .is_some_and(|status| {
                let is_done = status.configuration.name != old
                    && status.ready_machine_count == status.machine_count;
                is_done || status.failed_target.is_some()
            })
    };
    let ended = await_condition(Api::all(cluster.client()), WORKER, has_ended);
    let pool = tokio::time::timeout(TIMEOUT, ended)
        .await
        .context("the rollout is stuck")??;
    let failed = pool.and_then(|pool| pool.status?.failed_target);
    ensure!(failed.is_none(), "the rollout failed: {failed:?}");
    Ok(())
}
