//! What an update without a reboot leaves for a boot to find, or to clear.

use std::time::Duration;

use refit_proto::node::Outcome;

use super::{
    configs::{self, Change, POISON},
    faults::{each_fault, thinning},
    node::{Node, request},
    snapshot::Snapshot,
    system::{FIREWALL, KUBELET, NO_ROUTE, NO_SERVER},
};
use crate::{
    disk::{Meta, Tree, memory::Fault},
    health::Level,
    mailbox::Request,
    store::{
        Journal, Step,
        operations::{Job, Loader},
    },
};

/// A node that has booted on `first`, has kept `second` with no action, and is booting again.
pub async fn booting_after(text: &str) -> (Node, Snapshot, Request) {
    let mut node = Node::new(Loader::Debian).await;
    let unit =
        "[Service]\nExecStart=/usr/bin/kubelet --pod-manifest-path=/etc/kubernetes/manifests\n";
    let path = format!("/lib/systemd/system/{KUBELET}");
    configs::write(Tree(&node.disk), &path, unit, Meta::root(0o644)).unwrap();
    node.system.get_mut().reload(&node.disk);
    node.system
        .get_mut()
        .job(&node.disk, Job::Restart, KUBELET)
        .unwrap();
    assert_eq!(node.journal().fallback, None);
    let (first, second) = (
        Snapshot::of(&node),
        request("second", configs::with_latent(text)),
    );
    node.finish(&second).await;
    assert_eq!((node.outcome(), node.boots.get()), (Outcome::Done, 0));
    node.disk.flush_all();
    node.boot();
    node.disk.faults = Default::default();
    (node, first, second)
}

#[tokio::test]
async fn a_boot_that_works_makes_the_config_the_last_that_booted() {
    let (node, _, second) = booting_after("1").await;
    assert_eq!(
        node.journal().fallback.unwrap().earlier.name.unwrap(),
        "first"
    );
    node.finish(&second).await;
    assert_eq!((node.journal().fallback, node.boots.get()), (None, 1));
}

#[tokio::test]
async fn a_failed_boot_goes_back_to_the_last_config_that_booted_whatever_else_fails() {
    let (start, first, second) = booting_after(POISON).await;
    let clean = start.clone();
    clean.finish(&second).await;
    let reason =
        "second failed in more than one boot, and the node is back on first, the last config \
        that booted. kubelet: it failed"
            .to_owned();
    assert_eq!(
        (clean.outcome(), clean.boots.get()),
        (Outcome::RolledBack { reason }, 3)
    );
    let calls = each_fault(&clean.disk.faults, 0).into_iter();
    for fault in calls
        .filter(|(_, fault)| *fault != Fault::Full)
        .step_by(3 * thinning())
    {
        let node = start.clone();
        node.disk.faults.planned.replace(vec![fault]);
        // After an error in the boot that went back, it takes a further boot.
        for _ in 0..2 {
            assert!(node.run(&second, |_| false).await, "{fault:?}");
            assert!(!node.system.borrow().services[KUBELET].failed, "{fault:?}");
            node.boot();
        }
        assert_eq!(
            node.journal().current.unwrap().name,
            "first",
            "{fault:?} {:?}",
            node.journal().last
        );
        Snapshot::of(&node).assert_like(&first, &format!("{fault:?}"));
    }
}

#[tokio::test]
async fn a_failed_boot_does_not_wait_for_the_drain_of_a_later_update() {
    let (node, ..) = booting_after(POISON).await;
    let mut third = request("third", configs::with(&[Change::UnknownFile], None));
    third.order.as_mut().unwrap().drained = false;
    node.finish(&third).await;
    assert_eq!(node.journal().current.unwrap().name, "first");
}

#[tokio::test]
async fn the_reboot_of_a_later_update_finds_a_broken_kubelet_or_network_too() {
    for (harm, boots) in [(POISON, 5), (NO_ROUTE, 7)] {
        let node = Node::new(Loader::Debian).await;
        node.finish(&request(
            "booted",
            configs::with(&[Change::UnknownFile], None),
        ))
        .await;
        let mut config = configs::with_latent(harm);
        Change::UnknownFile.make(&mut config, "1");
        node.finish(&request("second", config.clone())).await;
        assert_eq!(node.boots.get(), 1);
        Change::UnknownFile.make(&mut config, "2");
        node.finish(&request("third", config)).await;
        assert_eq!(
            (&*Snapshot::of(&node).current, node.boots.get()),
            ("booted", boots)
        );
    }
}

