//! An entry does what Ignition or `systemctl` would, or a note says why not.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
};

use serde_json::{Value, json};

use crate::{Root, config, ends_with, fails, files, for_workers};

const UNITS: &str = "etc/systemd/system";
const PACKAGED: &str = "usr/lib/systemd/system";
const SERVICE: &str = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n";

fn unit(unit: Value) -> Value {
    config(json!({"systemd": {"units": [unit]}}))
}

impl Root {
    fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        symlink(target, self.path(path)).unwrap();
    }

    /// Has `a.service` from a package, enabled by a link below this directory.
    fn with_service(directory: &str) -> (Self, String) {
        let (root, link) = (
            Self::new(),
            format!("{directory}/multi-user.target.wants/a.service"),
        );
        root.write(
            &format!("{PACKAGED}/a.service"),
            &format!("{SERVICE}Alias=ad.service\n"),
        );
        root.link(&link, &format!("/{PACKAGED}/a.service"));
        (root, link)
    }

    #[track_caller]
    fn assert_notes(&self, manifest: &Value, words: &str) {
        let output = ends_with(0, &mut self.applying(manifest));
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(printed.contains(words), "{printed}");
    }
}

#[test]
fn an_entry_with_only_a_mode_leaves_contents_and_owner() {
    let root = Root::new();
    root.write("etc/app.conf", "own");
    root.write("home/app/file", "own");
    fs::set_permissions(root.path("home/app"), fs::Permissions::from_mode(0o700)).unwrap();
    let attributes = |path| {
        let found = fs::metadata(root.path(path)).unwrap();
        (found.mode() & 0o777, found.uid())
    };
    for path in ["etc/app.conf", "home/app"] {
        chown(root.path(path), Some(7), Some(7)).unwrap();
    }
    let storage = |directory| {
        config(
            json!({"storage": {"files": [{"path": "/etc/app.conf", "mode": 0o600}], "directories": [directory]}}),
        )
    };
    root.apply(&storage(json!({"path": "/home/app"})));
    assert_eq!(
        ["etc/app.conf", "home/app"].map(attributes),
        [(0o600, 7), (0o700, 7)]
    );
    assert_eq!(root.read("etc/app.conf"), "own");

    root.write("etc/app.conf", "edited");
    let printed = root.apply(&storage(json!({"path": "/home/app", "mode": 0o750})));
    assert!(printed.contains("Actions: none"), "{printed}");
    assert_eq!(attributes("home/app"), (0o750, 7));

    root.apply(&config(json!({})));
    assert_eq!(
        ["etc/app.conf", "home/app"].map(attributes),
        [(0o644, 7), (0o700, 7)]
    );
    assert_eq!(root.read("etc/app.conf"), "edited");
}

/// The released version made an entry with only a mode into an empty file.
#[test]
fn a_file_whose_contents_a_config_gives_up_keeps_what_others_wrote() {
    for (written, left) in [(None, "own"), (Some("newer"), "newer")] {
        let root = Root::new();
        root.write("etc/state", "own");
        root.apply(&files(["/etc/state"], ""));
        written.inspect(|text| root.write("etc/state", text));
        root.apply(&config(
            json!({"storage": {"files": [{"path": "/etc/state", "mode": 0o600}]}}),
        ));
        assert_eq!(root.read("etc/state"), left);
    }
}

#[test]
fn the_mode_of_a_file_with_hard_links_is_refused() {
    let root = Root::new();
    root.write("etc/a", "own");
    fs::hard_link(root.path("etc/a"), root.path("etc/b")).unwrap();
    let manifest = config(json!({"storage": {"files": [{"path": "/etc/a", "mode": 0o666}]}}));
    let refusal = fails(&mut root.applying(&manifest));
    assert!(
        refusal.contains("nothing was changed: /etc/a has several hard links"),
        "{refusal}"
    );
}

#[test]
fn a_unit_is_disabled_by_its_alias_and_loses_links_that_it_no_longer_asks_for() {
    let replaced = SERVICE.replace("multi-user", "graphical");
    for entry in [
        json!({"name": "ad.service", "enabled": false}),
        json!({"name": "a.service", "enabled": true, "contents": replaced}),
    ] {
        let (root, link) = Root::with_service(UNITS);
        root.link(
            &format!("{UNITS}/ad.service"),
            &format!("/{PACKAGED}/a.service"),
        );
        let before = root.snapshot();
        root.apply(&unit(entry));
        assert!(!root.path(&link).is_symlink());
        root.apply(&config(json!({})));
        assert_eq!(root.snapshot(), before);
    }
}

#[test]
fn an_empty_drop_in_is_written() {
    let (root, _) = Root::with_service(UNITS);
    root.apply(&unit(
        json!({"name": "a.service", "dropins": [{"name": "a.conf", "contents": ""}]}),
    ));
    assert_eq!(root.read(&format!("{UNITS}/a.service.d/a.conf")), "");
}

#[test]
fn what_has_no_effect_on_this_node_gets_a_note() {
    let (root, _) = Root::with_service(PACKAGED);
    root.assert_notes(
        &unit(json!({"name": "a.service", "enabled": false})),
        "`mask: true`",
    );

    root.assert_notes(
        &files(["/etc/systemd/system/b.service.d/a.conf"], "text"),
        "has no b.service",
    );

    root.write("etc/os-release", "ID=ubuntu\nID_LIKE=debian\n");
    for (path, words) in [
        ("/etc/chrony.conf", "this distribution uses /etc/chrony\n"),
        (
            "/etc/pki/ca-trust/source/anchors/a.crt",
            "uses /usr/local/share/ca-certificates",
        ),
    ] {
        root.apply(&config(json!({})));
        root.assert_notes(&files([path], "text"), words);
        root.assert_notes(&files([path], "other"), "Actions: none");
    }

    root.write(
        "etc/ssh/sshd_config.d/50-own.conf",
        "passwordauthentication yes\nPort 22\n",
    );
    root.assert_notes(
        &files(["/etc/ssh/sshd_config.d/99-a.conf"], "Port%202222%0APasswordAuthentication%20no"),
        "takes PasswordAuthentication of /etc/ssh/sshd_config.d/99-a.conf from /etc/ssh/sshd_config.d/50-own.conf;",
    );

    root.write("etc/passwd", "ada:x:7:7::/home/ada:/bin/sh\n");
    root.write("home/ada/.profile", "");
    root.write("etc/ssh/sshd_config", "AuthorizedKeysFile /etc/keys/%u\n");
    let users = json!([{"name": "ada", "sshAuthorizedKeys": ["ssh-ed25519 AAAA"]}]);
    root.assert_notes(
        &config(json!({"passwd": {"users": users}})),
        "will not log in",
    );
}

#[test]
fn the_kubelet_reads_a_user_s_drop_in_and_no_flag_shadows_a_setting() {
    let root = Root::new();
    let text = "[Service]\nExecStart=/usr/bin/kubelet --anonymous-auth=true\n";
    root.write(&format!("{PACKAGED}/kubelet.service"), text);
    root.apply(&files(
        ["/etc/kubernetes/kubelet.conf.d/60-own.conf"],
        "text",
    ));
    assert!(
        root.read(&format!("{UNITS}/kubelet.service.d/zz-refit.conf"))
            .contains("--config-dir")
    );

    let settings = json!({"authentication": {"anonymous": {"enabled": false}}});
    let refusal = fails(&mut root.applying(&for_workers(
        "KubeletConfig",
        json!({"kubeletConfig": settings}),
    )));
    assert!(refusal.contains("--anonymous-auth"), "{refusal}");
}
