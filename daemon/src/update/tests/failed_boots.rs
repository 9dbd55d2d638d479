//! Who is blamed for a failed boot, and what never goes back.

use std::time::Duration;

use refit_proto::{
    api,
    config::{NodeConfig, UserAccount},
    node::Outcome,
};

use super::{
    configs::{self, Change, LATENT, POISON},
    dpkg,
    fallback::booting_after,
    node::{Node, request},
    snapshot::Snapshot,
};
use crate::{
    mailbox::{Request, Target},
    store::{Journal, operations::Loader},
};

const HOUR: Duration = Duration::from_secs(3600);

pub fn with_secret(mut request: Request, path: &str) -> Request {
    if let Some(Target::Resolved(resolved)) = request.order.as_mut().map(|order| &mut order.target)
    {
        resolved.config.secrets.insert(path.into());
    }
    request
}

pub fn text(node: &Node, path: &str) -> Option<String> {
    node.disk
        .peek(path)
        .map(|file| String::from_utf8(file.bytes).unwrap())
}

pub fn notes(node: &Node) -> String {
    node.journal().last.unwrap().notes.join("\n")
}

async fn boot_on(node: &Node, request: &Request) {
    node.finish(request).await;
    node.boot();
    node.finish(request).await;
    assert_eq!(node.journal().fallback, None);
}

#[tokio::test]
async fn one_slow_boot_takes_nothing_back() {
    let (node, _, second) = booting_after("1").await;
    node.broken_runtime_until_boot.set(Some(1));
    assert!(
        node.run(&second, |journal| journal.going_back().is_some())
            .await
    );
    assert_eq!(
        (
            node.outcome(),
            &*Snapshot::of(&node).current,
            node.boots.get()
        ),
        (Outcome::Done, "second", 2)
    );
    assert!(
        notes(&node).contains("the config stays"),
        "{}",
        notes(&node)
    );
}

#[tokio::test]
async fn a_site_that_loses_power_comes_back_on_its_present_config_however_long_that_takes() {
    for minutes in (0..50).step_by(3) {
        let (node, _, second) = booting_after("1").await;
        node.site_is_down_until
            .set(node.clock.get() + Duration::from_secs(60 * minutes));
        assert!(node.run_for(2 * HOUR, &second, |_| false).await);
        let found = (
            node.outcome(),
            node.journal().current.unwrap().name,
            text(&node, LATENT),
        );
        assert_eq!(
            found,
            (Outcome::Done, "second".into(), Some("1".into())),
            "{minutes} minutes"
        );
        assert!(node.boots.get() <= 4, "{minutes} minutes");
    }
}

#[tokio::test]
async fn a_reboot_timeout_that_was_raised_after_the_update_counts() {
    let node = Node::new(Loader::Debian).await;
    let mut second = request("second", configs::with_latent("1"));
    node.finish(&second).await;
    second.policy.trial.reboot_timeout = Some(api::Duration(HOUR));
    node.finish(&second).await;
    node.boot();
    node.site_is_down_until.set(node.clock.get() + HOUR / 2);
    node.finish(&Request::default()).await;
    assert_eq!((node.journal().fallback, node.boots.get()), (None, 1));
}

#[tokio::test]
async fn a_pause_holds_a_node_back_only_while_the_node_can_hear_of_its_end() {
    let (node, _, mut second) = booting_after(POISON).await;
    second.policy.is_paused = true;
    assert!(!node.run(&second, |_| false).await);
    assert_eq!(node.boots.get(), 1);
    node.site_is_down_until.set(Duration::MAX);
    assert!(
        node.run(&second, |journal| journal.going_back().is_some())
            .await
    );
    assert_eq!(node.boots.get(), 2);
}

