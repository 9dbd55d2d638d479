//! Who is blamed for a fault that may have its cause outside the node, in a trial and after it.

use std::time::Duration;

use refit_proto::{
    api,
    config::{Entry, NodeConfig},
    node::{GoBack, Outcome},
};

use super::{
    configs,
    failed_boots::{notes, text},
    node::{Node, request},
    system::{KUBELET, LATE_MIRROR, LATE_RULES, LATE_STOP, WRONG_MIRROR},
};
use crate::{
    health::Level,
    mailbox::Request,
    store::{
        Journal, State,
        operations::{Job, Loader},
    },
};

const MINUTE: Duration = Duration::from_secs(60);
const APP: &str = "/etc/app.conf";
const SUDOERS: &str = "/etc/sudoers.d/ada";

fn with_files(files: &[(&str, &str)]) -> NodeConfig {
    let mut config = configs::first();
    for (path, text) in files {
        config
            .paths
            .insert(path.parse().unwrap(), Entry::plain_file(*text));
    }
    config
}

fn watched(name: &str, files: &[(&str, &str)], go_back: Option<GoBack>) -> Request {
    let mut request = request(name, with_files(files));
    request.policy.trial.watch = Some(api::Duration(10 * MINUTE));
    Request { go_back, ..request }
}

/// How often the service has been restarted since the last call, which is once for each change of its file.
fn changes(node: &Node) -> usize {
    let jobs = node.jobs.take();
    jobs.iter()
        .filter(|(job, unit)| *job == Job::Restart && unit == "app.service")
        .count()
}

fn reason(node: &Node) -> String {
    match node.outcome() {
        Outcome::RolledBack { reason } => reason,
        other => panic!("{other:?}"),
    }
}

fn is_kept(journal: &Journal) -> bool {
    journal.config_name() == Some("second") && journal.update.is_none()
}

#[tokio::test]
async fn a_failure_that_may_be_an_outage_counts_once_it_has_repeated() {
    let node = Node::new(Loader::Debian).await;
    node.finish(&request("second", with_files(&[(APP, WRONG_MIRROR)])))
        .await;
    assert!(reason(&node).starts_with("image pull: connection refused. If the change is meant"));
    assert_eq!((changes(&node), text(&node, APP)), (4, None));
}

#[tokio::test]
async fn an_outage_of_any_length_that_begins_in_a_trial_only_delays_the_update() {
    for minutes in 0..20 {
        let node = Node::new(Loader::Debian).await;
        let second = request("second", with_files(&[(APP, "good")]));
        let is_writing = |journal: &Journal| {
            journal
                .update
                .as_ref()
                .is_some_and(|update| update.state == State::Writing)
        };
        assert!(node.run(&second, is_writing).await);
        node.registry_outage
            .set((Duration::ZERO, node.clock.get() + MINUTE * minutes));
        node.finish(&second).await;
        assert_eq!(
            (node.outcome(), is_kept(&node.journal())),
            (Outcome::Done, true),
            "{minutes} minutes"
        );
    }
}

#[tokio::test]
async fn a_good_config_outlives_its_watch_and_the_node_then_rests() {
    let node = Node::new(Loader::Debian).await;
    let began = node.clock.get();
    node.finish(&watched("second", &[(APP, "good")], None))
        .await;
    assert_eq!(
        (
            (node.clock.get() - began).as_secs() / 60,
            node.journal().watch
        ),
        (10, None)
    );
}

#[tokio::test]
async fn a_late_fault_is_blamed_once_it_has_ended_without_the_config_and_returned_with_it() {
    for (harm, go_back, expected_changes, boots, check) in [
        (LATE_MIRROR, Some(GoBack::Experiment), 4, 0, "image pull"),
        (LATE_MIRROR, Some(GoBack::Follow), 2, 0, "image pull"),
        (LATE_STOP, None, 4, 0, "kubelet"),
        // The first attempt has no reboot, and is undone. A reboot takes the place of the other two restarts.
        (LATE_RULES, Some(GoBack::Experiment), 4, 2, "Node"),
    ] {
        let node = Node::new(Loader::Debian).await;
        node.finish(&watched("second", &[(APP, harm)], go_back))
            .await;
        let reason = reason(&node);
        assert!(
            reason.starts_with(check) && reason.contains("went back to first,"),
            "{reason}"
        );
        let found = (
            changes(&node),
            node.boots.get(),
            text(&node, APP),
            node.journal().rollbacks,
        );
        assert_eq!(found, (expected_changes, boots, None, 1), "{harm}");
        assert!(node.system.borrow().state(KUBELET).is_active());
    }
}

#[tokio::test]
async fn a_ready_node_stays_as_it_is_without_permission_and_so_does_a_paused_one() {
    let mut paused = watched("second", &[(APP, LATE_STOP)], None);
    paused.policy.is_paused = true;
    for request in [watched("second", &[(APP, LATE_MIRROR)], None), paused] {
        let node = Node::new(Loader::Debian).await;
        assert!(!node.run(&request, |_| false).await);
        assert_eq!((changes(&node), is_kept(&node.journal())), (1, true));
    }
}

