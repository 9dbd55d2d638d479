//! Packages that differ from the config, their repair, and the versions that undos go back to.

use refit_proto::{
    api::{Withdrawn, WithdrawnEntry},
    node::{Attempt, Outcome},
};

use super::{
    configs::{self, Change, POISON},
    dpkg,
    failed_boots::{notes, text},
    node::{Node, request},
};
use crate::{
    disk::Tree,
    guard::package_drift,
    mailbox::{Request, Target},
    store::{Store, operations::Loader},
};

/// What the guard reports of the packages.
pub fn reported(node: &Node) -> Vec<String> {
    let (store, journal) = (Store::at(Tree(&node.disk)).unwrap(), node.journal());
    let entries = store
        .config(&store.record(&journal).unwrap())
        .unwrap()
        .packages;
    let found = package_drift::find(
        &entries,
        journal.unrestored.as_ref(),
        &dpkg::installed(&node.disk),
    );
    found.iter().map(ToString::to_string).collect()
}

pub fn repair(token: &str) -> Request {
    Request {
        order: None,
        repair: Some(token.into()),
        ..request("", configs::first())
    }
}

#[tokio::test]
async fn a_version_that_an_undo_could_not_take_back_is_drift_and_passes_no_retry() {
    let node = Node::new(Loader::Debian).await;
    node.refuses_downgrade_to.set(Some("0"));
    let mut rejected = request(
        "second",
        configs::with(&[Change::Package], Some(Change::Sshd)),
    );
    for attempt in [None, Some(Attempt::Retry("1".into()))] {
        rejected.order.as_mut().unwrap().assignment.attempt = attempt;
        node.finish(&rejected).await;
        assert_eq!(node.journal().config_name(), Some("first"));
        assert_eq!(
            reported(&node),
            ["package app (1 is installed, and an undo could not put back 0)"]
        );
    }
    let failure = node.outcome();
    node.refuses_downgrade_to.set(None);
    node.finish(&repair("1")).await;
    assert_eq!(dpkg::installed(&node.disk).version("app"), Some("0"));
    assert_eq!(
        (reported(&node), node.journal().unrestored, node.outcome()),
        (vec![], None, failure)
    );
}

#[tokio::test]
async fn a_removed_package_does_not_come_back_at_the_price_of_a_downgrade() {
    let node = Node::new(Loader::Debian).await;
    dpkg::install_by_hand(&node.disk, "client", "1");
    dpkg::install_by_hand(&node.disk, "library", "1");
    let mut config = configs::first();
    configs::package(&mut config, "client", None);
    configs::package(&mut config, "app", Some(dpkg::NEEDS_NEW_LIBRARY));
    node.finish(&request("second", config.clone())).await;
    config.packages.remove("client");
    node.finish(&request("third", config)).await;
    assert_eq!(dpkg::installed(&node.disk).version("library"), Some("2"));
    assert!(
        notes(&node).contains("client is not put back"),
        "{}",
        notes(&node)
    );
}

#[tokio::test]
async fn a_drop_does_not_bring_back_what_a_repair_replaced() {
    let node = Node::new(Loader::Debian).await;
    let mut config = configs::first();
    configs::package(&mut config, "app", Some("0"));
    node.finish(&request("second", config)).await;
    dpkg::install_by_hand(&node.disk, "app", "4");
    node.finish(&repair("1")).await;
    node.finish(&request("third", configs::first())).await;
    assert_eq!(dpkg::installed(&node.disk).version("app"), Some("0"));
}

#[tokio::test]
async fn each_undo_goes_one_version_further_back() {
    let node = Node::new(Loader::Debian).await;
    node.server_version.set("v1.36.0");
    let steps = [
        (1, false),
        (2, false),
        (3, false),
        (2, true),
        (1, true),
        (0, true),
    ];
    for (index, (version, is_undo)) in steps.into_iter().enumerate() {
        let (mut config, kubelet) = (
            configs::first(),
            format!("\x7fELF Kubernetes v1.{}.0", 33 + version),
        );
        if version > 0 {
            configs::package(&mut config, "app", Some(&version.to_string()));
            config.paths.insert(
                configs::KUBELET_PROGRAM.parse().unwrap(),
                configs::program(&kubelet),
            );
        }
        let mut order = request(&index.to_string(), config);
        let undone = |name| {
            is_undo
                .then(|| WithdrawnEntry::new(name, "").undone())
                .into_iter()
                .collect()
        };
        order.policy.withdrawn = Withdrawn {
            packages: undone("app"),
            programs: undone(configs::KUBELET_PROGRAM),
        };
        node.finish(&order).await;
        assert_eq!(
            dpkg::installed(&node.disk).version("app"),
            Some(&*version.to_string())
        );
        assert_eq!(text(&node, configs::KUBELET_PROGRAM), Some(kubelet));
    }
}

#[tokio::test]
async fn a_repair_that_fails_its_trial_is_undone_and_blames_no_config() {
    let node = Node::new(Loader::Debian).await;
    node.finish(&request("second", configs::with(&[Change::Package], None)))
        .await;
    dpkg::install_by_hand(&node.disk, "app", "2");
    let drift = ["package app (2 is installed, and the config asks for 1)"];
    assert_eq!(reported(&node), drift);
    node.refuses_downgrade_to.set(Some("1"));
    node.finish(&repair("1")).await;
    assert_eq!(
        (reported(&node), node.outcome()),
        (drift.map(str::to_owned).into(), Outcome::Done)
    );
    assert!(
        notes(&node).contains("the repair of the packages was undone"),
        "{}",
        notes(&node)
    );
}

#[tokio::test]
async fn a_repair_that_needs_a_drain_waits_for_an_assigned_reboot() {
    let node = Node::new(Loader::Debian).await;
    let mut config = configs::first();
    configs::package(&mut config, "containerd", Some("1.7.1"));
    let mut second = request("second", config);
    node.finish(&second).await;
    dpkg::install_by_hand(&node.disk, "containerd", &format!("1.7.0-{POISON}"));
    node.finish(&repair("1")).await;
    assert!(
        notes(&node).contains("needs a drain") && reported(&node).len() == 1,
        "{}",
        notes(&node)
    );

    let order = second.order.as_mut().unwrap();
    (order.assignment.attempt, order.target) = (Some(Attempt::Reboot("1".into())), Target::Current);
    node.finish(&second).await;
    assert_eq!(
        (reported(&node), node.journal().repair_awaits_reboot),
        (vec![], false)
    );
}
