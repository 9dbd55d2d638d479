//! A node's own files, and updates that between them have every kind of operation.

use refit_proto::{
    api::NodeDisruptionPolicy,
    config::{
        Account, Attributes, Block, Entry, NodeConfig, OnChange, Owner, Package, Unit, User,
        UserAccount,
    },
    paths::{KUBELET_DROP_IN, PROXY_DROP_IN},
};
use serde_json::{Value, json};

use super::{dpkg, server};
use crate::disk::{Body, Meta, Tree, parent};

/// Any service that reads this fails, and a kernel panics.
pub const POISON: &str = "poison";
pub const SSHD: &str = "/etc/ssh/sshd_config.d/50-a.conf";
pub const ANCHOR: &str = "/etc/pki/ca-trust/source/anchors/a.crt";
/// Stands for a reservation that the kubelet gets in a way that Refit does not know.
pub const RESERVED: &str = "/etc/default/kubelet";

/// A file that the kubelet reads, and that Refit does not know.
pub const LATENT: &str = "/etc/latent";
pub const KUBELET_PROGRAM: &str = "/usr/bin/kubelet";
pub const LIBRARIES: &str = "/etc/ld.so.conf.d/a.conf";

pub fn write(tree: Tree, path: &str, text: &str, meta: Meta) -> anyhow::Result<()> {
    tree.make_directory(parent(path), 0o755)?;
    tree.replace(path, Body::File(&mut text.as_bytes()), &meta)
}

pub fn install(tree: Tree) {
    let kubelet = "[Service]\nExecStart=/usr/bin/kubelet\n";
    for (path, text) in [
        ("/etc/passwd", "ada:x:7:7::/home/ada:/bin/sh\n"),
        ("/etc/shadow", "ada:!:1::::::\n"),
        ("/etc/group", "ada:x:7:\nadm:x:4:ada\n"),
        ("/home/ada/.profile", ""),
        ("/lib/systemd/system/kubelet.service", kubelet),
        ("/etc/systemd/system/own.service", "[Service]\n"),
        ("/etc/kubernetes/kubelet.conf", ""),
        ("/var/lib/kubelet/config.yaml", "maxPods: 110\n"),
        ("/var/lib/kubelet/instance-config.yaml", "{}"),
        ("/var/lib/kubelet/kubeadm-flags.env", ""),
        ("/etc/hosts", "the node's own"),
        ("/etc/shells", "the node's own"),
        ("/etc/profile", "the node's own"),
        ("/data/own", ""),
        ("/var/lib/own", ""),
    ] {
        write(tree, path, text, Meta::root(0o644)).unwrap();
    }
    for name in ["containerd", "sshd", "chronyd", "app", "idle"] {
        let path = format!("/lib/systemd/system/{name}.service");
        write(tree, &path, "[Service]\n", Meta::root(0o644)).unwrap();
    }
    write(
        tree,
        KUBELET_PROGRAM,
        "\x7fELF Kubernetes v1.33.0",
        Meta::root(0o755),
    )
    .unwrap();
    let mut meta = Meta::new(0o640, 3, 4);
    meta.xattrs
        .insert("security.selinux".into(), "etc_t".into());
    write(tree, "/etc/motd", "the distribution's", meta.clone()).unwrap();
    write(tree, "/etc/issue", "the distribution's", meta).unwrap();
}

pub fn policy() -> NodeDisruptionPolicy {
    let restart = |unit| json!([{"type": "Restart", "restart": {"serviceName": unit}}]);
    let policy = json!({
        "files": [
            {"path": "/etc/app.conf", "actions": restart("app.service")},
            {"path": "/etc/idle.conf", "actions": restart("idle.service")},
        ],
        "units": [
            {"name": "old.timer", "actions": restart("old.timer")},
            {"name": "new.timer", "actions": restart("new.timer")},
        ],
    });
    serde_json::from_value(policy).unwrap()
}

fn put(config: &mut NodeConfig, path: &str, entry: Entry) {
    config.paths.insert(path.parse().unwrap(), entry);
}

fn file(config: &mut NodeConfig, path: &str, text: &str) {
    put(config, path, Entry::plain_file(text));
}

