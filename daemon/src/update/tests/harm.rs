//! An update harms nothing that others own or have changed: free space, passwords, keys and upgrades.

use std::{collections::BTreeMap, rc::Rc};

use refit_proto::{
    config::{self, Account, NodeConfig, Owner, User},
    node::Outcome,
};

use super::{
    configs::{self, Change::*, write},
    node::{Node, request},
};
use crate::{
    disk::{Body, Item, Kind, Meta, Tree},
    guard::drift,
    mailbox::{Origin, Request, Resolved},
    store::{
        Entry, Journal, PackageChange, PackageFile, State, Store,
        operations::{Loader, Operation},
    },
    update::{Fetched, Host, Prepared, Purpose, prepare},
};

const MIB: u64 = 1 << 20;
const ROOT: Owner = Owner {
    user: Account::Id(0),
    group: Account::Id(0),
};
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const KEYS: &str = "/home/ada/.ssh/authorized_keys";
const MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";

fn put(node: &Node, path: &str, text: &str) {
    write(Tree(&node.disk), path, text, Meta::root(0o644)).unwrap();
}

fn text(node: &Node, path: &str) -> String {
    String::from_utf8(
        node.disk
            .peek(path)
            .unwrap_or_else(|| panic!("no {path}"))
            .bytes,
    )
    .unwrap()
}

fn notes(node: &Node) -> String {
    node.journal().last.unwrap().notes.join("\n")
}

fn drifted(node: &Node) -> Vec<String> {
    let store = Store::at(Tree(&node.disk)).unwrap();
    drift::scan(&store, &store.record(&node.journal()).unwrap())
        .into_iter()
        .collect()
}

async fn keep(node: &Node, name: &str, config: NodeConfig) {
    node.finish(&request(name, config)).await;
    assert_eq!(node.outcome(), Outcome::Done);
}

/// Has a config fail its trial, after someone has made a change during it.
async fn undo_after(node: &Node, mut config: NodeConfig, change: impl FnOnce()) {
    App.make(&mut config, configs::POISON);
    let order = request("bad", config);
    let is_on_trial = |journal: &Journal| {
        journal
            .update
            .as_ref()
            .is_some_and(|update| matches!(update.state, State::Trying { .. }))
    };
    node.run(&order, is_on_trial).await;
    assert!(is_on_trial(&node.journal()));
    change();
    node.finish(&order).await;
    assert!(
        matches!(node.outcome(), Outcome::RolledBack { .. }),
        "{:?}",
        node.outcome()
    );
}

const UPDATE: Purpose = Purpose::Order {
    origin: Origin::Cluster,
    is_reboot: false,
};

/// Prepares the node's present config, with whatever `change` adds.
async fn prepared(
    node: &Node,
    purpose: Purpose,
    change: impl FnOnce(&Store, &mut Fetched),
) -> anyhow::Result<Prepared> {
    let (store, journal) = (&Store::at(Tree(&node.disk))?, node.journal());
    let mut fetched = Fetched::as_it_is(Resolved::stored(store.current_config(&journal)?));
    change(store, &mut fetched);

    let host = Host {
        store,
        machine: Some(node),
    };
    prepare(&host, &journal, &Request::default(), purpose, &fetched).await
}

#[tokio::test]
async fn a_managed_file_behind_a_users_link_holds_up_no_other_change() {
    const PATH: &str = "/home/ada/settings/config";
    let node = &Node::new(Loader::Debian).await;
    let (tree, mut config) = (Tree(&node.disk), configs::first());
    configs::quiet_file(&mut config, PATH, "1");
    node.finish(&request("second", config.clone())).await;
    [PATH, "/home/ada/settings"]
        .into_iter()
        .for_each(|path| tree.delete(path).unwrap());
    let link = crate::disk::Meta::new(0o777, 7, 7);
    tree.create("/home/ada/settings", crate::disk::Body::Link("/etc"), &link)
        .unwrap();

    configs::quiet_file(&mut config, PATH, "2");
    configs::quiet_file(&mut config, "/etc/other", "2");
    node.finish(&request("third", config.clone())).await;
    assert_eq!(node.outcome(), Outcome::Done);
    assert!(node.disk.peek("/etc/other").is_some() && node.disk.peek("/etc/config").is_none());
    let store = Store::at(tree).unwrap();
    assert!(drift::scan(&store, &store.record(&node.journal()).unwrap()).contains(PATH));

    tree.delete("/home/ada/settings").unwrap();
    node.finish(&request("fourth", config)).await;
    assert_eq!(node.disk.peek(PATH).unwrap().bytes, b"2");
}

