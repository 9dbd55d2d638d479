//! Blocks in files that others write too, and files that must not exist.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use serde_json::{Value, json};

use crate::{Root, config, fails, machine_config};

fn block(text: &str) -> Value {
    machine_config(json!({"files": [{"path": "/etc/hosts", "block": "a", "text": text}]}))
}

fn marked(text: &str) -> String {
    format!("# BEGIN refit a\n{text}\n# END refit a\n")
}

#[test]
fn a_block_comes_and_goes_and_leaves_the_file_as_it_was() {
    for own in [None, Some(""), Some("own"), Some("own\r\n")] {
        let root = Root::new();
        if let Some(own) = own {
            root.write("etc/hosts", own);
            fs::set_permissions(root.path("etc/hosts"), fs::Permissions::from_mode(0o640)).unwrap();
        }
        let before = root.snapshot();
        for text in ["1", "2"] {
            root.apply(&block(text));
            assert!(root.read("etc/hosts").ends_with(&marked(text)));
        }
        root.apply(&machine_config(json!({})));
        assert_eq!(root.snapshot(), before, "{own:?}");
    }
}

#[test]
fn lines_that_others_add_outlast_the_block() {
    let root = Root::new();
    root.apply(&block("1"));
    root.write("etc/hosts", &format!("above\n{}below\n", marked("edited")));
    root.apply(&block("1"));
    assert_eq!(
        root.read("etc/hosts"),
        format!("above\n{}below\n", marked("1"))
    );
    root.apply(&machine_config(json!({})));
    assert_eq!(root.read("etc/hosts"), "above\nbelow\n");
}

#[test]
fn damaged_markers_are_refused_and_the_file_is_left_alone() {
    let (root, damaged) = (Root::new(), "# BEGIN refit a\n1\nown\n");
    root.apply(&block("1"));
    root.write("etc/hosts", damaged);
    for manifest in [block("2"), machine_config(json!({}))] {
        let refusal = fails(&mut root.applying(&manifest));
        assert!(
            refusal.contains("/etc/hosts: the markers of the block a are damaged"),
            "{refusal}"
        );
        assert_eq!(root.read("etc/hosts"), damaged);
    }
}

#[test]
fn an_absent_file_comes_back_with_its_entry_gone() {
    let root = Root::new();
    root.write("etc/motd", "own");
    let before = root.snapshot();
    root.apply(&machine_config(
        json!({"files": [{"path": "/etc/motd", "absent": true}]}),
    ));
    assert!(!root.path("etc/motd").exists());
    root.apply(&machine_config(json!({})));
    assert_eq!(root.snapshot(), before);
}

#[test]
fn a_file_that_was_made_for_its_mode_keeps_what_others_wrote() {
    let dropped = (machine_config(json!({})), String::new());
    for (next, added) in [dropped, (block("1"), marked("1"))] {
        let root = Root::new();
        root.apply(&config(
            json!({"storage": {"files": [{"path": "/etc/hosts", "mode": 0o600}]}}),
        ));
        root.write("etc/hosts", "own\n");
        root.apply(&next);
        assert_eq!(root.read("etc/hosts"), format!("own\n{added}"));
    }
}

#[test]
fn a_link_to_a_directory_with_files_is_not_removed() {
    let root = Root::new();
    root.write("usr/lib/loader", "");
    symlink("usr/lib", root.path("lib")).unwrap();
    let manifest = machine_config(json!({"files": [{"path": "/lib", "absent": true}]}));
    assert!(fails(&mut root.applying(&manifest)).contains("a directory with files"));
}
