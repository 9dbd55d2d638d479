//! `refit undo` holds one source while the others go on, and the history says who changed what.

use anyhow::{Context, Result, ensure};
use kube::Api;
use refit_proto::{
    api::{Condition, MachineConfig, SourceRevision, Withdrawn},
    config::NodeConfig,
    render,
};
use refit_tests::{fleet::SimNode, lab::Options, manifests, scenarios};
use serde_json::{Value, json};

use crate::simulated::{Pool, SimCluster, eventually, mentions, rolled_back};

#[tokio::test]
async fn an_undo_holds_one_source() -> Result<()> {
    let (cluster, agent) = SimCluster::start(Options::default()).await?;
    let cluster = &cluster;
    scenarios![
        a_renewal_does_not_bring_the_undone_file_back(cluster),
        an_undo_says_what_it_takes_back_and_source_chooses(cluster),
        undoing_a_failed_source_frees_the_secrets(cluster),
        deletions_settings_and_broken_sources_are_undone(cluster),
        only_undone_or_unfinished_software_is_withdrawn(cluster),
        a_cordoned_node_does_not_make_a_pin_count_as_unfinished(cluster),
        revisions_are_bounded_and_private(cluster),
        the_right_to_patch_pools_is_enough_for_an_undo(cluster),
    ]
    .concurrently()
    .await?;

    let (edited, pinned) = (
        Case::new(cluster, "leader").await?,
        Case::new(cluster, "old").await?,
    );
    let good = [
        edited.file("a", "good").await?,
        pinned.file("a", "good").await?,
    ];
    pinned.pool.updated().await?;
    let harmful = pinned.file("a", "harmful").await?;
    pinned.pool.updated().await?;
    edited.revisions_of("a", 1).await?;
    drop(agent);
    let edit = manifests::files("leader-a", &[("/etc/leader-a", "harmful")]);
    cluster.apply(&edit.replace("worker", "leader")).await?;
    undo_as_the_first_release_did(cluster, &harmful, &good[1]).await?;
    let _agent = cluster.start_agent(&[]).await?;
    scenarios![
        a_new_leader_undoes_an_edit_that_no_agent_saw(&edited, &good[0]),
        an_undo_from_before_the_upgrade_stays(&pinned, &good[1]),
    ]
    .concurrently()
    .await?;
    pools_get_targets_without_the_new_kinds(&pinned).await
}

/// As when the agent is upgraded before the CRDs.
async fn pools_get_targets_without_the_new_kinds(case: &Case<'_>) -> Result<()> {
    let kinds = ["machineconfigpoolhistories", "sourcerevisions"];
    let crds = kinds.map(|kind| format!("{kind}.machineconfiguration.openshift.io"));
    case.cluster
        .kubectl(&["delete", "crd"])
        .args(crds)
        .run()
        .await?;
    case.file("b", "later").await?;
    ensure!(case.text("b").await?.as_deref() == Some("later"));
    Ok(())
}

/// A pool of one node. Its sources are named `POOL-NAME`, and its Secret like the pool.
struct Case<'a> {
    cluster: &'a SimCluster,
    pool: Pool<'a>,
}

impl<'a> Case<'a> {
    async fn new(cluster: &'a SimCluster, name: &str) -> Result<Self> {
        let able = |_, node| SimNode { ..node };
        let pool = cluster.pool_with(name, 1, json!({}), able).await?;
        Ok(Self { cluster, pool })
    }

    fn name(&self, source: &str) -> String {
        format!("{}-{source}", self.pool.name)
    }

    async fn apply_as(&self, manager: &str, manifest: &str) -> Result<()> {
        let manager = format!("--field-manager={manager}");
        let apply = ["apply", "--server-side", &manager, "-f", "-"];
        let manifest = manifest.replace("worker", &self.pool.name);
        self.cluster
            .kubectl(&apply)
            .stdin(manifest)
            .run()
            .await
            .map(drop)
    }

    async fn retarget(&self, manager: &str, manifest: &str) -> Result<String> {
        let apply = self.apply_as(manager, manifest);
        self.cluster.retarget(&self.pool.name, apply).await
    }

