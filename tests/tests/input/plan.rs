//! `refit plan`: what it prints is what then happens.

use anyhow::Result;
use refit_proto::{
    api::{
        MachineConfigPool,
        names::{AGENT, NAMESPACE, ROLE_LABEL},
    },
    node::{Feature, Features, keys},
};
use refit_tests::{
    Cluster, Lab, eventually,
    fleet::{Fleet, POOL_LABEL, SimNode},
    lab::{Identity, Output},
    manifests,
};
use serde_json::json;

use super::*;

/// Someone who may read all that `plan` needs, and write nothing.
async fn reader(lab: &Lab) -> Result<Identity> {
    let kinds = "nodes,pods,poddisruptionbudgets,machineconfigs,machineconfigpools,kubeletconfigs,\
        containerruntimeconfigs,controllerconfigs,machineconfigurations";
    lab.kubectl(&[
        "create",
        "clusterrole",
        "reader",
        "--verb=get,list",
        "--resource",
        kinds,
    ])
    .run()
    .await?;
    lab.kubectl(&[
        "create",
        "clusterrolebinding",
        "reader",
        "--clusterrole=reader",
        "--user=reader",
    ])
    .run()
    .await?;
    let reader = lab.user("reader", None).await?;
    eventually("the role to hold", async || {
        lab.kubectl(&["get", "mcp"]).identity(&reader).run().await
    })
    .await?;
    Ok(reader)
}

struct Planner<'a> {
    lab: &'a Lab,
    reader: Identity,
}

impl<'a> Planner<'a> {
    async fn new(lab: &'a Lab) -> Result<Self> {
        let reader = reader(lab).await?;
        Ok(Self { lab, reader })
    }

    async fn run(&self, manifests: &str, args: &[&str]) -> Result<Output> {
        let plan = self.lab.refit(&["plan", "-f", "-"]).args(args);
        plan.identity(&self.reader).stdin(manifests).output().await
    }

    async fn pool(&self, name: &str, manifests: &str, args: &[&str]) -> Result<Value> {
        let output = self
            .run(manifests, &[args, &["-o", "json"]].concat())
            .await?;
        assert_eq!(output.code, 0, "{output:#?}");
        let report: Value = serde_json::from_str(&output.stdout)?;
        let mut pools = report["pools"].as_array().unwrap().iter();
        Ok(pools.find(|pool| pool["name"] == name).unwrap().clone())
    }
}

fn cost(plan: &Value) -> Value {
    json!([plan["action"], plan["forcedBy"], plan["nodeCount"]])
}

/// Gives the agent that leads a pod on this node, and lets the reader find that out.
async fn place_agent(Planner { lab, reader }: &Planner<'_>, node: &str) -> Result<()> {
    let lease = [
        "get",
        "lease",
        AGENT,
        "-n",
        NAMESPACE,
        "-o",
        "jsonpath={.spec.holderIdentity}",
    ];
    let rule =
        json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get"]});
    let patch = json!([{"op": "add", "path": "/rules/-", "value": rule}]).to_string();
    lab.kubectl(&[
        "patch",
        "clusterrole",
        "reader",
        "--type=json",
        "-p",
        &patch,
    ])
    .run()
    .await?;
    let holder = eventually("the role to hold", async || {
        lab.kubectl(&lease).identity(reader).run().await
    })
    .await?;
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": holder.rsplit_once('_').unwrap().0, "namespace": NAMESPACE},
        "spec": {"nodeName": node, "serviceAccountName": AGENT, "containers": [{"name": "a", "image": "a"}]},
    });
    lab.apply(&pod.to_string()).await
}

async fn wait_target(lab: &Lab, wanted: &str) -> Result<()> {
    eventually(wanted, async || {
        let pool = lab.pool("worker").await?;
        anyhow::ensure!(pool.target() == Some(wanted), "{pool:#?}");
        Ok(())
    })
    .await
}

/// What the node's kubelet says that it runs with.
async fn running_settings(lab: &Lab, node: &str) -> Result<Value> {
    let path = format!("/api/v1/nodes/{node}/proxy/configz");
    let answer = lab.kubectl(&["get", "--raw", &path]).run().await?;
    Ok(serde_json::from_str::<Value>(&answer)?["kubeletconfig"].take())
}