#[tokio::test]
async fn space_is_counted_above_the_eviction_threshold_and_strands_no_node() {
    let node = &Node::new(Loader::Debian).await;
    let unit = "[Service]\nExecStart=/usr/bin/kubelet --config /var/lib/kubelet/config.yaml\n";
    put(node, "/lib/systemd/system/kubelet.service", unit);
    put(
        node,
        KUBELET_CONFIG,
        "evictionHard: {nodefs.available: 80Mi}",
    );
    let refusal = async |free, purpose, sizes: &[u64]| {
        let downloads = |store: &Store, fetched: &mut Fetched| {
            for (index, size) in sizes.iter().enumerate() {
                let path = format!("/opt/{index}/file");
                let file = Entry::File {
                    contents: store.receive(&*vec![0; (size * MIB) as usize]).unwrap(),
                    mode: 0o644,
                    owner: ROOT,
                };
                fetched.resolved.config.paths.insert(path.clone(), file);
                fetched.downloads.insert(path);
            }
            node.disk.leave_free(free * MIB);
        };
        prepared(node, purpose, downloads)
            .await
            .err()
            .map(|error| error.to_string())
    };
    assert_eq!(refusal(91, UPDATE, &[9]).await, None);
    assert_eq!(
        refusal(91, UPDATE, &[9, 5]).await.unwrap(),
        "/opt/0 has 91 MiB free, the update needs at least 15 MiB of that, and the kubelet evicts pods below 80 MiB; make room"
    );
    assert_eq!(refusal(30, UPDATE, &[1]).await, None);
    let undo = prepared(node, UPDATE, |_, fetched| {
        (fetched.packages.bytes, fetched.is_going_back) = (20 * MIB, true)
    });
    assert!(undo.await.is_ok());
    assert_eq!(refusal(30, Purpose::Fallback, &[9, 5]).await, None);
    let full = refusal(12, Purpose::Fallback, &[9, 5]).await.unwrap();
    assert!(full.contains("12288 KiB free"), "{full}");
}

#[tokio::test]
async fn another_minor_version_of_containerd_takes_a_reboot() {
    let node = &Node::new(Loader::Debian).await;
    put(node, "/usr/bin/containerd", "containerd 1.6.20");
    for (version, reboots) in [
        ("1.6.36", false),
        ("1.7.0", true),
        ("2.0.0", true),
        ("1.5.9", true),
    ] {
        let program = |_: &Store, fetched: &mut Fetched| {
            let file = Entry::File {
                contents: fetched
                    .resolved
                    .contents
                    .add(&*format!("\x7fELF containerd {version}")),
                mode: 0o755,
                owner: ROOT,
            };
            fetched
                .resolved
                .config
                .paths
                .insert("/usr/bin/containerd".into(), file);
        };
        let transaction = prepared(node, UPDATE, program).await.unwrap().transaction;
        assert_eq!(
            (transaction.drains(), transaction.reboots()),
            (true, reboots),
            "{version}"
        );
    }
}