#[tokio::test]
async fn an_old_secret_returns_only_as_the_last_attempt_and_the_reason_says_so() {
    let node = Node::new(Loader::Debian).await;
    boot_on(
        &node,
        &with_secret(request("booted", configs::with_latent("old")), LATENT),
    )
    .await;
    let mut config = configs::with_latent(POISON);
    configs::quiet_file(&mut config, "/etc/other", "1");
    let second = with_secret(request("second", config), LATENT);
    node.finish(&second).await;
    node.boot();
    let has_booted_back =
        |journal: &Journal| journal.going_back().is_some_and(|update| update.boots > 0);
    assert!(node.run(&second, has_booted_back).await);
    assert_eq!(
        [text(&node, LATENT), text(&node, "/etc/other")],
        [Some(POISON.into()), None]
    );

    node.finish(&second).await;
    assert_eq!(text(&node, LATENT).unwrap(), "old");
    let outcome = node.outcome();
    assert!(
        matches!(&outcome, Outcome::RolledBack { reason } if reason.contains("old values of its Secrets")),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn what_others_installed_or_need_stays_and_so_does_the_kubelet() {
    let node = Node::new(Loader::Debian).await;
    let mut config = configs::with(&[Change::Package, Change::Kubelet], None);
    configs::package(&mut config, "db", Some("1"));
    node.finish(&request("upgraded", config.clone())).await;
    configs::quiet_file(&mut config, LATENT, POISON);
    let second = request("second", config);
    node.finish(&second).await;
    dpkg::install_by_hand(&node.disk, "app", "5");
    node.boot();
    node.finish(&second).await;

    let (journal, installed) = (node.journal(), dpkg::installed(&node.disk));
    assert_eq!(
        journal
            .current
            .map(|current| (current.name, current.is_mixed)),
        Some(("first".into(), true))
    );
    assert_eq!(
        ["app", "library", "db"].map(|name| installed.version(name)),
        [Some("5"), Some("1"), None]
    );
    assert!(
        text(&node, configs::KUBELET_PROGRAM)
            .unwrap()
            .contains("v1.34")
    );
    for words in [
        "app did not go back",
        "library did not go back",
        "the kubelet keeps its minor version",
    ] {
        assert!(notes(&node).contains(words), "{}", notes(&node));
    }
}

#[tokio::test]
async fn a_shell_and_a_program_that_logins_need_stay_with_the_access() {
    let node = Node::new(Loader::Debian).await;
    let mut config = configs::with_latent(POISON);
    let shell = Some("/bin/zsh".into());
    config.accounts.insert(
        "ada".into(),
        UserAccount {
            shell,
            ..UserAccount::default()
        },
    );
    configs::package(&mut config, "zsh", Some("1"));
    configs::quiet_file(&mut config, "/opt/fetch-keys", "1");
    configs::quiet_file(
        &mut config,
        configs::SSHD,
        "AuthorizedKeysCommand /opt/fetch-keys %u\n",
    );
    boot_on(&node, &request("second", config)).await;
    assert_eq!(
        [text(&node, LATENT), text(&node, "/opt/fetch-keys")],
        [None, Some("1".into())]
    );
    assert_eq!(dpkg::installed(&node.disk).version("zsh"), Some("1"));
}

#[tokio::test]
async fn keys_that_stay_on_the_empty_config_are_still_given_back_later() {
    let node = Node::blank(Loader::Debian);
    configs::install(crate::disk::Tree(&node.disk));
    super::grub::install(&node.disk, Loader::Debian).unwrap();
    node.boot();
    let mut config = NodeConfig::default();
    configs::quiet_file(&mut config, LATENT, POISON);
    Change::Logins.make(&mut config, "1");
    let only = request("only", config);
    boot_on(&node, &only).await;
    let keys = || text(&node, "/home/ada/.ssh/authorized_keys");
    assert_eq!(
        (
            node.journal().config_name(),
            text(&node, LATENT),
            keys().is_some()
        ),
        (None, None, true)
    );
    node.finish(&request("empty", NodeConfig::default())).await;
    assert_eq!(keys(), None);
}
