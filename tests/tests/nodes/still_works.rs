//! Mistakes that leave a node Ready. What worked before the update must still work after it.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use refit_proto::{
    api::{CheckId, names},
    node::{CheckReport, CheckState, Phase, State},
};
use refit_tests::{
    Cluster, eventually,
    lab::{Outage, PAUSE_IMAGE, complete},
    manifests, scenarios,
};
use serde_json::{Value, json};

use crate::{at_boot, bad_configs::is_undone, mentions, plain, reason_against, set_trial};

const CNI_CONFIG: &str = "/etc/cni/net.d/10-pods.conflist";

async fn with_short_trials(nodes: usize) -> Result<Cluster> {
    let cluster = Cluster::complete(nodes).await?;
    set_trial(&cluster, json!({"timeout": "12s", "rebootTimeout": "45s"})).await?;
    Ok(cluster)
}

/// A config that claims to need no restart, so that no table of costs expects trouble.
fn quiet_file(path: &str, text: &str) -> String {
    plain(json!({"files": [{"path": path, "text": text, "onChange": {}}]}))
}

fn without_file(path: &str) -> String {
    plain(json!({"files": [{"path": path, "absent": true, "onChange": {}}]}))
}

/// A service that runs one command when it starts, and perhaps another when it stops.
fn service(start: &str, stop: Option<&str>) -> String {
    let stop = stop
        .map(|command| format!("ExecStop={command}\n"))
        .unwrap_or_default();
    let text = format!(
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={start}\n{stop}[Install]\nWantedBy=multi-user.target\n"
    );
    plain(json!({"units": [{"name": "change.service", "enabled": true, "text": text}]}))
}

#[tokio::test]
async fn a_node_must_still_pull_images() -> Result<()> {
    let cluster = &with_short_trials(1).await?;
    scenarios![
        refit_check_shows_what_protects_the_node(cluster),
        a_wrong_mirror(cluster),
        a_pull_secret_that_goes_missing(cluster),
        a_change_that_is_meant_to_end_the_use_of_a_registry(cluster),
    ]
    .sequentially()
    .await
}

async fn refit_check_shows_what_protects_the_node(cluster: &Cluster) -> Result<()> {
    let shown = cluster.refit(&["check", "worker"]).run().await?;
    println!("{shown}");
    mentions(&shown, &["ImagePull", "the node has no static pods"])?;
    let annotations = cluster.nodes[0].object().await?.metadata.annotations;
    let checks = CheckReport::read(&annotations.unwrap()).unwrap().checks;
    let others = checks
        .iter()
        .filter(|check| check.state != CheckState::Protects);
    let others: Vec<_> = others.map(|check| check.name).collect();
    assert_eq!(
        others,
        [CheckId::StaticPods, CheckId::PoolChecks],
        "{shown}"
    );
    Ok(())
}

fn wrong_mirror() -> String {
    quiet_file(
        complete::HOSTS_TOML,
        "server = \"https://mirror.lab.test:5444\"\n[host]\n",
    )
}

async fn a_wrong_mirror(cluster: &Cluster) -> Result<()> {
    let cause = [
        "image pull registry.lab.test:5443: ",
        "connection refused",
        "add ImagePull to",
    ];
    is_undone(cluster, &wrong_mirror(), &cause).await
}

async fn a_pull_secret_that_goes_missing(cluster: &Cluster) -> Result<()> {
    is_undone(
        cluster,
        &without_file(complete::PULL_SECRET),
        &["image pull "],
    )
    .await
}

async fn a_change_that_is_meant_to_end_the_use_of_a_registry(cluster: &Cluster) -> Result<()> {
    set_trial(cluster, json!({"skip": ["ImagePull"]})).await?;
    cluster.roll_out(&wrong_mirror()).await.map(drop)
}