#[tokio::test]
async fn a_kernel_whose_image_is_beside_its_modules_is_tried_and_the_old_one_waits() {
    let node = &Node::new(Loader::Debian).await;
    put(node, "/usr/lib/modules/6.1-0/vmlinuz", "");
    let packages = |store: &Store, fetched: &mut Fetched| {
        let (work, file) = (&mut fetched.packages, store.receive(&b""[..]).unwrap());
        let file = PackageFile {
            version: "1".into(),
            file,
        };
        let mut files = BTreeMap::new();
        for (release, is_new) in [("7.3", true), ("6.1-0", false)] {
            for part in ["base", "binary", "modules", "image"] {
                work.changes.push(PackageChange {
                    name: format!("linux-{part}-{release}"),
                    before: (!is_new).then(|| file.clone()),
                    after: is_new.then(|| file.clone()),
                    ..PackageChange::default()
                });
            }
            let image = format!("/usr/lib/modules/{release}/vmlinuz");
            work.owners
                .insert(image.clone(), format!("linux-binary-{release}"));
            let meta = Meta::root(0o644);
            files.insert(
                image,
                if is_new {
                    Item::Attributes { meta }
                } else {
                    Item::Absent
                },
            );
        }
        work.files = Rc::new(files);
    };
    let transaction = prepared(node, UPDATE, packages).await.unwrap().transaction;
    let Operation::Kernel(kernel) = &transaction.operations[0] else {
        panic!("{:?}", transaction.operations);
    };
    assert!(transaction.reboots());
    assert_eq!(
        (&*kernel.before, &*kernel.after, kernel.removals.len()),
        ("6.1-0", "7.3", 4)
    );

    // This package has no file, and its scripts take the running kernel out of `/boot`.
    let scripts_alone = |store: &Store, fetched: &mut Fetched| {
        packages(store, fetched);
        fetched
            .packages
            .changes
            .retain(|change| change.name == "linux-image-6.1-0");
        (fetched.packages.files, fetched.packages.owners) = Default::default();
    };
    let refusal = prepared(node, UPDATE, scripts_alone).await.err().unwrap();
    assert!(
        refusal.to_string().contains("left with no kernel"),
        "{refusal}"
    );
}

#[tokio::test]
async fn a_new_kubelet_keeps_the_settings_of_its_node() {
    let node = &Node::new(Loader::Debian).await;
    let own = "# patched\nmaxPods: 77\ncpuCFSQuota: false\n";
    put(node, KUBELET_CONFIG, own);
    keep(node, "second", configs::with(&[Kubelet], None)).await;
    assert_eq!(text(node, KUBELET_CONFIG), own);
    assert!(
        notes(node).contains("keeps its own maxPods"),
        "{}",
        notes(node)
    );
}

#[tokio::test]
async fn an_undo_leaves_a_manifest_that_kubeadm_has_upgraded_meanwhile() {
    let manifest = |version: &str, flag: &str| {
        format!("spec: {{containers: [{{image: 'etcd:{version}', args: [{flag}]}}]}}")
    };
    let original = manifest("3.5.0", "a");
    for (written, by_others, expected) in [
        ("3.5.0", manifest("3.6.0", "a"), manifest("3.6.0", "a")),
        ("3.5.0", manifest("latest", "a"), manifest("latest", "a")),
        ("3.5.0", manifest("3.5.0", "c"), original.clone()),
        ("9.9.9", manifest("9.9.9", "b"), original.clone()),
    ] {
        let node = &Node::new(Loader::Debian).await;
        put(node, MANIFEST, &original);
        let mut config = configs::first();
        let file = config::Entry::plain_file(&*manifest(written, "b"));
        config.paths.insert(MANIFEST.parse().unwrap(), file);
        undo_after(node, config, || put(node, MANIFEST, &by_others)).await;
        assert_eq!(text(node, MANIFEST), expected);
    }
}

#[tokio::test]
async fn a_password_that_someone_has_changed_outlasts_an_undo_and_a_drop() {
    let node = &Node::new(Loader::Debian).await;
    let row = "ada:$6$own:1::::::\n";
    let change = || {
        put(
            node,
            "/etc/shadow",
            &text(node, "/etc/shadow").replace("$6$hash", "$6$own"),
        )
    };
    undo_after(node, configs::with(&[Logins], None), change).await;
    assert!(text(node, "/etc/shadow").starts_with(row));

    put(
        node,
        "/etc/shadow",
        &text(node, "/etc/shadow").replace("$6$own", "$6$old"),
    );
    keep(node, "second", configs::with(&[Logins], None)).await;
    change();
    keep(node, "third", configs::first()).await;
    assert!(text(node, "/etc/shadow").starts_with(row));
}

