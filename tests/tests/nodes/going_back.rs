//! What undos and dropped entries do to real packages, and whether the status says so.

use anyhow::Result;
use refit_proto::node::State;
use refit_tests::{Cluster, Node, lab::Deb, scenarios};
use serde_json::{Value, json};

use crate::{failure, mentions, packages::Setting, plain, reason_against};

fn config(setting: &Setting<'_>, files: &[Value], packages: Value) -> String {
    plain(json!({"files": ([&*setting.repository.files(), files].concat()), "packages": packages}))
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

async fn repair(setting: &Setting<'_>) -> Result<()> {
    let printed = setting
        .cluster
        .refit(&["repair", "--node", setting.node.name()])
        .run()
        .await?;
    mentions(&printed, &["matches its config"])
}

#[tokio::test]
async fn going_back_harms_no_package() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let setting = &Setting::new(&cluster).await?;
    let _server = cluster.web_server().await?;
    scenarios![
        an_undo_keeps_the_data_that_the_node_had(setting),
        a_dropped_path_gets_the_file_of_its_package_as_that_is_now(setting),
        a_dropped_pin_keeps_its_version_and_an_undone_one_goes_back(setting),
        a_package_that_others_change_is_drift_until_it_is_repaired(setting),
        a_version_that_an_undo_cannot_take_back_is_drift(setting),
    ]
    .until_failure()
    .await
}

async fn an_undo_keeps_the_data_that_the_node_had(setting: &Setting<'_>) -> Result<()> {
    let database = Deb::new("database", "1")
        .file("/etc/database.conf", "default")
        .script("postrm", "[ $1 != purge ] || rm -r /var/lib/database");
    let failing = Deb::new("failing", "1")
        .field("Depends: database")
        .script("postinst", "exit 1");
    setting.repository.add(&[database, failing]).await?;
    setting
        .node
        .sh("mkdir /var/lib/database; echo rows >/var/lib/database/data")
        .await?;
    reason_against(
        setting.cluster,
        &setting.config(json!([{"name": "failing"}])),
        State::Degraded,
    )
    .await?;
    assert_eq!(
        setting
            .node
            .sh("test ! -e /etc/database.conf; cat /var/lib/database/data")
            .await?,
        "rows"
    );

    // dpkg does not take the config file for one that somebody has deleted.
    setting
        .cluster
        .roll_out(&setting.config(json!([{"name": "database"}])))
        .await?;
    assert_eq!(setting.node.read("/etc/database.conf").await?, "default");
    Ok(())
}

async fn a_dropped_path_gets_the_file_of_its_package_as_that_is_now(
    setting: &Setting<'_>,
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
        setting
            .node
            .sh(&format!("echo $(grep -hv '^#' {})", paths.join(" ")))
            .await
    };
    let mut files: Vec<_> = UPGRADED.iter().chain(&LATER).map(entry).collect();
    let by_refit = ["/etc/ours/plain", "/etc/ours/block"];
    files.extend(by_refit.iter().map(entry));
    setting
        .install_by_hand(&[
            package("up", "1", &UPGRADED),
            package("gone", "1", &["/etc/gone"]),
        ])
        .await?;
    files.push(file("/etc/gone"));
    setting.node.sh("echo edited >/etc/up/edited").await?;
    setting
        .cluster
        .roll_out(&config(setting, &files, json!([])))
        .await?;

    setting
        .repository
        .add(&[
            package("up", "2", &UPGRADED),
            package("ours", "1", &by_refit),
        ])
        .await?;
    setting
        .install_by_hand(&[
            package("up", "2", &UPGRADED),
            package("later", "1", &LATER),
            package("gone", "2", &["/etc/gone"]),
        ])
        .await?;
    setting
        .node
        .sh("rm /etc/up/lost.dpkg-dist /etc/gone.dpkg-dist")
        .await?;
    let ours = json!([{"name": "ours"}]);
    setting
        .cluster
        .roll_out(&config(setting, &files, ours.clone()))
        .await?;
    assert_eq!(contents(&by_refit).await?, "managed ours-1 managed");

    setting
        .cluster
        .roll_out(&config(setting, &[], ours))
        .await?;
    assert_eq!(contents(&UPGRADED).await?, "up-2 up-2 edited up-2 up-2");
    assert_eq!(
        contents(&[LATER, by_refit].concat()).await?,
        "later-1 later-1 ours-1 ours-1"
    );
    // No repository has that package, and dpkg's copy of its file is gone.
    wait_drift(
        setting.node,
        &["/etc/gone (it lacks the present file of its package"],
    )
    .await?;
    setting.node.sh("echo gone-2 >/etc/gone").await?;
    wait_drift(setting.node, &[]).await
}