    async fn config(&self, source: &str, spec: Value) -> Result<String> {
        let manifest = manifests::machine_config(&self.name(source), spec);
        self.retarget("argocd", &manifest).await
    }

    /// Gives the source one file, `/etc/POOL-NAME`.
    async fn file(&self, source: &str, text: &str) -> Result<String> {
        let name = self.name(source);
        let manifest = manifests::files(&name, &[(&format!("/etc/{name}"), text)]);
        self.retarget("argocd", &manifest).await
    }

    async fn delete(&self, source: &str) -> Result<String> {
        let delete = self.cluster.kubectl(&["delete", "mc", &self.name(source)]);
        let delete = async { delete.run().await.map(drop) };
        self.cluster.retarget(&self.pool.name, delete).await
    }

    fn secret(&self, value: &str) -> String {
        manifests::secret(&self.pool.name, json!({"token": value}))
    }

    async fn use_secret(&self) -> Result<()> {
        self.apply_as("cert-manager", &self.secret("first")).await?;
        let name = &self.pool.name;
        let file =
            json!({"path": format!("/etc/{name}-token"), "secret": {"name": name, "key": "token"}});
        self.config("token", json!({"files": [file]})).await?;
        self.pool.updated().await.map(drop)
    }

    async fn rotate(&self, value: &str) -> Result<String> {
        self.retarget("cert-manager", &self.secret(value)).await
    }

    async fn undo(&self, source: &str) -> Result<String> {
        let source = format!("--source=MachineConfig/{}", self.name(source));
        self.pool.refit("undo", &[&source]).await
    }

    /// What the node runs, once the pool is updated.
    async fn running(&self) -> Result<NodeConfig> {
        self.pool.refit("wait", &["--timeout=60s"]).await?;
        let config = self.pool.configs().get(&self.pool.updated().await?).await?;
        Ok(render::decode(&config)?)
    }

    /// The text of the source's file on the node.
    async fn text(&self, source: &str) -> Result<Option<String>> {
        let config = self.running().await?;
        let bytes = config.file(&format!("/etc/{}", self.name(source)));
        Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }

    /// The Secret's value on the node.
    async fn token(&self) -> Result<String> {
        let config = self.running().await?;
        let copy = config.secrets().find_map(|(_, secret)| secret.copy_name());
        let copy = copy.context("the target names no copy")?;
        let value = "-o=go-template={{.data.value | base64decode}}";
        let get = ["get", "secret", "-n", "refit-system", &copy, value];
        self.cluster.kubectl(&get).run().await
    }

    async fn withdrawn(&self) -> Result<Withdrawn> {
        let pool = self.cluster.pool(&self.pool.name).await?;
        Ok(pool.spec.configuration.withdrawn)
    }

    /// Waits until the source has this many stored revisions.
    async fn revisions_of(&self, source: &str, count: usize) -> Result<()> {
        eventually("the revisions", async || {
            let all = Api::<SourceRevision>::all(self.cluster.client());
            let all = all.list(&Default::default()).await?;
            let found = all
                .iter()
                .filter(|revision| revision.spec.source.name == self.name(source))
                .count();
            ensure!(found == count, "{found} in place of {count}");
            Ok(())
        })
        .await
    }

    /// Waits until the source's own status says that it is held.
    async fn reports_hold(&self, source: &str) -> Result<()> {
        eventually("the source's status", async || {
            let config: MachineConfig = self.pool.configs().get(&self.name(source)).await?;
            let conditions = config.status.unwrap_or_default().conditions;
            let stalled = Condition::holding(&conditions, "Stalled");
            ensure!(
                stalled.is_some_and(|condition| condition.reason == "Undone"),
                "{conditions:?}"
            );
            Ok(())
        })
        .await
    }
}