#[tokio::test]
async fn what_it_prints_is_what_happens() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (node, planner) = (&cluster.nodes[0], Planner::new(&cluster).await?);
    cluster
        .apply(&(manifests::deployment("web", 1, json!({})) + &manifests::budget("web", 1)))
        .await?;
    cluster.wait_available("web").await?;
    let boot = node.boot_id().await?;
    let kubelet_run = async || node.unit("kubelet.service", "InvocationID").await;
    let first_run = kubelet_run().await?;

    let motd = manifests::files("motd", &[("/etc/motd", "hello\n")]);
    let plan = planner.pool("worker", &motd, &[]).await?;
    assert_eq!(cost(&plan), json!(["none", null, 1]));
    assert_eq!(plan["to"], cluster.roll_out(&motd).await?);
    assert_eq!(
        (node.read("/etc/motd").await?.trim(), kubelet_run().await?),
        ("hello", first_run.clone())
    );

    let settings = "logLevel: 3, tlsSecurityProfile: {type: Modern}, kubeletConfig: {maxPods: 150}";
    let pods = for_worker("KubeletConfig", "pods", settings);
    let plan = planner.pool("worker", &pods, &[]).await?;
    assert_eq!(
        (&plan["steps"], &plan["blockingBudgets"]),
        (&json!(["restart the kubelet"]), &json!([]))
    );
    assert_eq!(plan["to"], cluster.roll_out(&pods).await?);
    assert_ne!(kubelet_run().await?, first_run);
    assert_eq!(
        (node.pod_capacity().await?, node.boot_id().await?),
        (150, boot.clone())
    );
    let running = running_settings(&cluster, node.name()).await?;
    assert_eq!(running["tlsMinVersion"], "VersionTLS13");
    assert_eq!(running["logging"]["verbosity"], 3);

    let crio = for_worker(
        "ContainerRuntimeConfig",
        "pids",
        "containerRuntimeConfig: {pidsLimit: 4096}",
    );
    let refusal = planner.run(&crio, &[]).await?;
    assert_eq!(refusal.code, 1);
    assert_says(
        &refusal.stderr,
        &["containerd", node.name(), "podPidsLimit"],
    );
    let refused = node.wait_ended(&cluster.apply_config(&crio).await?).await?;
    assert_says(
        &refused.reason.unwrap_or_default(),
        &["containerd", "podPidsLimit"],
    );
    assert_eq!(
        (refused.desired_drain, node.is_cordoned().await?),
        (None, false)
    );
    let plan = planner
        .pool("worker", "", &["--delete", "ctrcfg/pids"])
        .await?;
    assert_eq!(cost(&plan), json!(["none", null, 0]));
    assert_eq!(plan["to"], cluster.roll_back(&crio).await?);

    let tuning = manifests::files("tuning", &[("/etc/tuning.conf", "fast\n")])
        + &for_worker("KubeletConfig", "sized", "autoSizingReserved: true");
    let plan = planner
        .pool("worker", &tuning, &["--delete", "mc/motd"])
        .await?;
    assert_eq!(cost(&plan), json!(["reboot", "/etc/tuning.conf", 1]));
    let held = &plan["blockingBudgets"][0];
    assert_eq!(
        (&held["name"], &held["pods"][0]["node"]),
        (&json!("web"), &json!(node.name()))
    );
    cluster
        .patch_pool("worker", json!({"paused": true}))
        .await?;
    cluster.delete_config(&motd).await?;
    cluster.apply(&tuning).await?;
    wait_target(&cluster, plan["to"].as_str().unwrap()).await?;
    cluster
        .patch_pool("worker", json!({"paused": false}))
        .await?;
    eventually("the drain to name that pod and budget", async || {
        let waits = json!(
            cluster
                .pool("worker")
                .await?
                .status
                .unwrap_or_default()
                .rollout
                .waiting_for
        )
        .to_string();
        let pod = held["pods"][0]["name"].as_str().unwrap();
        anyhow::ensure!(
            waits.contains(pod) && waits.contains("PodDisruptionBudget default/web"),
            "{waits}"
        );
        Ok(())
    })
    .await?;
    cluster.delete(&manifests::budget("web", 1)).await?;
    assert_eq!(plan["to"], cluster.wait_updated("worker").await?);
    assert_ne!(node.boot_id().await?, boot);
    assert_eq!(node.read("/etc/tuning.conf").await?.trim(), "fast");
    let running = running_settings(&cluster, node.name()).await?;
    assert_eq!(running["systemReserved"]["ephemeral-storage"], "1Gi");
    Ok(())
}