fn pinned(version: &str) -> [Deb; 2] {
    [
        Deb::new("libpinned", &format!("{version}.5")),
        Deb::new("pinned", version).field(&format!("Depends: libpinned (>= {version})")),
    ]
}

fn pin(setting: &Setting<'_>, name: &str, version: &str) -> String {
    setting.config(json!([{"name": name, "version": version}]))
}

async fn a_dropped_pin_keeps_its_version_and_an_undone_one_goes_back(
    setting: &Setting<'_>,
) -> Result<()> {
    let (cluster, versions) = (setting.cluster, async || {
        setting
            .node
            .sh("dpkg-query -W -f '${Version} ' libpinned pinned")
            .await
    });
    cluster.roll_out(&setting.config(json!([]))).await?;
    setting.install_by_hand(&pinned("1")).await?;
    setting.repository.add(&pinned("2")).await?;
    cluster.roll_out(&pin(setting, "pinned", "2")).await?;
    setting.repository.remove(&pinned("2"))?;
    setting.repository.add(&pinned("3")).await?;
    cluster.roll_out(&pin(setting, "pinned", "3")).await?;

    cluster.undo(&[]).await?;
    assert_eq!(versions().await?, "2.5 2");

    cluster.undo(&[]).await?;
    assert_eq!(versions().await?, "1.5 1");
    setting.repository.remove(&pinned("3"))?;
    setting.repository.add(&pinned("2")).await?;
    cluster.roll_out(&pin(setting, "pinned", "2")).await?;

    // A later version that the node never got is withdrawn, and the version before it is only dropped.
    failure(
        cluster,
        &cluster.apply_config(&pin(setting, "pinned", "9")).await?,
        State::Unreconcilable,
    )
    .await?;
    cluster.roll_out(&setting.config(json!([]))).await?;
    assert_eq!(versions().await?, "2.5 2");
    mentions(
        &setting.node.view().await?.notes.unwrap_or_default(),
        &["pinned stays at 2"],
    )
}

async fn a_package_that_others_change_is_drift_until_it_is_repaired(
    setting: &Setting<'_>,
) -> Result<()> {
    let node = setting.node;
    setting.repository.add(&[Deb::new("watched", "2")]).await?;
    setting.install_by_hand(&[Deb::new("watched", "2")]).await?;
    node.sh("apt-mark auto watched").await?;
    setting
        .cluster
        .roll_out(&pin(setting, "watched", "2"))
        .await?;
    assert_eq!(node.sh("apt-mark showmanual watched").await?, "watched");

    setting.install_by_hand(&[Deb::new("watched", "1")]).await?;
    wait_drift(
        node,
        &["package watched (1 is installed, and the config asks for 2)"],
    )
    .await?;
    mentions(&node.sh("refitd status").await?, &["package watched"])?;
    repair(setting).await?;
    node.sh("dpkg --remove watched").await?;
    wait_drift(node, &["package watched (it is not installed"]).await?;
    repair(setting).await?;
    assert_eq!(node.sh("dpkg-query -W -f '${Version}' watched").await?, "2");
    Ok(())
}

async fn a_version_that_an_undo_cannot_take_back_is_drift(setting: &Setting<'_>) -> Result<()> {
    let (cluster, node) = (setting.cluster, setting.node);
    let old = Deb::new("oneway", "1")
        .service("oneway.service", "sleep infinity")
        .script("preinst", "test ! -e /run/migrated");
    let new = Deb::new("oneway", "2")
        .service("oneway.service", "false")
        .script("preinst", "touch /run/migrated");
    setting.install_by_hand(&[old]).await?;
    setting.repository.add(&[new]).await?;
    let target = cluster.apply_config(&pin(setting, "oneway", "2")).await?;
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
    repair(setting).await?;
    assert_eq!(node.unit("oneway", "ActiveState").await?, "active");
    failure(cluster, &target, State::Degraded).await.map(drop)
}