async fn a_renewal_does_not_bring_the_undone_file_back(cluster: &SimCluster) -> Result<()> {
    let case = Case::new(cluster, "renew").await?;
    case.use_secret().await?;
    case.file("a", "harmful").await?;
    case.pool.updated().await?;
    case.pool.refit("undo", &[]).await?;
    ensure!(case.text("a").await?.is_none());

    case.rotate("second").await?;
    ensure!(case.text("a").await?.is_none(), "the undone file is back");
    ensure!(case.token().await? == "second");
    case.reports_hold("a").await?;
    let held = "MachineConfig/renew-a is left out";
    case.pool.condition("Pinned", &[held]).await?;
    let other = manifests::files("renew-b", &[("/etc/renew-b", "b")]).replace("worker", "renew");
    let plan = cluster
        .refit(&["plan", "-f", "-"])
        .stdin(other)
        .run()
        .await?;
    mentions(&plan, &[held, "/etc/renew-b"])?;
    ensure!(!plan.contains("/etc/renew-a"), "{plan}");

    case.pool.refit("retry", &[]).await?;
    ensure!(case.text("a").await?.as_deref() == Some("harmful"));
    let history = case.pool.refit("history", &["-o=json"]).await?;
    let history: Value = serde_json::from_str(&history)?;
    let changes = history["changes"].as_array().context("no changes")?.iter();
    let changes: Vec<_> = changes
        .map(|change| {
            json!([
                change["source"],
                change["action"],
                change["by"],
                change["result"]
            ])
        })
        .collect();
    let whoami = ["auth", "whoami", "-o=jsonpath={.status.userInfo.username}"];
    let user = cluster.kubectl(&whoami).run().await?;
    let expected = json!([
        ["MachineConfig/renew-a", "Released", user, "Completed"],
        ["Secret/renew", "Rotated", "cert-manager", "Completed"],
        ["MachineConfig/renew-a", "Held", user, "Completed"],
        ["MachineConfig/renew-a", "Added", "argocd", "Completed"],
        ["MachineConfig/renew-token", "Added", "argocd", "Completed"],
    ]);
    ensure!(json!(changes) == expected, "{changes:#?}");
    let text = case.pool.refit("history", &[]).await?;
    mentions(&text, &["MachineConfig/renew-a added by argocd (undone)"])
}

async fn an_undo_says_what_it_takes_back_and_source_chooses(cluster: &SimCluster) -> Result<()> {
    let case = Case::new(cluster, "choose").await?;
    case.use_secret().await?;
    for text in ["oldest", "good", "harmful"] {
        case.file("a", text).await?;
        case.pool.updated().await?;
    }
    let rotated = case.rotate("second").await?;
    let printed = case.pool.refit("undo", &["--dry-run"]).await?;
    mentions(&printed, &["the rotation of Secret/choose by cert-manager"])?;
    ensure!(case.pool.updated().await? == rotated);

    let printed = case.undo("a").await?;
    mentions(&printed, &["the edit of MachineConfig/choose-a by argocd"])?;
    ensure!(case.text("a").await?.as_deref() == Some("good"));
    ensure!(case.token().await? == "second");
    case.undo("a").await?;
    ensure!(case.text("a").await?.as_deref() == Some("oldest"));

    // A held Secret stays held while a config changes, and flows again with its next value.
    case.pool.refit("undo", &["--source=Secret/choose"]).await?;
    cluster.delete(&case.secret("second")).await?;
    case.pool
        .condition("RenderDegraded", &["no Secret choose"])
        .await?;
    case.apply_as("cert-manager", &case.secret("second"))
        .await?;
    case.file("a", "mended").await?;
    ensure!(case.text("a").await?.as_deref() == Some("mended"));
    ensure!(case.token().await? == "first");
    case.rotate("third").await?;
    ensure!(case.token().await? == "third");
    ensure!(!case.pool.refit("status", &[]).await?.contains("Pinned"));
    let refused = case.undo("unknown").await.unwrap_err();
    mentions(
        &format!("{refused:#}"),
        &["no change of MachineConfig/choose-unknown"],
    )
}