#[tokio::test]
async fn it_shows_diffs_hides_secrets_and_follows_nodes() -> Result<()> {
    let lab = Lab::api().await?;
    lab.install().await?;
    let _agent = lab.start_agent(&[]).await?;
    let planner = Planner::new(&lab).await?;
    let version = |word: &str| {
        let sections = format!(
            "storage: {{files: [{{path: /etc/motd, contents: {{source: 'data:,one%0A{word}%1B%0A'}}}}, \
            {{path: /etc/token, mode: 0600, contents: {{source: 'data:,{word}-secret%0A'}}}}]}}, \
            systemd: {{units: [{{name: a.service, dropins: [{{name: a.conf, contents: \"[Unit]\\nDescription={word}\\n\"}}]}}]}}, \
            passwd: {{users: [{{name: core, passwordHash: $6${word}-secret}}]}}"
        );
        let config = format!(
            "kernelArguments: [quiet, {word}], config: {{ignition: {{version: 3.4.0}}, {sections}}}"
        );
        machine_config("all", &config) + &kubelet("all", &format!("cgroupRoot: /{word}"))
    };
    let (old, new) = (version("old"), version("new"));
    lab.apply(&old).await?;
    let (from, _) = Repository::with(&old).render("-f .");
    let (to, _) = Repository::with(&new).render("-f .");
    wait_target(&lab, &from).await?;
    let annotations = json!({"machineconfiguration.openshift.io/currentConfig": from, "machineconfiguration.openshift.io/state": "Done", keys::FEATURES: Features::of(Feature::ALL).to_string()});
    let metadata = json!({"name": "n1", "labels": {"node-role.kubernetes.io/gpu": ""}, "annotations": annotations});
    lab.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}).to_string())
        .await?;

    let expected = format!(
        r#"Pool master: no change

Pool worker: {from} -> {to}

  change kubelet setting cgroupRoot (reboot)
    -cgroupRoot: "/old"
    +cgroupRoot: "/new"

  change /etc/motd
    @@ -1,2 +1,2 @@
     one
    -old\u{{1b}}
    +new\u{{1b}}

  change /etc/token (reboot)
    # a change to the contents is hidden; --show-secrets shows it

  change unit a.service (reboot)
    # drop-in a.conf
    @@ -1,2 +1,2 @@
     [Unit]
    -Description=old
    +Description=new

  change credentials of user core
    # a change to the password hash is hidden; --show-secrets shows it

  change kernel arguments (reboot)
     quiet
    -old
    +new

  Action      drain, then reboot, forced by kubelet setting cgroupRoot, /etc/token, unit a.service, kernel arguments
  Reboot      unit a.service: Ignition's units take effect in a boot; under spec.units they need none
  Reboot      /etc/token: Refit does not know what reads it; in spec.files give it `onChange: {{}}`, or the units to restart
  Nodes       1 node, 1 at a time: n1
"#
    );
    assert_eq!(planner.run(&new, &[]).await?.stdout, expected);
    let opened = new.replace("0600", "0644");
    let report = planner.run(&opened, &["-o", "json"]).await?.stdout;
    assert_says(&report, &["+file, mode 0644", "\"hidden\": true"]);
    assert!(!report.contains("old-secret") && !report.contains("new-secret"));
    let shown = planner.run(&new, &["--show-secrets"]).await?.stdout;
    assert_says(
        &shown,
        &["-old-secret", "+new-secret", "+passwordHash: $6$new-secret"],
    );
    assert_eq!(
        planner.pool("worker", &old, &[]).await?["outcome"],
        "unchanged"
    );

    // The node leaves worker's configs behind when it joins a pool that has none.
    let joined = planner.pool("gpu", &pool("gpu", ""), &[]).await?;
    assert_eq!(
        (&joined["action"], &joined["groups"][0]["nodes"]),
        (&json!("reboot"), &json!(["n1"]))
    );

    let block =
        "files: [{path: /etc/hosts, block: a, text: line, onChange: {reload: [a.service]}}]";
    let shown = planner
        .run(&machine_config("block", block), &[])
        .await?
        .stdout;
    assert_says(
        &shown,
        &["# block a", "+line", "+onChange: reload a.service"],
    );

    for (name, place) in [("n2", "2"), ("n3", "1")] {
        let metadata =
            json!({"name": name, "labels": {"place": place}, "annotations": annotations});
        lab.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}).to_string())
            .await?;
    }
    place_agent(&planner, "n2").await?;
    assert_eq!(
        planner.pool("worker", &new, &[]).await?["nodes"],
        json!(["n1", "n3", "n2"])
    );
    lab.patch_pool("worker", json!({"rollout": {"orderBy": "place"}}))
        .await?;
    assert_eq!(
        planner.pool("worker", &new, &[]).await?["nodes"],
        json!(["n3", "n2", "n1"])
    );

    let clash = planner
        .run(
            &ignition("clash", "storage: {files: [{path: /etc/motd/a}]}"),
            &[],
        )
        .await?;
    assert_eq!(clash.code, 1);
    assert_says(&clash.stderr, &["<stdin>:5", "MachineConfig/all"]);
    assert_says(&clash.stdout, &[&format!("would stay on {from}")]);
    let missing = planner.run("", &["--delete", "mc/none"]).await?;
    assert_eq!((missing.code, &*missing.stdout), (1, ""));
    assert_says(&missing.stderr, &["no MachineConfig/none"]);
    assert_eq!(planner.run("", &["--delete", "pod/a"]).await?.code, 2);
    software_is_kept_once_the_pool_has_it(&planner).await
}