#[tokio::test]
async fn an_outage_of_the_registry_delays_an_update_and_leaves_the_node_schedulable() -> Result<()>
{
    let cluster = with_short_trials(1).await?;
    let node = &cluster.nodes[0];
    let held = "! grep -qs 93 /etc/kubernetes/kubelet.conf.d/* || test -e /run/released";
    set_trial(
        &cluster,
        json!({"checks": [{"command": ["sh", "-c", held]}]}),
    )
    .await?;
    cluster
        .apply_config(&manifests::kubelet_config("pods", json!({"maxPods": 93})))
        .await?;
    node.wait_view("the trial", |view| view.phase == Some(Phase::Verifying))
        .await?;
    ensure!(node.is_cordoned().await?);
    cluster.begin_outage(Outage::Registry).await?;
    node.wait_view("the undo", |view| view.phase == Some(Phase::RollingBack))
        .await?;
    node.write("/run/released", "").await?;
    node.wait_view("the wait", |view| view.phase == Some(Phase::Waiting))
        .await?;
    eventually("the uncordon", async || {
        ensure!(!node.is_cordoned().await?);
        Ok(())
    })
    .await?;
    assert_eq!(
        cluster.pool("worker").await?.status.unwrap().failed_target,
        None
    );
    cluster.end_outage(Outage::Registry).await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(node.pod_capacity().await?, 93);
    Ok(())
}

#[tokio::test]
async fn a_node_must_still_be_reached_and_find_its_cluster() -> Result<()> {
    let cluster = &with_short_trials(1).await?;
    scenarios![
        a_firewall_that_denies_incoming_connections(cluster),
        a_file_that_breaks_name_resolution(cluster),
        an_update_that_removes_the_program_of_a_check(cluster),
    ]
    .sequentially()
    .await
}

async fn a_firewall_that_denies_incoming_connections(cluster: &Cluster) -> Result<()> {
    let rule = |verb| {
        format!("/usr/sbin/iptables {verb} INPUT -p tcp ! -i lo -m conntrack --ctstate NEW -j DROP")
    };
    let config = service(&rule("-I"), Some(&rule("-D")));
    is_undone(
        cluster,
        &config,
        &["reaching the kubelet: ", "logs and exec"],
    )
    .await
}

async fn a_file_that_breaks_name_resolution(cluster: &Cluster) -> Result<()> {
    // The guard's own lookups do not read this file.
    let config = quiet_file(
        "/etc/nsswitch.conf",
        "passwd: files\ngroup: files\nhosts: files\n",
    );
    is_undone(cluster, &config, &["name resolution api.lab.test: "]).await
}

