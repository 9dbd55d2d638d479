//! What undos and dropped entries do to real packages, and whether the status says so.

use anyhow::Result;
use refit_proto::node::State;
use refit_tests::{Cluster, Node, lab::Deb, scenarios};
use serde_json::{Value, json};

use crate::{failure, mentions, packages::Setting, plain, reason_against};

fn config(it: &Setting<'_>, files: &[Value], packages: Value) -> String {
    plain(json!({"files": ([&*it.repository.files(), files].concat()), "packages": packages}))
}

fn file(path: &str) -> Value {
    json!({"path": path, "text": "managed\n", "onChange": {}})
}

/// Waits for the drift to have all these words. With none, it waits for the end of the drift.
async fn wait_drift(node: &Node, words: &[&str]) -> Result<()> {
    let shows = |drift: &String| !words.is_empty() && mentions(drift, words).is_ok();
    let shown = node.wait_view("its drift", |view| {
        view.drift.as_ref().map_or(words.is_empty(), shows)
    });
    shown.await.map(drop)
}

async fn repair(it: &Setting<'_>) -> Result<()> {
    let said = it
        .cluster
        .refit(&["repair", "--node", it.node.name()])
        .run()
        .await?;
    mentions(&said, &["matches its config"])
}

#[tokio::test]
async fn going_back_harms_no_package() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let it = &Setting::new(&cluster).await?;
    let _server = cluster.web_server().await?;
    scenarios![
        an_undo_keeps_the_data_that_the_node_had(it),
        a_dropped_path_gets_the_file_of_its_package_as_that_is_now(it),
        a_dropped_pin_keeps_its_version_and_an_undone_one_goes_back(it),
        a_package_that_others_change_is_drift_until_it_is_repaired(it),
        a_version_that_an_undo_cannot_take_back_is_drift(it),
    ]
    .until_failure()
    .await
}

async fn an_undo_keeps_the_data_that_the_node_had(it: &Setting<'_>) -> Result<()> {
    let database = Deb::new("database", "1")
        .file("/etc/database.conf", "default")
        .script("postrm", "[ $1 != purge ] || rm -r /var/lib/database");
    let failing = Deb::new("failing", "1")
        .field("Depends: database")
        .script("postinst", "exit 1");
    it.repository.add(&[database, failing]).await?;
    it.node
        .sh("mkdir /var/lib/database; echo rows >/var/lib/database/data")
        .await?;
    reason_against(
        it.cluster,
        &it.config(json!([{"name": "failing"}])),
        State::Degraded,
    )
    .await?;
    assert_eq!(
        it.node
            .sh("test ! -e /etc/database.conf; cat /var/lib/database/data")
            .await?,
        "rows"
    );

    // dpkg does not take the config file for one that somebody has deleted.
    it.cluster
        .roll_out(&it.config(json!([{"name": "database"}])))
        .await?;
    assert_eq!(it.node.read("/etc/database.conf").await?, "default");
    Ok(())
}

async fn a_dropped_path_gets_the_file_of_its_package_as_that_is_now(
    it: &Setting<'_>,
) -> Result<()> {
    const UPGRADED: [&str; 5] = [
        "/etc/up/plain",
        "/etc/up/lost",
        "/etc/up/edited",
        "/usr/share/up/data",
        "/etc/up/block",
    ];
    const LATER: [&str; 2] = ["/etc/later/plain", "/etc/later/block"];
    let package = |name, version: &str, paths: &[&str]| {
        paths.iter().fold(Deb::new(name, version), |deb, path| {
            deb.file(path, format!("{name}-{version}\n"))
        })
    };
    let entry = |path: &&str| {
        let mut entry = file(path);
        if path.ends_with("block") {
            entry["block"] = "own".into();
        }
        entry
    };
    let contents = async |paths: &[&str]| {
        it.node
            .sh(&format!("echo $(grep -hv '^#' {})", paths.join(" ")))
            .await
    };
    let mut files: Vec<_> = UPGRADED.iter().chain(&LATER).map(entry).collect();
    let by_refit = ["/etc/ours/plain", "/etc/ours/block"];
    files.extend(by_refit.iter().map(entry));
    it.install_by_hand(&[
        package("up", "1", &UPGRADED),
        package("gone", "1", &["/etc/gone"]),
    ])
    .await?;
    files.push(file("/etc/gone"));
    it.node.sh("echo edited >/etc/up/edited").await?;
    it.cluster.roll_out(&config(it, &files, json!([]))).await?;

    it.repository
        .add(&[
            package("up", "2", &UPGRADED),
            package("ours", "1", &by_refit),
        ])
        .await?;
    it.install_by_hand(&[
        package("up", "2", &UPGRADED),
        package("later", "1", &LATER),
        package("gone", "2", &["/etc/gone"]),
    ])
    .await?;
    it.node
        .sh("rm /etc/up/lost.dpkg-dist /etc/gone.dpkg-dist")
        .await?;
    let ours = json!([{"name": "ours"}]);
    it.cluster
        .roll_out(&config(it, &files, ours.clone()))
        .await?;
    assert_eq!(contents(&by_refit).await?, "managed ours-1 managed");

    it.cluster.roll_out(&config(it, &[], ours)).await?;
    assert_eq!(contents(&UPGRADED).await?, "up-2 up-2 edited up-2 up-2");
    assert_eq!(
        contents(&[LATER, by_refit].concat()).await?,
        "later-1 later-1 ours-1 ours-1"
    );
    // No repository has that package, and dpkg's copy of its file is gone.
    wait_drift(
        it.node,
        &["/etc/gone (it lacks the present file of its package"],
    )
    .await?;
    it.node.sh("echo gone-2 >/etc/gone").await?;
    wait_drift(it.node, &[]).await
}

