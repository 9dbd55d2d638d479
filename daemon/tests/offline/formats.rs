//! State that released versions have left on nodes. Every later one must open it.
//! Never change a fixture: add another.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{Root, config, fails, succeeds};

/// A copy of a node on which Refit manages `/etc/motd`, a unit and the logins of `ada`.
fn node(fixture: &str) -> Root {
    let root = Root::new();
    let from = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(fixture);
    succeeds(
        Command::new("cp")
            .arg("-R")
            .arg(from.join("."))
            .arg(root.path("")),
    );
    root
}

fn restores_its_originals(root: &Root) {
    root.apply(&config(json!({})));
    assert_eq!(root.read("etc/motd"), "original\n");
    assert_eq!(root.read("etc/shadow"), "ada:*:1::::::\n");
    assert!(!root.path("home/ada/.ssh").exists());
    assert!(!root.path("etc/systemd/system/managed.service").exists());
}

#[test]
fn format_1_at_rest() {
    let root = node("format-1-at-rest");
    assert_eq!(root.read("etc/motd"), "first\n");
    restores_its_originals(&root);
}

/// A real node's guard was killed in a trial, with a kubelet setting and a new `/etc/motd`.
#[test]
fn format_1_in_a_trial() {
    let root = node("format-1-in-a-trial");
    assert_eq!(root.read("etc/motd"), "second\n");
    succeeds(&mut root.refitd("recover"));
    assert_eq!(root.read("etc/motd"), "first\n");
    assert!(!root.path("etc/kubernetes/kubelet.conf.d").exists());
}

#[test]
fn a_later_format_is_left_alone() {
    let root = node("format-1-at-rest");
    let journal = root.path("var/lib/refit/journal.json");
    fs::write(&journal, r#"{"format": 4}"#).unwrap();
    assert!(fails(&mut root.refitd("recover")).contains("run a newer refitd"));
    assert_eq!(fs::read_to_string(journal).unwrap(), r#"{"format": 4}"#);
}

/// Until then, the release that wrote it can be installed again.
#[test]
fn format_1_is_converted_only_by_the_next_update() {
    let root = node("format-1-at-rest");
    let format = || {
        let journal = root.read("var/lib/refit/journal.json");
        serde_json::from_str::<Value>(&journal).unwrap()["format"].clone()
    };
    let objects = || {
        fs::read_dir(root.path("var/lib/refit/objects"))
            .unwrap()
            .count()
    };
    let before = objects();
    succeeds(&mut root.refitd("recover"));
    succeeds(root.applying(&config(json!({}))).arg("--dry-run"));
    assert_eq!((format(), objects()), (json!(1), before));
    restores_its_originals(&root);
    assert_eq!(format(), 3);
}
