//! A node's own files, and configs that between them make every kind of edit.

use refit_proto::{
    config::{Account, Entry, NodeConfig, Owner, Unit, User},
    paths::KUBELET_DROP_IN,
};

use crate::disk::{Body, Meta, Tree, parent};

/// Any service that reads this fails.
pub const POISON: &str = "poison";

pub fn write(tree: Tree, path: &str, text: &str, meta: Meta) -> anyhow::Result<()> {
    tree.make_directory(parent(path), 0o755)?;
    tree.replace(path, Body::File(text.as_bytes()), &meta)
}

pub fn install(tree: Tree) {
    let kubelet = "[Service]\nExecStart=/usr/bin/kubelet\n";
    for (path, text) in [
        ("/etc/passwd", "ada:x:7:7::/home/ada:/bin/sh\n"),
        ("/etc/shadow", "ada:!:1::::::\n"),
        ("/home/ada/.profile", ""),
        ("/lib/systemd/system/kubelet.service", kubelet),
        ("/etc/systemd/system/own.service", "[Service]\n"),
        ("/var/lib/own", ""),
    ] {
        write(tree, path, text, Meta::root(0o644)).unwrap();
    }
    let mut meta = Meta::new(0o640, 3, 4);
    meta.xattrs
        .insert("security.selinux".into(), "etc_t".into());
    write(tree, "/etc/motd", "the distribution's", meta.clone()).unwrap();
    write(tree, "/etc/issue", "the distribution's", meta).unwrap();
}

fn with(mut config: NodeConfig, path: &str, entry: Entry) -> NodeConfig {
    config.paths.insert(path.parse().unwrap(), entry);
    config
}

pub fn first() -> NodeConfig {
    let files = ["/etc/issue", "/etc/motd.d/dropped", "/etc/issue.d"];
    files.iter().fold(NodeConfig::default(), |config, path| {
        with(config, path, Entry::plain_file("1"))
    })
}

/// From [`first`], this restarts the kubelet.
pub fn restarting(setting: &str) -> NodeConfig {
    let drop_in = format!(r#"{{"contentType": "{setting}"}}"#);
    let owner = Owner {
        user: Account::Name("ada".into()),
        group: Account::Id(7),
    };
    let mut config = NodeConfig::default();
    for (path, entry) in [
        (KUBELET_DROP_IN, Entry::plain_file(drop_in)),
        ("/etc/motd", Entry::plain_file("2")),
        (
            "/etc/issue.d",
            Entry::Directory {
                mode: 0o750,
                owner: owner.clone(),
            },
        ),
        (
            "/etc/issue.d/link",
            Entry::Link {
                target: "/etc/motd".into(),
                owner,
            },
        ),
    ] {
        config = with(config, path, entry);
    }
    let user = User {
        ssh_keys: vec!["ssh-ed25519 AAAA".into()],
        password_hash: Some("$6$hash".into()),
    };
    config.users.insert("ada".into(), user);
    config
}

/// From [`first`], this reboots.
pub fn rebooting(command: &str, argument: &str) -> NodeConfig {
    let mut config = first();
    let unit = Unit {
        contents: Some(format!(
            "[Service]\nExecStart=/{command}\n[Install]\nWantedBy=a.target\n"
        )),
        enabled: Some(true),
        ..Unit::default()
    };
    let masked = Unit {
        mask: Some(true),
        ..Unit::default()
    };
    config.units.insert("new.service".parse().unwrap(), unit);
    config.units.insert("own.service".parse().unwrap(), masked);
    config.kernel_arguments = vec![argument.into()];
    config
}