async fn undoing_a_failed_source_frees_the_secrets(cluster: &SimCluster) -> Result<()> {
    let case = Case::new(cluster, "typo").await?;
    case.use_secret().await?;
    let fail = |failure| {
        cluster
            .fleet
            .set_behaviour("typo-", |daemon| daemon.failure = Option::clone(&failure))
    };
    fail(rolled_back("apt has no package chronyy"));
    case.config("a", json!({"packages": [{"name": "chronyy"}]}))
        .await?;
    let advice = "`refit undo typo --source MachineConfig/typo-a` frees the pool's other sources and Secrets";
    case.pool.waits("Halted", &[advice]).await?;
    // Two sources have changed now, and the reason tells which one is at fault.
    let rotated = case.rotate("second").await?;
    case.pool.waits("Halted", &[&rotated, advice]).await?;

    mentions(
        &case.pool.refit("status", &[]).await?,
        &["--source", "MachineConfig/typo-a"],
    )?;

    fail(None);
    case.undo("a").await?;
    ensure!(case.running().await?.packages.is_empty());
    ensure!(case.token().await? == "second");
    Ok(())
}

async fn deletions_settings_and_broken_sources_are_undone(cluster: &SimCluster) -> Result<()> {
    let case = Case::new(cluster, "kinds").await?;
    let kept = case.file("a", "needed").await?;
    case.pool.updated().await?;
    case.delete("a").await?;
    mentions(&case.pool.refit("undo", &[]).await?, &["the removal of"])?;
    ensure!(case.pool.updated().await? == kept);

    let label = "pools.operator.machineconfiguration.openshift.io/kinds=";
    cluster
        .kubectl(&["label", "mcp", "kinds", label])
        .run()
        .await?;
    let settings = |pods: u32| manifests::kubelet_config("kinds", json!({"maxPods": pods}));
    let good = case.retarget("helm", &settings(100)).await?;
    case.pool.updated().await?;
    case.retarget("helm", &settings(5)).await?;
    case.pool
        .refit("undo", &["--source=KubeletConfig/kinds"])
        .await?;
    ensure!(case.pool.updated().await? == good);

    let broken = manifests::machine_config("kinds-b", json!({"fips": true}));
    case.apply_as("argocd", &broken).await?;
    mentions(
        &case.pool.refit("undo", &[]).await?,
        &["the addition of MachineConfig/kinds-b"],
    )?;
    ensure!(case.pool.updated().await? == good);

    case.pool.refit("retry", &["--source=mc/kinds-a"]).await?;
    ensure!(case.text("a").await?.is_none());
    case.pool
        .condition("Pinned", &["KubeletConfig/kinds", "kinds-b"])
        .await
        .map(drop)
}

async fn only_undone_or_unfinished_software_is_withdrawn(cluster: &SimCluster) -> Result<()> {
    let case = Case::new(cluster, "soft").await?;
    let package = |name: &str| json!({"packages": [{"name": name, "version": "2"}]});
    case.config("a", package("libssl3")).await?;
    case.pool.updated().await?;
    case.delete("a").await?;
    ensure!(case.withdrawn().await?.is_empty());
    case.pool.updated().await?;

    let mut software = package("libc6");
    software["files"] = json!([{"path": "/usr/local/bin/runc", "text": "2"}]);
    case.config("b", software).await?;
    case.pool.updated().await?;
    case.pool.stall(true);
    case.undo("b").await?;
    let undone = case.withdrawn().await?;
    ensure!(
        undone.has_package("libc6") && undone.has_program("/usr/local/bin/runc"),
        "{undone:?}"
    );

    case.config("c", package("chrony")).await?;
    ensure!(case.withdrawn().await? == undone);
    case.delete("c").await?;
    ensure!(
        json!(case.withdrawn().await?.packages)
            == json!([{"name": "chrony", "version": "2"}, {"name": "libc6", "version": "2", "undone": true}])
    );
    case.pool.stall(false);
    case.pool.updated().await?;
    case.file("d", "later").await?;
    ensure!(case.withdrawn().await?.is_empty());
    Ok(())
}

