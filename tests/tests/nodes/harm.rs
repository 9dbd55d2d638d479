//! Getting an update ready, and running dpkg, harms neither the node nor the rollout.

use anyhow::{Result, ensure};
use refit_proto::node::State;
use refit_tests::{
    Cluster, Node, eventually,
    lab::{Deb, Repository, WebServer},
    scenarios,
};
use serde_json::json;

use crate::{cure::wait_condition, mentions, plain, reason_against, wait_status};

const MIB: usize = 1 << 20;

struct Setting<'a> {
    cluster: &'a Cluster,
    node: &'a Node,
    server: &'a WebServer,
    repository: Repository<'a>,
}

impl Setting<'_> {
    /// Publishes a package, and returns a config that installs it.
    async fn installing(&self, name: &str, deb: Deb) -> Result<String> {
        self.repository.add(&[deb]).await?;
        Ok(plain(
            json!({"files": self.repository.files(), "packages": [{"name": name}]}),
        ))
    }
}

#[tokio::test]
async fn getting_ready_harms_nothing() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let server = &cluster.web_server().await?;
    let setting = &Setting {
        cluster,
        node: &cluster.nodes[0],
        server,
        repository: cluster.repository(server).await?,
    };
    scenarios![
        a_kernel_beside_its_modules_is_not_installed_without_a_trial(setting),
        a_slow_and_noisy_script_outlasts_the_guard(setting),
        a_script_that_leaves_a_child_running_delays_nothing(setting),
        a_users_link_stops_no_update(setting),
        nothing_is_fetched_into_the_kubelets_eviction_threshold(setting),
    ]
    .sequentially()
    .await
}

/// A container has no boot loader to try a kernel with.
async fn a_kernel_beside_its_modules_is_not_installed_without_a_trial(
    setting: &Setting<'_>,
) -> Result<()> {
    let deb = Deb::new("linux-binary-9.1", "1").file("/usr/lib/modules/9.1/vmlinuz", "kernel");
    let config = setting.installing("linux-binary-9.1", deb).await?;
    let reason = reason_against(setting.cluster, &config, State::Unreconcilable).await?;
    mentions(&reason, &["the kernel cannot be changed"])
}

async fn a_slow_and_noisy_script_outlasts_the_guard(setting: &Setting<'_>) -> Result<()> {
    let (cluster, node) = (setting.cluster, setting.node);
    let script = "head -c 200M /dev/zero; echo began >>/run/script
        until [ -e /run/go ]; do echo waiting; sleep 0.2; done; echo ended >>/run/script";
    let config = setting
        .installing("slow", Deb::new("slow", "1").script("postinst", script))
        .await?;
    cluster.apply_config(&config).await?;
    node.eventually("the script", async || node.read("/run/script").await)
        .await?;
    let peak =
        "awk '/VmHWM/ {print $2}' /proc/$(systemctl show --value -p MainPID refit-guard)/status";
    let peak_kib: usize = node.sh(peak).await?.parse()?;

    let awaited_since = async || {
        let status = cluster.pool("worker").await?.status.unwrap_or_default();
        anyhow::Ok(
            status
                .rollout
                .active_nodes
                .first()
                .and_then(|node| node.awaited_since.clone()),
        )
    };
    let waits = async {
        node.sh("systemctl kill --kill-whom=main --signal=KILL refit-guard")
            .await?;
        wait_status(
            cluster,
            &["waiting for the dpkg that began before the guard restarted"],
        )
        .await?;
        let first = awaited_since().await?;
        eventually("the agent to count the work as a report", async || {
            ensure!(first.is_some() && awaited_since().await? > first);
            Ok(())
        })
        .await
    };
    let waited = waits.await;
    node.sh("touch /run/go").await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(node.sh("cat /run/script").await?, "began\nended");
    ensure!(peak_kib < 150 << 10, "the guard took {peak_kib} KiB");
    waited
}

async fn a_script_that_leaves_a_child_running_delays_nothing(setting: &Setting<'_>) -> Result<()> {
    let deb = Deb::new("forker", "1").script("postinst", "sleep 600 & echo $! >/run/child");
    let config = setting.installing("forker", deb).await?;
    setting.cluster.roll_out(&config).await?;
    setting.node.sh("kill $(cat /run/child)").await.map(drop)
}

async fn a_users_link_stops_no_update(setting: &Setting<'_>) -> Result<()> {
    let (cluster, node) = (setting.cluster, setting.node);
    let config = |name: &str| {
        let user =
            json!({"name": "ada", "sshAuthorizedKeys": [format!("ssh-ed25519 AAAA{name} {name}")]});
        plain(
            json!({"config": {"passwd": {"users": [user]}}, "files": [{"path": "/etc/motd", "text": name}]}),
        )
    };
    node.sh("useradd -m ada; mkdir -p /root/.ssh").await?;
    cluster.roll_out(&config("first")).await?;
    node.sh("cd ~ada; runuser -u ada -- sh -c 'mv .ssh keys; ln -s /root/.ssh .ssh'")
        .await?;
    cluster.roll_out(&config("second")).await?;
    assert_eq!(node.sh("cat /etc/motd; ls /root/.ssh").await?, "second");
    let notes = node.view().await?.notes.unwrap_or_default();
    mentions(
        &notes,
        &[
            "/home/ada/.ssh is a symbolic link",
            "may still log in: first",
        ],
    )
}

async fn nothing_is_fetched_into_the_kubelets_eviction_threshold(
    setting: &Setting<'_>,
) -> Result<()> {
    let (cluster, node) = (setting.cluster, setting.node);
    node.sh("systemctl stop refit-guard kubelet
        sed -i 's/nodefs.available: 0%/nodefs.available: 80Mi/' /var/lib/kubelet/config.yaml
        mkdir /small; mount -t tmpfs -o size=1g small /small
        for path in /var/lib/refit /var/lib/kubelet /var/cache /srv; do
          cp -ax --parents $path /small; mount --bind /small$path $path
        done
        systemctl start refit-guard kubelet")
        .await?;
    let leave_free = async |mib: usize| {
        let size = format!("$(($(df --output=used -m /small | tail -1) + {mib}))m");
        node.sh(&format!("mount -o remount,size={size} /small"))
            .await
    };
    let download = |contents: Vec<u8>| {
        let download = setting
            .server
            .publish(&format!("file-{}", contents.len()), contents)?;
        anyhow::Ok(plain(
            json!({"files": [{"path": "/srv/file", "download": [download], "onChange": {}}]}),
        ))
    };
    let mut noise = vec![0; 12 * MIB];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let package = setting
        .installing(
            "large",
            Deb::new("large", "1").file("/usr/share/large", noise),
        )
        .await?;
    for (free, config, refused_in) in [
        (130, download(vec![0; 58 * MIB])?, "/var/lib/refit"),
        // This download fits once, but not beside the store's copy.
        (130, download(vec![0; 30 * MIB])?, "/srv"),
        (90, package, "/var/cache/refit-apt"),
    ] {
        leave_free(free).await?;
        let target = cluster.apply_config(&config).await?;
        let (_, reason) = crate::failure(cluster, &target, State::Unreconcilable).await?;
        mentions(
            &reason,
            &[&format!("{refused_in} has"), "evicts pods below 80 MiB"],
        )?;
    }
    leave_free(70).await?;
    wait_condition(cluster, node, "DiskPressure").await?;
    let fix = cluster.apply_config(&download(b"a fix".into())?).await?;
    ensure!(node.wait_ended(&fix).await?.state == Some(State::Done));
    assert_eq!(node.read("/srv/file").await?, "a fix");
    Ok(())
}