fn enabled_unit(config: &mut NodeConfig, name: &str, text: &str) {
    let unit = Unit {
        contents: Some(format!("# {text}\n[Install]\nWantedBy=a.target\n")),
        enabled: Some(true),
        ..Unit::default()
    };
    config.units.insert(name.parse().unwrap(), unit);
}

/// `None` is absent.
pub fn package(config: &mut NodeConfig, name: &str, version: Option<&str>) {
    let package = Package {
        version: version.map(str::to_owned),
        absent: version.is_none(),
        on_change: None,
    };
    config.packages.insert(name.into(), package);
}

fn kubelet_setting(config: &mut NodeConfig, key: &str, value: &str) {
    let present = config.file(KUBELET_DROP_IN).unwrap_or(b"{}");
    let mut settings: Value = serde_json::from_slice(present).unwrap();
    settings[key] = value.into();
    file(config, KUBELET_DROP_IN, &settings.to_string());
}

/// The config that every simulated node starts on.
pub fn first() -> NodeConfig {
    let mut config = NodeConfig::default();
    for path in ["/etc/issue", "/etc/motd.d/dropped", "/etc/issue.d"] {
        file(&mut config, path, "1");
    }
    enabled_unit(&mut config, "old.timer", "1");
    config.accounts.insert("old".into(), UserAccount::default());
    config
}

/// One way in which an update differs from [`first`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Files,
    /// A block, a file that must not exist, and only the mode of another.
    SharedFiles,
    Libraries,
    /// A service of `spec.units`.
    LiveService,
    Logins,
    /// One account goes, one comes with a key and a password, and one changes its groups.
    Accounts,
    KubeletSetting,
    CpuManager,
    Proxy,
    Certificate,
    Sysctls,
    Sshd,
    Chrony,
    /// The file of a running service that the policy names.
    App,
    /// The same, of a service that is stopped.
    IdleApp,
    TimerAdded,
    TimerRemoved,
    UnknownFile,
    Reservation,
    Units,
    KernelArgument,
    /// A download of the next version, on a kubeadm node.
    Kubelet,
    /// A package on hold is upgraded, and brings another.
    Package,
    /// One comes and the running one goes. It needs Debian's GRUB.
    Kernel,
}

impl Change {
    pub const WITHOUT_REBOOT: [Self; 19] = [
        Self::Files,
        Self::SharedFiles,
        Self::Libraries,
        Self::LiveService,
        Self::Logins,
        Self::Accounts,
        Self::KubeletSetting,
        Self::CpuManager,
        Self::Proxy,
        Self::Certificate,
        Self::Sysctls,
        Self::Sshd,
        Self::Chrony,
        Self::App,
        Self::IdleApp,
        Self::TimerAdded,
        Self::TimerRemoved,
        Self::Kubelet,
        Self::Package,
    ];
    pub const WITH_REBOOT: [Self; 4] = [
        Self::UnknownFile,
        Self::Reservation,
        Self::Units,
        Self::KernelArgument,
    ];

    /// Whether a service or the kernel reads its text.
    pub fn can_fail(self) -> bool {
        use Change::*;
        !matches!(
            self,
            Files
                | SharedFiles
                | Libraries
                | Logins
                | Accounts
                | Sysctls
                | TimerRemoved
                | UnknownFile
        )
    }