async fn a_cordoned_node_does_not_make_a_pin_count_as_unfinished(
    cluster: &SimCluster,
) -> Result<()> {
    let able = |_, node| SimNode { ..node };
    let pool = cluster
        .pool_with("down", 3, json!({"maxUnavailable": 2}), able)
        .await?;
    cluster.kubectl(&["cordon", &pool.node(0)]).run().await?;
    let case = Case { cluster, pool };
    let target = case
        .config(
            "pin",
            json!({"packages": [{"name": "libssl3", "version": "2"}]}),
        )
        .await?;
    let status = case
        .pool
        .wait_status("the others to have it", |status| {
            status.nearly_completed == target
        })
        .await?;
    ensure!(status.configuration.name != target);
    case.delete("pin").await?;
    ensure!(case.withdrawn().await?.is_empty());
    Ok(())
}

async fn revisions_are_bounded_and_private(cluster: &SimCluster) -> Result<()> {
    let case = Case::new(cluster, "many").await?;
    case.pool.refit("pause", &[]).await?;
    for round in 0..8 {
        case.file("a", &round.to_string()).await?;
    }
    case.revisions_of("a", 6).await?;
    let node = ["--as=system:node:many-0", "--as-group=system:nodes"];
    let daemon = ["--as=system:serviceaccount:refit-system:refit-daemon"];
    for reader in [&node[..], &daemon] {
        for (resource, answer) in [("machineconfigs", "yes"), ("sourcerevisions", "no")] {
            let asked = cluster
                .kubectl(&["auth", "can-i", "get", resource])
                .args(reader);
            let asked = asked.output().await?;
            ensure!(asked.stdout.starts_with(answer), "{resource}: {asked:?}");
        }
    }
    Ok(())
}

/// Such a user cannot read the history, so the undo holds the entries in which two targets differ.
async fn the_right_to_patch_pools_is_enough_for_an_undo(cluster: &SimCluster) -> Result<()> {
    let case = Case::new(cluster, "narrow").await?;
    case.use_secret().await?;
    for command in [
        "create clusterrole narrow --verb=list,patch --resource=machineconfigpools",
        "create clusterrolebinding narrow --clusterrole=narrow --user=narrow",
    ] {
        cluster.kubectl(&[]).args(command.split(' ')).run().await?;
    }
    let user = cluster.user("narrow", None).await?;
    case.config("a", json!({"packages": [{"name": "harmful"}]}))
        .await?;
    case.pool.updated().await?;
    case.pool.stall(true);
    cluster
        .refit(&["undo", "narrow"])
        .identity(&user)
        .run()
        .await?;
    ensure!(case.withdrawn().await?.has_package("harmful"));
    case.pool.stall(false);
    case.rotate("second").await?;
    ensure!(case.running().await?.packages.is_empty());
    ensure!(case.token().await? == "second");
    Ok(())
}

async fn a_new_leader_undoes_an_edit_that_no_agent_saw(case: &Case<'_>, good: &str) -> Result<()> {
    ensure!(case.text("a").await?.as_deref() == Some("harmful"));
    case.pool.refit("undo", &[]).await?;
    ensure!(case.pool.updated().await? == good);
    Ok(())
}

/// That release kept no history, and its command wrote the annotation and the target.
async fn undo_as_the_first_release_did(cluster: &SimCluster, from: &str, to: &str) -> Result<()> {
    let annotations = json!({"refit/undo": format!("{from}/{to}")});
    let patch =
        json!({"metadata": {"annotations": annotations}, "spec": {"configuration": {"name": to}}});
    let patch = [
        "patch",
        "mcp",
        "old",
        "--type=merge",
        "-p",
        &patch.to_string(),
    ];
    cluster.kubectl(&patch).run().await?;
    let delete = ["delete", "machineconfigpoolhistory", "old"];
    cluster.kubectl(&delete).run().await.map(drop)
}

async fn an_undo_from_before_the_upgrade_stays(case: &Case<'_>, good: &str) -> Result<()> {
    ensure!(case.pool.updated().await? == good);
    case.file("b", "other").await?;
    ensure!(case.text("a").await?.as_deref() == Some("good"));
    ensure!(case.text("b").await?.as_deref() == Some("other"));
    case.reports_hold("a").await?;
    case.file("a", "mended").await?;
    ensure!(case.text("a").await?.as_deref() == Some("mended"));
    ensure!(!case.pool.refit("status", &[]).await?.contains("Pinned"));
    Ok(())
}
