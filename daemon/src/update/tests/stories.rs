//! Courses of an update that are hard to bring about on a real node.

use std::time::Duration;

use refit_proto::{config::Entry, node::Outcome};

use super::{
    configs::{self, POISON},
    node::{MOUNT, Node, request},
};
use crate::{
    health::Level,
    store::{Journal, Loader, Step},
};

fn at(step: Step) -> impl Fn(&Journal) -> bool {
    move |journal| {
        journal
            .update
            .as_ref()
            .is_some_and(|update| update.step == step)
    }
}

fn reason(node: &Node) -> String {
    match node.outcome() {
        Outcome::RolledBack { reason } => reason,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn kernel_arguments_stay_only_if_they_boot() {
    for loader in [Loader::Debian, Loader::Bls] {
        let node = Node::new(loader).await;
        let before = node.disk.snapshot("/boot");
        node.settle(&request("bad", configs::rebooting("fine", POISON)))
            .await;
        assert!(reason(&node).contains("with poison panicked"));
        assert_eq!(node.disk.snapshot("/boot"), before);

        node.settle(&request("good", configs::rebooting("fine", "a=1")))
            .await;
        node.boot();
        assert_eq!(
            node.running.borrow().command_line,
            "BOOT_IMAGE=/vmlinuz ro a=1"
        );
        node.settle(&request("first", configs::first())).await;
        assert_eq!(node.disk.snapshot("/boot"), before);
    }
}

#[tokio::test]
async fn a_boot_loader_that_cannot_commit_still_rolls_back() {
    let mut node = Node::new(Loader::Debian).await;
    node.broken_program = Some("grub-mkconfig");
    node.settle(&request("good", configs::rebooting("fine", "a=1")))
        .await;
    assert_eq!(reason(&node), "grub-mkconfig is broken");
    assert_eq!(node.running.borrow().command_line, "BOOT_IMAGE=/vmlinuz ro");
}

#[tokio::test]
async fn what_can_be_restored_takes_effect_while_the_rest_is_tried() {
    let mut node = Node::new(Loader::Debian).await;
    let (before, bad) = (
        node.running.borrow().clone(),
        request("bad", configs::rebooting(POISON, "a=1")),
    );
    assert!(node.run(&bad, at(Step::Verify)).await);
    node.broken_program = Some("sync");
    assert!(!node.run(&bad, |_| false).await);
    assert_eq!((node.boots.get(), &*node.running.borrow()), (2, &before));
    node.broken_program = None;
    node.settle(&bad).await;
    assert!(reason(&node).contains("unwell"));
}

#[tokio::test]
async fn files_on_a_disk_that_did_not_mount_are_restored_in_the_next_boot() {
    let node = Node::new(Loader::Debian).await;
    let (before, running) = (node.disk.snapshot("/etc"), node.running.borrow().clone());
    let (mut config, file) = (configs::rebooting(POISON, "a=1"), format!("{MOUNT}/file"));
    let entry = Entry::plain_file("new");
    config.paths.insert(file.parse().unwrap(), entry);
    let bad = request("bad", config);

    let undone_in_part = |journal: &Journal| {
        let undo = journal.update.as_ref().and_then(|u| u.undo.as_ref());
        undo.is_some_and(|undo| undo.partial)
    };
    assert!(node.run(&bad, undone_in_part).await);
    assert_eq!(node.disk.snapshot("/etc"), before);
    assert!(node.disk.peek(&file).is_some(), "it is out of reach");

    node.settle(&bad).await;
    assert!(reason(&node).contains("unwell"));
    assert!(node.disk.peek(&file).is_none());
    assert_eq!(*node.running.borrow(), running);
}

#[tokio::test]
async fn an_update_that_keeps_rebooting_the_node_is_undone() {
    let (node, looping) = (
        Node::new(Loader::Debian).await,
        request("loop", configs::restarting("fine")),
    );
    assert!(node.run(&looping, at(Step::Verify)).await);
    while node.journal().update.unwrap().undo.is_none() {
        node.boot();
        node.run(&looping, |_| true).await;
    }
    node.settle(&looping).await;
    assert!(reason(&node).starts_with("the node booted 5 times"));
}

#[tokio::test]
async fn a_failed_undo_reboots_no_more_and_ends_when_the_node_heals() {
    let (node, good) = (
        Node::new(Loader::Debian).await,
        request("good", configs::rebooting("fine", "a=1")),
    );
    assert!(node.run(&good, at(Step::Reboot)).await);
    node.trouble.set(Some((Level::Bad, Duration::MAX)));
    for _ in 0..2 {
        assert!(!node.run(&good, |_| false).await);
        assert!(matches!(node.outcome(), Outcome::UndoFailed { .. }));
        assert_eq!(node.boots.get(), 2);
    }
    node.trouble.set(None);
    node.settle(&good).await;
    assert_eq!(reason(&node), "service: it is unwell");
}

#[tokio::test]
async fn an_outage_of_the_api_server_is_forgiven_twice() {
    for (outages, done) in [(2, true), (3, false)] {
        let (node, good) = (
            Node::new(Loader::Debian).await,
            request("good", configs::restarting("fine")),
        );
        for _ in 0..outages {
            assert!(node.run(&good, at(Step::Act)).await);
            let until = node.clock.get() + Duration::from_secs(1000);
            node.trouble.set(Some((Level::Away, until)));
            assert!(
                node.run(&good, |j| at(Step::AwaitServer)(j) || at(Step::GivenUp)(j))
                    .await
            );
        }
        node.settle(&good).await;
        assert_eq!(node.outcome() == Outcome::Done, done);
    }
}

#[tokio::test]
async fn a_node_that_is_uncordoned_after_its_drain_is_not_rebooted() {
    let node = Node::new(Loader::Debian).await;
    let (before, mut good) = (
        node.disk.snapshot("/etc"),
        request("good", configs::rebooting("fine", "a=1")),
    );
    assert!(node.run(&good, at(Step::Reboot)).await);
    good.order.as_mut().unwrap().drained = false;
    node.settle(&good).await;
    assert_eq!((node.boots.get(), node.disk.snapshot("/etc")), (0, before));

    good.order.as_mut().unwrap().drained = true;
    node.settle(&good).await;
    assert_eq!(
        (node.boots.get(), node.journal().current.unwrap().name),
        (1, "good".into())
    );
}