#[tokio::test]
async fn an_outage_of_any_length_in_the_watch_leaves_the_config() {
    for minutes in 1..25 {
        let node = Node::new(Loader::Debian).await;
        let second = watched("second", &[(APP, "good")], Some(GoBack::Experiment));
        assert!(node.run(&second, is_kept).await);
        let from = node.clock.get() + MINUTE;
        node.registry_outage.set((from, from + MINUTE * minutes));
        node.finish(&second).await;
        let journal = node.journal();
        let found = (
            node.outcome(),
            is_kept(&journal),
            journal.rollbacks,
            text(&node, APP),
        );
        assert_eq!(
            found,
            (Outcome::Done, true, 0, Some("good".into())),
            "{minutes} minutes"
        );
        assert_eq!(
            notes(&node).contains("the config stays"),
            minutes > 3,
            "{minutes} minutes"
        );
    }
}

#[tokio::test]
async fn the_watch_takes_back_every_update_that_has_not_outlived_it_but_no_revoked_access() {
    let node = Node::new(Loader::Debian).await;
    node.finish(&watched("granted", &[(SUDOERS, "ada ALL=ALL")], None))
        .await;
    assert!(
        node.run(&watched("second", &[(APP, LATE_MIRROR)], None), is_kept)
            .await
    );
    let files = [(APP, LATE_MIRROR), ("/etc/motd", "third")];
    node.finish(&watched("third", &files, Some(GoBack::Follow)))
        .await;
    let current = node.journal().current.unwrap();
    assert_eq!((&*current.name, current.is_mixed), ("granted", true));
    assert_eq!([APP, SUDOERS].map(|path| text(&node, path)), [None, None]);
}

#[tokio::test]
async fn a_check_that_fails_for_its_own_reasons_does_not_acquit_a_config_that_stops_the_kubelet() {
    let node = Node::new(Loader::Debian).await;
    let second = watched("second", &[(APP, LATE_STOP)], None);
    assert!(node.run(&second, is_kept).await);
    node.trouble
        .set(Some((Level::Failing, node.clock.get() + MINUTE * 4)));
    node.finish(&second).await;
    assert!(reason(&node).starts_with("kubelet"));
    assert_eq!(node.boots.get(), 0);
}

#[tokio::test]
async fn an_outage_of_the_api_server_is_no_repeat_of_an_outage_of_the_registry() {
    let node = Node::new(Loader::Debian).await;
    let second = watched("second", &[(APP, "good")], Some(GoBack::Experiment));
    assert!(node.run(&second, is_kept).await);
    let from = node.clock.get() + MINUTE;
    node.registry_outage.set((from, from + MINUTE * 5));
    let is_watched_again = |journal: &Journal| {
        journal
            .watch
            .as_ref()
            .is_some_and(|watch| watch.suspicion.is_some())
    };
    assert!(node.run(&second, is_watched_again).await);
    changes(&node);
    node.site_is_down_until.set(node.clock.get() + MINUTE * 2);
    node.finish(&second).await;
    assert_eq!((node.outcome(), changes(&node)), (Outcome::Done, 0));
}

#[tokio::test]
async fn a_node_that_is_cut_off_goes_back_though_it_waits_for_a_drain() {
    let node = Node::new(Loader::Debian).await;
    let second = watched("second", &[(APP, "good")], None);
    assert!(node.run(&second, is_kept).await);
    let mut third = watched(
        "third",
        &[(APP, "good"), ("/etc/unknown", "a reboot")],
        None,
    );
    third.order.as_mut().unwrap().drained = false;
    node.system.borrow_mut().lacks_server = true;
    let is_going_back = |journal: &Journal| {
        journal
            .update
            .as_ref()
            .is_some_and(|update| update.experiment.is_some())
    };
    assert!(node.run_for(MINUTE * 70, &third, is_going_back).await);
}

#[tokio::test]
async fn a_cluster_that_is_slow_to_recover_from_an_outage_only_delays_the_update() {
    for seconds in (30..600).step_by(30) {
        let node = Node::new(Loader::Debian).await;
        let second = request("second", with_files(&[(APP, "good")]));
        assert!(node.run(&second, |journal| journal.update.is_some()).await);
        let end = node.clock.get() + Duration::from_secs(seconds);
        node.site_is_down_until.set(end);
        node.trouble.set(Some((Level::Pending, end + MINUTE * 2)));
        node.finish(&second).await;
        let found = (node.outcome(), node.journal().rollbacks);
        assert_eq!(found, (Outcome::Done, 0), "{seconds} seconds");
    }
}

#[tokio::test]
async fn a_fix_starts_the_kubelet_that_the_watched_config_has_stopped() {
    let node = Node::new(Loader::Debian).await;
    let mut second = watched("second", &[(APP, LATE_STOP)], None);
    second.policy.is_paused = true;
    node.run_for(MINUTE * 3, &second, |_| false).await;
    assert!(!node.system.borrow().state(KUBELET).is_active());
    node.finish(&request("third", with_files(&[(APP, "good")])))
        .await;
    assert!(node.system.borrow().state(KUBELET).is_active());
}