#[tokio::test]
async fn a_later_update_that_excuses_a_dead_kubelet_does_not_excuse_the_boot() {
    for change in [Change::Chrony, Change::UnknownFile] {
        let node = Node::new(Loader::Debian).await;
        let mut config = configs::with_latent(POISON);
        node.finish(&request("second", config.clone())).await;
        node.system
            .borrow_mut()
            .job(&node.disk, Job::Restart, KUBELET)
            .unwrap();
        change.make(&mut config, "1");
        let third = request("third", config);
        node.finish(&third).await;
        node.boot();
        node.finish(&third).await;
        assert_eq!(Snapshot::of(&node).current, "first", "{change:?}");
    }
}

#[tokio::test]
async fn an_entry_that_the_node_can_no_longer_take_does_not_keep_it_from_going_back() {
    let node = Node::new(Loader::Debian).await;
    let mut config = configs::with(&[Change::Files, Change::UnknownFile], None);
    node.finish(&request("booted", config)).await;
    config = configs::with_latent(POISON);
    Change::UnknownFile.make(&mut config, "1");
    let second = request("second", config);
    node.finish(&second).await;
    configs::write(Tree(&node.disk), "/etc/passwd", "", Meta::root(0o644)).unwrap();
    node.boot();
    node.finish(&second).await;
    assert_eq!(Snapshot::of(&node).current, "booted");
    let notes = node.journal().last.unwrap().notes.concat();
    assert!(
        notes.contains("did not go back: /etc/issue.d: ada is not in"),
        "{notes}"
    );
}

#[tokio::test]
async fn a_boot_that_fails_for_another_cause_leaves_the_config_and_reboots_twice() {
    let (node, _, second) = booting_after("1").await;
    let etc = node.disk.snapshot("/etc");
    node.broken_runtime_until_boot.set(Some(u32::MAX));
    for boots in [3, 4] {
        node.finish(&second).await;
        assert_eq!((node.outcome(), node.boots.get()), (Outcome::Done, boots));
        assert_eq!(node.disk.snapshot("/etc"), etc);
        node.boot();
    }
    let notes = node.journal().last.unwrap().notes;
    assert!(notes.concat().contains("first, did not help"), "{notes:?}");
}

#[tokio::test]
async fn an_outage_of_the_api_server_is_no_failed_boot() {
    let (node, _, second) = booting_after("1").await;
    node.trouble.set(Some((Level::Unreachable, Duration::MAX)));
    assert!(
        !node
            .run(&second, |journal| journal.going_back().is_some())
            .await
    );
    node.trouble.set(None);
    node.finish(&second).await;
    assert_eq!((node.journal().fallback, node.boots.get()), (None, 1));
}

#[tokio::test]
async fn after_an_hour_with_no_api_server_a_worker_tries_the_last_config_that_booted() {
    for (text, manifest, current, boots) in [
        (NO_SERVER, "own.yaml", "first", 5),
        ("1", "own.yaml", "second", 3),
        ("1", "etcd.yaml", "second", 1),
    ] {
        let (node, _, second) = booting_after(text).await;
        let manifest = format!("/etc/kubernetes/manifests/{manifest}");
        configs::write(Tree(&node.disk), &manifest, "", Meta::root(0o644)).unwrap();
        node.trouble
            .set((text != NO_SERVER).then_some((Level::Unreachable, Duration::MAX)));
        node.run_for(Duration::from_secs(3 * 3600), &second, |_| false)
            .await;
        assert_eq!(
            (&*Snapshot::of(&node).current, node.boots.get()),
            (current, boots),
            "{manifest}"
        );
    }
}

#[tokio::test]
async fn an_undo_that_leaves_the_node_unhealthy_reboots_once_it_is_drained() {
    let node = Node::new(Loader::Debian).await;
    let (before, mut config) = (Snapshot::of(&node), configs::first());
    Change::LiveService.make(&mut config, FIREWALL);
    let mut update = request("second", config);
    update.order.as_mut().unwrap().drained = false;
    let wants_reboot = |journal: &Journal| {
        journal
            .update
            .as_ref()
            .is_some_and(|update| update.state.step() == Some(Step::Rebooting))
    };
    assert!(node.run(&update, wants_reboot).await);
    let undrained = node.clone();
    assert!(!undrained.run(&update, |_| false).await);
    assert!(matches!(undrained.outcome(), Outcome::UndoFailed { .. }));
    assert_eq!(undrained.boots.get(), 0);

    update.order.as_mut().unwrap().drained = true;
    node.finish(&update).await;
    let reason = "Node: it is not Ready".to_owned();
    assert_eq!(
        (node.outcome(), node.boots.get()),
        (Outcome::RolledBack { reason }, 1)
    );
    Snapshot::of(&node).assert_like(&before, "");
}