fn pinned(version: &str) -> [Deb; 2] {
    [
        Deb::new("libpinned", &format!("{version}.5")),
        Deb::new("pinned", version).field(&format!("Depends: libpinned (>= {version})")),
    ]
}

fn pin(it: &Setting<'_>, name: &str, version: &str) -> String {
    it.config(json!([{"name": name, "version": version}]))
}

async fn a_dropped_pin_keeps_its_version_and_an_undone_one_goes_back(
    it: &Setting<'_>,
) -> Result<()> {
    let (cluster, versions) = (it.cluster, async || {
        it.node
            .sh("dpkg-query -W -f '${Version} ' libpinned pinned")
            .await
    });
    cluster.roll_out(&it.config(json!([]))).await?;
    it.install_by_hand(&pinned("1")).await?;
    it.repository.add(&pinned("2")).await?;
    cluster.roll_out(&pin(it, "pinned", "2")).await?;
    it.repository.remove(&pinned("2"))?;
    it.repository.add(&pinned("3")).await?;
    cluster.roll_out(&pin(it, "pinned", "3")).await?;

    cluster.undo(&[]).await?;
    assert_eq!(versions().await?, "2.5 2");

    cluster.undo(&[]).await?;
    assert_eq!(versions().await?, "1.5 1");
    it.repository.remove(&pinned("3"))?;
    it.repository.add(&pinned("2")).await?;
    cluster.roll_out(&pin(it, "pinned", "2")).await?;

    // A later version that the node never got is withdrawn, and the version before it is only dropped.
    failure(
        cluster,
        &cluster.apply_config(&pin(it, "pinned", "9")).await?,
        State::Unreconcilable,
    )
    .await?;
    cluster.roll_out(&it.config(json!([]))).await?;
    assert_eq!(versions().await?, "2.5 2");
    mentions(
        &it.node.view().await?.notes.unwrap_or_default(),
        &["pinned stays at 2"],
    )
}

async fn a_package_that_others_change_is_drift_until_it_is_repaired(
    it: &Setting<'_>,
) -> Result<()> {
    let node = it.node;
    it.repository.add(&[Deb::new("watched", "2")]).await?;
    it.install_by_hand(&[Deb::new("watched", "2")]).await?;
    node.sh("apt-mark auto watched").await?;
    it.cluster.roll_out(&pin(it, "watched", "2")).await?;
    assert_eq!(node.sh("apt-mark showmanual watched").await?, "watched");

    it.install_by_hand(&[Deb::new("watched", "1")]).await?;
    wait_drift(
        node,
        &["package watched (1 is installed, and the config asks for 2)"],
    )
    .await?;
    mentions(&node.sh("refitd status").await?, &["package watched"])?;
    repair(it).await?;
    node.sh("dpkg --remove watched").await?;
    wait_drift(node, &["package watched (it is not installed"]).await?;
    repair(it).await?;
    assert_eq!(node.sh("dpkg-query -W -f '${Version}' watched").await?, "2");
    Ok(())
}

async fn a_version_that_an_undo_cannot_take_back_is_drift(it: &Setting<'_>) -> Result<()> {
    let (cluster, node) = (it.cluster, it.node);
    let old = Deb::new("oneway", "1")
        .service("oneway.service", "sleep infinity")
        .script("preinst", "test ! -e /run/migrated");
    let new = Deb::new("oneway", "2")
        .service("oneway.service", "false")
        .script("preinst", "touch /run/migrated");
    it.install_by_hand(&[old]).await?;
    it.repository.add(&[new]).await?;
    let target = cluster.apply_config(&pin(it, "oneway", "2")).await?;
    let drift = ["package oneway (2 is installed, and an undo could not put back 1)"];
    wait_drift(node, &drift).await?;

    cluster.refit(&["retry", "worker"]).run().await?;
    let is_retry =
        |ended: &refit_proto::node::Assignment| ended.config == target && ended.attempt.is_some();
    let view = node
        .wait_view("the retry", |view| {
            view.ended.as_ref().is_some_and(is_retry)
        })
        .await?;
    assert_eq!(view.state, Some(State::Degraded), "{view:#?}");
    wait_drift(node, &drift).await?;

    node.sh("rm /run/migrated").await?;
    repair(it).await?;
    assert_eq!(node.unit("oneway", "ActiveState").await?, "active");
    failure(cluster, &target, State::Degraded).await.map(drop)
}
