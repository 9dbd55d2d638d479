//! Operations that meet in one update must not interfere.

use std::time::Duration;

use refit_proto::node::Outcome;

use super::{
    configs::{self, Change, Change::*},
    node::{Node, request},
    snapshot::Snapshot,
    system::KUBELET,
};
use crate::{
    disk::{Meta, Tree},
    store::operations::{Job, Loader},
};

async fn after(changes: &[Change], bad: Option<Change>) -> Node {
    let node = Node::new(Loader::Debian).await;
    let before = Snapshot::of(&node);
    node.finish(&request("second", configs::with(changes, bad)))
        .await;
    let (outcome, now) = (node.outcome(), Snapshot::of(&node));
    match bad {
        None => assert_eq!(outcome, Outcome::Done),
        Some(_) => {
            assert!(matches!(outcome, Outcome::RolledBack { .. }), "{outcome:?}");
            now.assert_like(&before, &format!("{changes:?}"));
        }
    }
    node
}

fn jobs(node: &Node) -> Vec<String> {
    let jobs = node.jobs.borrow();
    jobs.iter()
        .map(|(job, unit)| format!("{job} {unit}"))
        .collect::<Vec<_>>()
}

#[tokio::test]
async fn a_reboot_drops_no_service_from_the_trial() {
    for (bad, unit) in [
        (Sshd, "sshd"),
        (Chrony, "chronyd"),
        (App, "app"),
        (IdleApp, "idle"),
    ] {
        let node = after(&[UnknownFile], Some(bad)).await;
        let reason = format!("unit {unit}.service: it failed");
        assert_eq!(node.outcome(), Outcome::RolledBack { reason });
        assert_eq!(node.boots.get(), 2);
    }
}

#[tokio::test]
async fn an_undo_puts_back_every_sysctl_that_a_pattern_matched() {
    let key = "net/ipv4/conf/eth0/rp_filter";
    assert_eq!(
        after(&[Sysctls], None).await.system.borrow().sysctls[key],
        "2"
    );
    assert_eq!(
        after(&[Sysctls], Some(App)).await.system.borrow().sysctls[key],
        "1"
    );
}

#[tokio::test]
async fn a_kubelet_that_two_changes_need_is_stopped_once_and_started_last() {
    let once = [
        "stop kubelet.service",
        "restart containerd.service",
        "restart kubelet.service",
    ];
    assert_eq!(jobs(&after(&[Proxy, CpuManager], None).await), once);
    assert_eq!(
        jobs(&after(&[Proxy], Some(CpuManager)).await),
        [once, once].concat()
    );
}

#[tokio::test]
async fn a_reboot_clears_the_kubelet_s_checkpoints_and_leaves_it_running_until_then() {
    let node = after(&[Reservation], None).await;
    node.finish(&request("first", configs::first())).await;
    assert_eq!(node.outcome(), Outcome::Done);
    assert!(!node.system.borrow().services[KUBELET].failed);
    assert_eq!(jobs(&node), [""; 0]);
    after(&[Reservation], Some(Sshd)).await;
}

#[tokio::test]
async fn keys_stay_when_their_account_gets_other_ids() {
    let node = after(&[Logins], None).await;
    let keys = || {
        node.disk
            .peek("/home/ada/.ssh/authorized_keys")
            .map(|file| file.bytes)
    };
    let before = keys().unwrap();
    let passwd = "ada:x:8:9::/home/ada:/bin/sh\n";
    configs::write(Tree(&node.disk), "/etc/passwd", passwd, Meta::root(0o644)).unwrap();
    node.finish(&request("third", configs::with(&[Logins, Files], None)))
        .await;
    assert_eq!((node.outcome(), keys()), (Outcome::Done, Some(before)));
    let file = node.disk.peek("/home/ada/.ssh/authorized_keys").unwrap();
    assert_eq!(file.meta, Meta::new(0o600, 8, 9));
    node.finish(&request("first", configs::first())).await;
    assert_eq!(keys(), None);
}

#[tokio::test]
async fn a_timeout_while_an_update_is_prepared_is_tried_again_for_a_while() {
    let reason = "systemd does not answer".to_owned();
    for (seconds, outcome) in [(200, Outcome::Done), (1000, Outcome::Refused { reason })] {
        let node = Node::new(Loader::Debian).await;
        node.silent_until
            .set(node.clock.get() + Duration::from_secs(seconds));
        node.finish(&request("second", configs::with(&[Sshd], None)))
            .await;
        assert_eq!(node.outcome(), outcome);
    }
}

#[tokio::test]
async fn a_unit_that_is_removed_is_stopped_and_an_undo_starts_it() {
    let node = after(&[TimerRemoved], None).await;
    assert_eq!(*node.jobs.borrow(), [(Job::Stop, "old.timer".into())]);
    let node = after(&[TimerRemoved], Some(App)).await;
    assert!(node.system.borrow().services.contains_key("old.timer"));
}

#[tokio::test]
async fn an_undo_stops_a_service_that_the_update_started() {
    let runs = |node: Node| node.system.borrow().services.contains_key("idle.service");
    assert!(runs(after(&[IdleApp], None).await));
    assert!(!runs(after(&[IdleApp], Some(App)).await));
}