/// Pins of libc6 and containerd, and a kubelet, for the pool `pinned`.
fn software(libc: &str, containerd: &str) -> String {
    let url = "https://dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet";
    let download = json!([{"url": url, "sha256": "0".repeat(64)}]);
    let spec = json!({
        "packages": [{"name": "libc6", "version": libc}, {"name": "containerd.io", "version": containerd}],
        "files": [{"path": "/usr/bin/kubelet", "mode": "0755", "download": download}],
    });
    manifests::machine_config("pins", spec).replace("worker", "pinned")
}

async fn software_is_kept_once_the_pool_has_it(planner: &Planner<'_>) -> Result<()> {
    let (lab, fleet) = (planner.lab, Fleet::new(planner.lab.admin().client()?));
    let spec = json!({
        "nodeSelector": {"matchLabels": {POOL_LABEL: "pinned"}},
        "machineConfigSelector": {"matchLabels": {ROLE_LABEL: "pinned"}},
    });
    let pool = MachineConfigPool::new("pinned", serde_json::from_value(spec)?);
    lab.apply(&json!(pool).to_string()).await?;
    let wait = async || lab.refit(&["wait", "pinned", "--timeout=1m"]).run().await;
    wait().await?;
    let node = SimNode::named("pinned-0").label(POOL_LABEL, "pinned");
    fleet.add([node]).await?;
    let effects = |report: &Value| -> Vec<String> {
        let changes = report["changes"].as_array().unwrap().iter();
        let words = changes.map(|change| format!("{} {}", change["effect"], change["name"]));
        words.map(|words| words.replace('"', "")).collect()
    };
    let deletion = ["--delete", "mc/pins"];

    // The entries have yet to reach the whole pool.
    fleet.set_behaviour("pinned-0", |daemon| daemon.stalled = true);
    eventually("the pool's member", async || {
        anyhow::ensure!(fleet.view("pinned-0").assignment.is_some());
        Ok(())
    })
    .await?;
    let pins = software("2.36-9", "1.6.33-1");
    lab.retarget("pinned", lab.apply(&pins)).await?;
    assert_eq!(
        effects(&planner.pool("pinned", "", &deletion).await?),
        [
            "restore /usr/bin/kubelet",
            "restore containerd.io",
            "restore libc6"
        ]
    );

    fleet.set_behaviour("pinned-0", |daemon| daemon.stalled = false);
    wait().await?;
    let plan = planner
        .pool("pinned", &software("2.36-9~bpo1", "1.7.27-1"), &[])
        .await?;
    assert_eq!(effects(&plan), ["upgrade containerd.io", "downgrade libc6"]);
    assert_eq!(cost(&plan), json!(["reboot", "package containerd.io", 1]));

    let kept = [
        "keep /usr/bin/kubelet",
        "keep containerd.io",
        "keepOrRemove libc6",
    ];
    let plan = planner.pool("pinned", "", &deletion).await?;
    assert_eq!(effects(&plan), kept);
    assert_eq!(cost(&plan), json!(["none", null, 1]));
    assert_eq!(plan["changes"][0]["kind"], "removed");
    let words = [
        "  keep /usr/bin/kubelet\n",
        "  keep or remove package libc6\n    -version 2.36-9\n    # kept where a node had it before Refit",
    ];
    assert_says(&planner.run("", &deletion).await?.stdout, &words);

    lab.retarget("pinned", lab.delete(&pins)).await?;
    wait().await?;
    assert_says(&lab.refit(&["diff", "pinned"]).run().await?, &words);
    let diff = lab.refit(&["diff", "pinned", "-o=json"]).run().await?;
    assert_eq!(effects(&serde_json::from_str(&diff)?), kept);
    Ok(())
}
