//! Downloads, kubelets, packages and kernels, where the real ones would take too long.

use std::time::Duration;

use refit_proto::{api::WithdrawnEntry, node::Outcome};

use super::{
    configs::{self, Change::*, POISON},
    dpkg,
    node::{Node, request},
    snapshot::Snapshot,
};
use crate::{
    disk::{Digest, Item, Tree},
    store::{Journal, ManagedPackage, PackageChange, PackageFallback, Record, operations::Loader},
    sys,
    update::fetch::PackageWork,
};

fn stored_bytes(node: &Node, text: &str) -> bool {
    let files = node.disk.snapshot("/var/lib/refit");
    files
        .values()
        .any(|file| String::from_utf8_lossy(&file.bytes).contains(text))
}

#[tokio::test]
async fn a_server_that_is_down_for_hours_is_waited_for_and_the_config_not_blamed() {
    let node = Node::new(Loader::Debian).await;
    let (before, order) = (
        Snapshot::of(&node),
        request("second", configs::with(&[Kubelet, Package], None)),
    );
    node.offline_until
        .set(node.clock.get() + Duration::from_secs(5400));
    assert!(!node.run(&order, |_| false).await);
    assert_eq!(node.journal().last.unwrap().assignment.config, "first");
    Snapshot::of(&node).assert_like(&before, "in the outage");

    node.finish(&order).await;
    assert_eq!(node.journal().current.unwrap().name, "second");
    assert!(
        stored_bytes(&node, "v1.34.0") && !stored_bytes(&node, "bin/kubelet\0"),
        "the archive stays"
    );
}

#[tokio::test]
async fn a_kubelet_that_has_converted_its_checkpoints_is_undone_and_leaves_nothing() {
    let node = Node::new(Loader::Debian).await;
    let before = Snapshot::of(&node);
    node.finish(&request("second", configs::with(&[], Some(Kubelet))))
        .await;
    assert_eq!(
        node.outcome(),
        Outcome::RolledBack {
            reason: "kubelet: it failed".into()
        }
    );
    Snapshot::of(&node).assert_like(&before, "after the undo");
    assert!(!stored_bytes(&node, POISON));
}

#[tokio::test]
async fn a_withdrawn_kubelet_goes_back_only_within_the_skew() {
    let withdraw = |name| {
        let mut order = request(name, configs::first());
        order
            .policy
            .withdrawn
            .programs
            .insert(WithdrawnEntry::new(configs::KUBELET_PROGRAM, ""));
        order
    };
    let node = Node::new(Loader::Debian).await;
    node.finish(&request("second", configs::with(&[Kubelet], None)))
        .await;
    node.server_version.set("v1.37.0");
    node.finish(&withdraw("third")).await;
    let Outcome::Refused { reason } = node.outcome() else {
        panic!("{:?}", node.outcome());
    };
    assert!(
        reason.contains("1.33.0") && reason.contains("1.37.0"),
        "{reason}"
    );

    node.server_version.set("v1.36.0");
    node.finish(&withdraw("fourth")).await;
    assert_eq!(node.outcome(), Outcome::Done);
    assert!(!stored_bytes(&node, "v1.34.0"));
}

#[tokio::test]
async fn a_kernel_that_panics_boots_once() {
    let node = Node::new(Loader::Debian).await;
    let before = Snapshot::of(&node);
    node.finish(&request("second", configs::with(&[], Some(Kernel))))
        .await;
    let Outcome::RolledBack { reason } = node.outcome() else {
        panic!("{:?}", node.outcome());
    };
    assert!(
        reason.starts_with("kernel 6.2-poison: the node came back on 6.1-0"),
        "{reason}"
    );
    assert_eq!(node.boots.get(), 1);
    Snapshot::of(&node).assert_like(&before, "after the undo");
}