async fn an_update_that_removes_the_program_of_a_check(cluster: &Cluster) -> Result<()> {
    cluster.nodes[0]
        .sh("cp /bin/true /usr/local/bin/disk-check")
        .await?;
    set_trial(cluster, json!({"checks": [{"command": ["disk-check"]}]})).await?;
    let cause = ["check disk-check: it passed before the update"];
    is_undone(cluster, &without_file("/usr/local/bin/disk-check"), &cause).await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn the_network_must_still_carry_what_it_did() -> Result<()> {
    let cluster = &with_short_trials(1).await?;
    scenarios![
        a_certificate_authority_that_goes_missing(cluster),
        a_host_that_loses_its_way_to_services(cluster),
        a_firewall_before_the_pods(cluster),
        a_network_that_drops_large_packets(cluster),
        a_restart_that_drops_the_routes_of_running_pods(cluster),
    ]
    .sequentially()
    .await
}

async fn a_certificate_authority_that_goes_missing(cluster: &Cluster) -> Result<()> {
    is_undone(
        cluster,
        &without_file(complete::REGISTRY_CA),
        &["image pull "],
    )
    .await
}

async fn a_host_that_loses_its_way_to_services(cluster: &Cluster) -> Result<()> {
    let route = |verb| format!("/bin/ip route {verb} unreachable 198.51.100.0/24");
    let config = service(&route("add"), Some(&route("del")));
    is_undone(cluster, &config, &["Service from the host: "]).await
}

async fn a_firewall_before_the_pods(cluster: &Cluster) -> Result<()> {
    let rule = |verb| {
        format!(
            "/usr/sbin/iptables -t mangle {verb} FORWARD -s 192.0.2.1 -m conntrack --ctstate NEW -j DROP"
        )
    };
    is_undone(
        cluster,
        &service(&rule("-I"), Some(&rule("-D"))),
        &["reaching a pod: "],
    )
    .await
}

async fn a_network_that_drops_large_packets(cluster: &Cluster) -> Result<()> {
    let rule = |verb| {
        format!("/usr/sbin/iptables -t mangle {verb} FORWARD -m length --length 1200:65535 -j DROP")
    };
    is_undone(
        cluster,
        &service(&rule("-I"), Some(&rule("-D"))),
        &["large answer: "],
    )
    .await
}

/// A new pod gets a new address, and so works. Only a reboot gives the others their routes back.
async fn a_restart_that_drops_the_routes_of_running_pods(cluster: &Cluster) -> Result<()> {
    let node = &cluster.nodes[0];
    let boot = node.boot_id().await?;
    set_trial(cluster, json!({"skip": ["Dns", "Pods"]})).await?;
    let script =
        "/bin/sh -c 'cd /run/cni/pods && for pod in [0-9]*; do ip route add blackhole $$pod; done'";
    is_undone(cluster, &service(script, None), &["old pod: "]).await?;
    assert_ne!(node.boot_id().await?, boot);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn the_evicted_pods_must_be_able_to_come_back() -> Result<()> {
    let cluster = &with_short_trials(1).await?;
    let container =
        json!({"name": "idle", "image": PAUSE_IMAGE, "resources": {"requests": {"cpu": "100m"}}});
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
    cluster.apply(&manifests::deployment("app", 6, pod)).await?;
    scenarios![
        a_reservation_with_no_room_for_them(cluster),
        a_range_with_too_few_addresses(cluster),
        a_wrong_digit_in_the_name_server(cluster),
        a_file_that_the_boot_rewrites(cluster),
    ]
    .sequentially()
    .await
}

async fn a_reservation_with_no_room_for_them(cluster: &Cluster) -> Result<()> {
    cluster.wait_available("app").await?;
    let cores = cluster.kubectl(&["get", "nodes", "-o=jsonpath={..status.capacity.cpu}"]);
    let reserved = format!(
        "{}m",
        cores.run().await?.trim().parse::<u32>()? * 1000 - 400
    );
    let config = manifests::kubelet_config("bad", json!({"systemReserved": {"cpu": reserved}}));
    is_undone(cluster, &config, &["allocatable cpu: it is 400m"]).await
}

async fn a_range_with_too_few_addresses(cluster: &Cluster) -> Result<()> {
    cluster.wait_available("app").await?;
    let mut network: Value = serde_json::from_str(&cluster.nodes[0].read(CNI_CONFIG).await?)?;
    let ipam = &mut network["plugins"][0]["ipam"];
    let (first, _) = cluster.nodes[0].pod_network().split_once('/').unwrap();
    let last = Ipv4Addr::from_bits(first.parse::<Ipv4Addr>()?.to_bits() + 7);
    ipam["rangeEnd"] = last.to_string().into();
    let config = manifests::files("50-cni", &[(CNI_CONFIG, &network.to_string())]);
    is_undone(cluster, &config, &["allocatable addresses: it is 6"]).await
}

async fn a_wrong_digit_in_the_name_server(cluster: &Cluster) -> Result<()> {
    let set_address = async |address: Value| {
        let patch = json!({"spec": {"clusterDNSIP": address}}).to_string();
        let object = format!("controllerconfig/{}", names::CONTROLLER_CONFIG);
        let patch = cluster.kubectl(&["patch", &object, "--type=merge", "-p", &patch]);
        cluster
            .retarget("worker", async { patch.run().await.map(drop) })
            .await
    };
    let wrong = set_address("198.51.100.11".into()).await?;
    let ended = crate::failure(cluster, &wrong, State::Degraded).await;
    set_address(Value::Null).await?;
    cluster.wait_updated("worker").await?;
    mentions(
        &ended?.1,
        &["DNS: a new pod cannot look up kubernetes.default.svc.cluster.local at 198.51.100.11:53"],
    )
}

async fn a_file_that_the_boot_rewrites(cluster: &Cluster) -> Result<()> {
    let rewriting = at_boot(
        "cloud-init.service",
        "/bin/sh -c 'echo generated > /etc/site'",
    );
    cluster.roll_out(&rewriting).await?;
    let config = manifests::files("50-site", &[("/etc/site", "ours")]);
    let reason = reason_against(cluster, &config, State::Degraded).await?;
    mentions(&reason, &["files: the boot has changed /etc/site"])
}