fn key(name: &str) -> String {
    format!("ssh-ed25519 AAAA{name} {name}@example.com")
}

fn with_keys(names: &[&str], motd: &str) -> NodeConfig {
    let mut config = configs::first();
    let user = User {
        ssh_keys: names.iter().map(|name| key(name)).collect(),
        password_hash: None,
    };
    config
        .users
        .extend((!names.is_empty()).then(|| ("ada".into(), user)));
    config.paths.insert(
        "/etc/motd".parse().unwrap(),
        config::Entry::plain_file(motd),
    );
    config
}

#[tokio::test]
async fn a_users_link_stops_no_update_and_a_revoked_key_is_named_until_it_is_removed() {
    for link in [KEYS, "/home/ada/.ssh"] {
        let node = &Node::new(Loader::Debian).await;
        let tree = Tree(&node.disk);
        keep(node, "second", with_keys(&["old", "kept"], "2")).await;
        tree.0.rename(link, "/home/ada/moved").unwrap();
        tree.create(link, Body::Link("/home/ada/moved"), &Meta::new(0o777, 7, 7))
            .unwrap();
        let home = node.disk.snapshot("/home");

        for (name, keys) in [("third", &["kept"][..]), ("fourth", &[])] {
            keep(node, name, with_keys(keys, name)).await;
            assert_eq!(
                (text(node, "/etc/motd"), node.disk.snapshot("/home")),
                (name.into(), home.clone())
            );
            let notes = notes(node);
            assert!(
                notes.contains(&format!("{link} is a symbolic link")),
                "{notes}"
            );
            assert!(
                notes.contains("may still log in: old@example.com"),
                "{notes}"
            );
            assert_eq!(drifted(node), [KEYS]);
        }

        tree.discard(link).unwrap();
        tree.0.rename("/home/ada/moved", link).unwrap();
        keep(node, "fifth", with_keys(&[], "5")).await;
        assert_eq!((tree.kind(KEYS).unwrap(), drifted(node)), (None, vec![]));
    }
}

#[tokio::test]
async fn a_link_that_is_made_during_a_trial_does_not_fail_its_undo() {
    let node = &Node::new(Loader::Debian).await;
    let link = || {
        Tree(&node.disk)
            .replace(KEYS, Body::Link("/etc/shadow"), &Meta::new(0o777, 7, 7))
            .unwrap()
    };
    let shadow = text(node, "/etc/shadow");
    undo_after(node, with_keys(&["new"], "2"), link).await;
    assert_eq!(
        node.disk.peek(KEYS).unwrap().kind,
        Kind::Link("/etc/shadow".into())
    );
    assert_eq!(text(node, "/etc/shadow"), shadow);
}

#[tokio::test]
async fn a_revoked_key_that_has_lost_its_markers_goes_and_the_users_own_copy_is_named() {
    for deleted in ["# ", "# BEGIN", "# END"] {
        let node = &Node::new(Loader::Debian).await;
        let own = format!("{}\n{}\n", key("own"), key("both"));
        put(node, KEYS, &own);
        keep(node, "second", with_keys(&["old", "kept"], "2")).await;
        let file = text(node, KEYS);
        let lines = file
            .split_inclusive('\n')
            .filter(|line| !line.starts_with(deleted));
        put(node, KEYS, &lines.collect::<String>());

        keep(node, "third", with_keys(&["kept", "both"], "3")).await;
        assert!(
            !text(node, KEYS).contains("old") && drifted(node).is_empty(),
            "{}",
            text(node, KEYS)
        );
        keep(node, "fourth", with_keys(&[], "4")).await;
        assert_eq!(text(node, KEYS), own);
        assert!(
            notes(node).ends_with("its own copies of them: both@example.com"),
            "{}",
            notes(node)
        );
    }
}