#[tokio::test]
async fn a_good_kernel_is_the_default_and_only_then_the_old_one_goes() {
    let node = Node::new(Loader::Debian).await;
    node.finish(&request("second", configs::with(&[Kernel], None)))
        .await;
    node.boot();
    assert!(
        node.system
            .borrow()
            .command_line
            .starts_with("BOOT_IMAGE=/vmlinuz-6.2-1 ro")
    );
    assert_eq!(dpkg::installed(&node.disk).version(dpkg::OLD_KERNEL), None);
    assert_eq!(
        Tree(&node.disk).list("/etc/default/grub.d").unwrap(),
        [""; 0]
    );
}

#[tokio::test]
async fn a_failed_boot_takes_packages_back_with_no_network() {
    let node = Node::new(Loader::Debian).await;
    for (name, text) in [("second", "1"), ("third", "2")] {
        let mut config = configs::with_latent(POISON);
        Package.make(&mut config, text);
        node.finish(&request(name, config)).await;
        assert_eq!(node.outcome(), Outcome::Done);
    }
    node.offline_until.set(Duration::MAX);
    node.boot();
    node.finish(&Default::default()).await;
    assert_eq!(node.journal().current.unwrap().name, "first");
    let installed = dpkg::installed(&node.disk);
    assert_eq!(
        [installed.version("app"), installed.version("library")],
        [Some("0"), None]
    );
}

#[tokio::test]
async fn a_kernel_that_grub_cannot_be_told_of_is_never_installed() {
    let mut node = Node::new(Loader::Debian).await;
    let before = Snapshot::of(&node);
    node.broken_program = Some("grub-mkconfig");
    node.finish(&request("second", configs::with(&[Kernel], None)))
        .await;
    assert_eq!(
        node.outcome(),
        Outcome::RolledBack {
            reason: "grub-mkconfig is broken".into()
        }
    );
    Snapshot::of(&node).assert_like(&before, "after the undo");
}

#[tokio::test]
async fn a_script_that_hangs_ends_the_undo_and_its_package_is_then_refused() {
    let mut node = Node::new(Loader::Debian).await;
    node.broken_scripts = Some(|| sys::timed_out("dpkg did not end"));
    let failed = |journal: &Journal| {
        let last = journal.last.as_ref().unwrap();
        matches!(last.outcome, Outcome::UndoFailed { .. })
    };
    let order = request("second", configs::with(&[Package], None));
    assert!(node.run(&order, failed).await);
    assert!(failed(&node.journal()));
    node.finish(&order).await;

    let mut config = configs::first();
    let unfinished = dpkg::installed(&node.disk);
    Package.make(&mut config, unfinished.version("app").unwrap());
    node.finish(&request("third", config)).await;
    let outcome = node.outcome();
    assert!(
        matches!(&outcome, Outcome::Refused { reason } if reason.contains("dpkg has not finished app")),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn going_back_after_a_failed_boot_ends_if_scripts_keep_failing() {
    let mut node = Node::new(Loader::Debian).await;
    let mut config = configs::with_latent(POISON);
    Package.make(&mut config, "1");
    node.finish(&request("second", config)).await;
    node.broken_scripts = Some(|| anyhow::anyhow!("the script failed"));
    node.boot();
    node.finish(&Default::default()).await;
    let journal = node.journal();
    assert!(journal.fallback.is_none() && journal.update.is_none());
    let notes = journal.last.unwrap().notes.concat();
    assert!(notes.contains("did not help"), "{notes}");
}

#[test]
fn going_back_after_a_failed_boot_gives_back_the_nodes_own_file() {
    let path = configs::KUBELET_PROGRAM;
    let [own, downloaded] =
        ["own", "downloaded"].map(|text| Item::plain_file(&Digest::of(text.as_bytes())));
    let mut record = Record::default();
    let package = ManagedPackage {
        displaced: [(path.into(), own.clone())].into(),
        ..ManagedPackage::default()
    };
    record.packages.insert("kubelet".into(), package);
    let removal = PackageChange {
        displaced: [[].into(), [(path.into(), downloaded)].into()],
        ..PackageChange::default()
    };
    let way_back = PackageFallback {
        changes: vec![removal],
        ..PackageFallback::default()
    };
    let work = PackageWork::back(way_back, &Default::default(), &record);
    assert_eq!(
        [work.given_back(path), work.files.get(path)],
        [Some(&own); 2]
    );
}