    pub fn make(self, config: &mut NodeConfig, text: &str) {
        match self {
            Self::Files => {
                let owner = Owner {
                    user: Account::Name("ada".into()),
                    group: Account::Id(7),
                };
                config
                    .paths
                    .retain(|path, _| !path.starts_with("/etc/motd.d"));
                config.paths.remove("/etc/issue");
                file(config, "/etc/motd", text);
                let (mode, target) = (0o750, "/etc/motd".into());
                let link = Entry::Link {
                    target,
                    owner: owner.clone(),
                };
                put(config, "/etc/issue.d", Entry::Directory { mode, owner });
                put(config, "/etc/issue.d/link", link);
            }
            Self::SharedFiles => {
                let block = Block {
                    text: Some(format!("{text}\n")),
                    is_template: false,
                    on_change: None,
                };
                config
                    .blocks
                    .insert("/etc/hosts".parse().unwrap(), [("a".into(), block)].into());
                put(config, "/etc/profile", Entry::Absent);
                let mode = Attributes {
                    directory: false,
                    mode: Some(0o600),
                    user: None,
                    group: None,
                };
                put(config, "/etc/shells", Entry::Attributes(mode));
            }
            Self::Libraries => file(config, LIBRARIES, text),
            Self::LiveService => {
                enabled_unit(config, "live.service", text);
                config.units.get_mut("live.service").unwrap().live = true;
            }
            Self::Logins => {
                let user = User {
                    ssh_keys: vec!["ssh-ed25519 AAAA".into()],
                    password_hash: Some("$6$hash".into()),
                };
                config.users.insert("ada".into(), user);
            }
            Self::Accounts => {
                let member = UserAccount {
                    groups: ["new".into()].into(),
                    ..UserAccount::default()
                };
                config.accounts = [
                    ("new".into(), UserAccount::default()),
                    ("ada".into(), member),
                ]
                .into();
                let logins = User {
                    ssh_keys: vec!["ssh-ed25519 BBBB".into()],
                    password_hash: Some("$6$new".into()),
                };
                config.users.insert("new".into(), logins);
            }
            Self::KubeletSetting => kubelet_setting(config, "contentType", text),
            Self::CpuManager => kubelet_setting(config, "cpuManagerPolicy", text),
            Self::Proxy => {
                for name in ["containerd.service", "kubelet.service"] {
                    let unit = config.units.entry(name.parse().unwrap()).or_default();
                    unit.drop_ins.insert(PROXY_DROP_IN.into(), text.into());
                }
            }
            Self::Certificate => file(config, ANCHOR, text),
            Self::Sysctls => {
                let text = "vm.swappiness = 7\nnet.ipv4.conf.*.rp_filter = 2\n";
                file(config, "/etc/sysctl.d/50-a.conf", text);
            }
            Self::Sshd => file(config, SSHD, text),
            Self::Chrony => file(config, "/etc/chrony.conf", text),
            Self::App => file(config, "/etc/app.conf", text),
            Self::IdleApp => file(config, "/etc/idle.conf", text),
            Self::TimerAdded => enabled_unit(config, "new.timer", text),
            Self::TimerRemoved => drop(config.units.remove("old.timer")),
            Self::UnknownFile => file(config, "/data/file", text),
            Self::Reservation => file(config, RESERVED, text),
            Self::Units => {
                enabled_unit(config, "new.service", text);
                let masked = config.units.entry("own.service".parse().unwrap());
                masked.or_default().mask = Some(true);
            }
            Self::KernelArgument => config.kernel_arguments = vec![format!("a={text}")],
            Self::Kubelet => put(config, KUBELET_PROGRAM, server::kubelet(text)),
            Self::Package => package(config, "app", Some(text)),
            Self::Kernel => {
                package(config, dpkg::NEW_KERNEL, Some(text));
                package(config, dpkg::OLD_KERNEL, None);
            }
        }
    }
}

/// [`first`] with these changes, of which `bad` is poisoned.
pub fn with(changes: &[Change], bad: Option<Change>) -> NodeConfig {
    let mut config = first();
    for change in changes {
        change.make(&mut config, "1");
    }
    if let Some(bad) = bad {
        bad.make(&mut config, POISON);
    }
    config
}

pub fn program(text: &str) -> Entry {
    let owner = Owner {
        user: Account::Id(0),
        group: Account::Id(0),
    };
    Entry::File {
        contents: text.into(),
        mode: 0o755,
        owner,
    }
}

/// Adds a file that needs no action.
pub fn quiet_file(config: &mut NodeConfig, path: &str, text: &str) {
    file(config, path, text);
    config
        .on_change
        .insert(path.parse().unwrap(), OnChange::default());
}

/// A config whose file needs no action, though the kubelet reads it at its next start.
pub fn with_latent(text: &str) -> NodeConfig {
    let mut config = first();
    quiet_file(&mut config, LATENT, text);
    config
}

/// Some changes of all kinds. Half of the seeds reboot, and half have a bad change.
pub fn generate(dice: &mut fastrand::Rng) -> (Vec<Change>, Option<Change>) {
    let mut changes = Vec::from(Change::WITHOUT_REBOOT);
    if dice.bool() {
        changes.extend(Change::WITH_REBOOT);
    }
    dice.shuffle(&mut changes);
    changes.truncate(dice.usize(1..=changes.len()));
    let bad = changes.iter().copied().find(|change| change.can_fail());
    (changes, bad.filter(|_| dice.bool()))
}
