//! One change as lines for people to read, with secrets left out.

use std::collections::{BTreeMap, BTreeSet};

use refit_proto::{
    config::{
        Account, Attributes, Download, Entry, HostPath, Location, NodeConfig, OnChange, Package,
        Source, Unit, User,
    },
    paths::PROXY_DROP_IN,
    plan::{Change, Preview, Subject, kubelet_settings},
};
use refit_support::diff;
use serde_json::Value;

use super::report::ChangeReport;
use crate::layout;

pub struct Differ<'a> {
    configs: [&'a NodeConfig; 2],
    settings: [BTreeMap<String, Value>; 2],
    show_secrets: bool,
}

#[derive(Default)]
struct Diff {
    lines: Vec<String>,
    hidden: bool,
}

impl<'a> Differ<'a> {
    pub fn new(old: &'a NodeConfig, new: &'a NodeConfig, show_secrets: bool) -> Self {
        Self {
            configs: [old, new],
            settings: [old, new].map(kubelet_settings),
            show_secrets,
        }
    }

    pub fn describe_all(&self, preview: &Preview) -> Vec<ChangeReport> {
        let describe = |change: &Change| ChangeReport {
            software: preview.software.get(&change.subject).copied(),
            ..self.describe(change)
        };
        preview.plan.changes.iter().map(describe).collect()
    }

    pub fn describe(&self, change: &Change) -> ChangeReport {
        let mut diff = Diff::default();
        match &change.subject {
            Subject::Path(path) => self.path(path, &mut diff),
            Subject::Unit(name) => {
                let units = self
                    .configs
                    .map(|c| c.units.get(name).cloned().unwrap_or_default());
                self.unit(&units, &mut diff);
            }
            Subject::User(name) => {
                let users = self
                    .configs
                    .map(|c| c.users.get(name).cloned().unwrap_or_default());
                self.user(&users, &mut diff);
            }
            Subject::Account(name) => diff.list(self.configs.map(|c| fields(c.accounts.get(name)))),
            Subject::Group(name) => diff.list(self.configs.map(|c| fields(c.groups.get(name)))),
            // Its headers authenticate the kubelet.
            Subject::KubeletSetting(key) if key == "staticPodURLHeader" && !self.show_secrets => {
                diff.hide("the value");
            }
            Subject::KubeletSetting(key) => {
                diff.list(
                    self.settings
                        .each_ref()
                        .map(|all| leaves(key, all.get(key))),
                );
            }
            Subject::Package(name) => {
                let packages = self.configs.map(|c| c.packages.get(name));
                diff.values(packages.map(|entry| entry.map(package)));
                diff.values(packages.map(|entry| entry?.on_change.as_ref().map(on_change)));
            }
            Subject::Extension(_) | Subject::KernelType => {}
            Subject::KernelArguments => diff.list(self.configs.map(|c| c.kernel_arguments.clone())),
        }
        ChangeReport {
            subject: change.subject.clone(),
            kind: change.kind,
            software: None,
            action: change.disruption(),
            hidden: diff.hidden,
            diff: diff.lines,
        }
    }

    fn path(&self, path: &HostPath, diff: &mut Diff) {
        diff.values(
            self.configs
                .map(|config| config.paths.get(path).map(attributes)),
        );
        diff.list(self.configs.map(|config| {
            let own = config.downloads().filter(|(other, _)| *other == path);
            own.flat_map(|(_, all)| all).map(download).collect()
        }));
        let secret = self.configs.iter().any(|config| is_private(config, path));
        let contents = self.configs.map(|config| match config.paths.get(path) {
            Some(Entry::Unresolved {
                source: Source::Template(text),
                ..
            }) => text.as_bytes(),
            _ => config.file(path).unwrap_or_default(),
        });
        diff.contents(contents, secret && !self.show_secrets);
        diff.values(
            self.configs
                .map(|config| config.on_change.get(path).map(on_change)),
        );
        let files = self.configs.map(|config| config.blocks.get(path));
        for name in files
            .iter()
            .flatten()
            .flat_map(|all| all.keys())
            .collect::<BTreeSet<_>>()
        {
            let blocks = files.map(|all| all?.get(name));
            if blocks[0] != blocks[1] {
                diff.lines.push(format!("# block {name}"));
                diff.values(blocks.map(|block| block?.text.is_none().then(|| "absent".to_owned())));
                let texts = blocks.map(|block| {
                    block
                        .and_then(|block| block.text.as_deref())
                        .unwrap_or_default()
                });
                diff.contents(texts.map(str::as_bytes), secret && !self.show_secrets);
                diff.values(blocks.map(|block| block?.on_change.as_ref().map(on_change)));
            }
        }
    }

    fn unit(&self, units: &[Unit; 2], diff: &mut Diff) {
        let units = units.each_ref();
        diff.values(units.map(|unit| unit.enabled.map(|on| format!("enabled: {on}"))));
        diff.values(units.map(|unit| unit.mask.map(|on| format!("mask: {on}"))));
        diff.contents(
            units.map(|unit| unit.contents.as_deref().unwrap_or_default().as_bytes()),
            false,
        );
        let names: BTreeSet<_> = units.iter().flat_map(|unit| unit.drop_ins.keys()).collect();
        for name in names {
            let texts = units.map(|unit| unit.drop_ins.get(name));
            if texts[0] != texts[1] {
                let has_password =
                    name == PROXY_DROP_IN && texts.iter().flatten().any(|t| t.contains('@'));
                diff.lines.push(format!("# drop-in {name}"));
                let texts = texts.map(|text| text.map_or(&[][..], String::as_bytes));
                diff.contents(texts, has_password && !self.show_secrets);
            }
        }
    }

    fn user(&self, users: &[User; 2], diff: &mut Diff) {
        let users = users.each_ref();
        diff.list(users.map(|user| user.ssh_keys.clone()));
        let hashes = users.map(|user| user.password_hash.as_deref().map(String::from_utf8_lossy));
        if self.show_secrets {
            diff.values(hashes.map(|hash| hash.map(|hash| format!("passwordHash: {hash}"))));
        } else if hashes[0] != hashes[1] {
            diff.hide("the password hash");
        }
    }
}

impl Diff {
    fn hide(&mut self, what: &str) {
        self.hidden = true;
        self.lines.push(format!(
            "# a change to {what} is hidden; --show-secrets shows it"
        ));
    }

    fn values(&mut self, [old, new]: [Option<String>; 2]) {
        if old != new {
            self.lines.extend(old.map(|old| format!("-{old}")));
            self.lines.extend(new.map(|new| format!("+{new}")));
        }
    }

    fn list(&mut self, lists: [Vec<String>; 2]) {
        let [old, new] = lists.map(|list| layout::join(&list));
        self.lines.extend(diff::lines(&old, &new, false));
    }

    fn contents(&mut self, [old, new]: [&[u8]; 2], secret: bool) {
        if old == new {
            return;
        } else if secret {
            return self.hide("the contents");
        }
        match [old, new].map(diff::readable) {
            [Some(old), Some(new)] => self.lines.extend(diff::lines(old, new, true)),
            _ => {
                let (old, new) = (old.len(), new.len());
                self.lines.push(format!(
                    "# binary or large contents change, from {old} to {new} bytes"
                ));
            }
        }
    }
}

/// Whether others cannot read the file, by its own mode or a directory's above it.
fn is_private(config: &NodeConfig, path: &HostPath) -> bool {
    let mut lineage = std::iter::successors(Some(path.clone()), HostPath::parent);
    lineage.any(|path| {
        let entry = config.paths.get(&path);
        match entry.and_then(|entry| Some((entry.mode()?, entry.is_directory()))) {
            Some((mode, true)) => mode & 0o001 == 0,
            Some((mode, false)) => mode & 0o004 == 0,
            None => path.file_name() == "root" && path.parent().is_none(),
        }
    })
}

fn account(account: &Account) -> String {
    match account {
        Account::Id(0) => "root".to_owned(),
        Account::Id(id) => id.to_string(),
        Account::Name(name) => name.clone(),
    }
}

fn attributes(entry: &Entry) -> String {
    let (what, owner) = match entry {
        Entry::File { mode, owner, .. } => (format!("file, mode {mode:04o}"), owner),
        Entry::Directory { mode, owner } => (format!("directory, mode {mode:04o}"), owner),
        Entry::Unresolved {
            source: Source::Template(_),
            mode,
            owner,
        } => (format!("template, mode {mode:04o}"), owner),
        Entry::Unresolved {
            source: Source::Secret(secret),
            mode,
            owner,
        } => {
            let version = secret
                .version
                .as_ref()
                .map(|version| format!(" (version {version})"));
            (
                format!("{secret}{}, mode {mode:04o}", version.unwrap_or_default()),
                owner,
            )
        }
        Entry::Unresolved {
            source: Source::Download(_),
            mode,
            owner,
        } => (format!("download, mode {mode:04o}"), owner),
        Entry::Link { target, owner } => (format!("link to {target}"), owner),
        Entry::Absent => return "absent".to_owned(),
        Entry::Attributes(Attributes {
            directory,
            mode,
            user,
            group,
        }) => {
            let parts = [
                Some(
                    if *directory {
                        "directory"
                    } else {
                        "file with the node's contents"
                    }
                    .to_owned(),
                ),
                mode.map(|mode| format!("mode {mode:04o}")),
                user.as_ref().map(|user| format!("user {}", account(user))),
                group
                    .as_ref()
                    .map(|group| format!("group {}", account(group))),
            ];
            return parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        }
    };
    let [user, group] = [&owner.user, &owner.group].map(account);
    format!("{what}, owner {user}:{group}")
}

fn package(package: &Package) -> String {
    match &package.version {
        Some(version) => format!("version {version}"),
        None if package.absent => "absent".to_owned(),
        None => "any version".to_owned(),
    }
}

fn download(download: &Download) -> String {
    let mut line: String = download
        .arch
        .iter()
        .map(|arch| format!("{arch}: "))
        .collect();
    line.extend(download.member.iter().map(|member| format!("{member} in ")));
    line += &download.location.to_string();
    if let Location::Url(url) = &download.location {
        line += &format!(", {}", url.checksum);
    }
    line.extend(
        download
            .secret
            .iter()
            .map(|secret| format!(", with the {secret}")),
    );
    line
}

fn on_change(asked: &OnChange) -> String {
    let mut steps = Vec::from_iter(asked.drain.then(|| "drain".to_owned()));
    steps.extend(asked.restart.iter().map(|unit| format!("restart {unit}")));
    steps.extend(asked.reload.iter().map(|unit| format!("reload {unit}")));
    steps.extend(asked.reboot.then(|| "reboot".to_owned()));
    if steps.is_empty() {
        "onChange: nothing".to_owned()
    } else {
        format!("onChange: {}", steps.join(", "))
    }
}

/// A line for each field of an account or a group that is set.
fn fields(entry: Option<&impl serde::Serialize>) -> Vec<String> {
    let Ok(Value::Object(fields)) = serde_json::to_value(entry) else {
        return Vec::new();
    };
    let set = fields.iter().filter(|(_, value)| {
        !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
    });
    set.map(|(key, value)| format!("{key}: {value}")).collect()
}

/// A line for each value at or below a setting: `systemReserved.memory: "1Gi"`.
fn leaves(key: &str, value: Option<&Value>) -> Vec<String> {
    match value {
        None => Vec::new(),
        Some(Value::Object(members)) => {
            let each = members.iter();
            each.flat_map(|(inner, value)| leaves(&format!("{key}.{inner}"), Some(value)))
                .collect()
        }
        Some(value) => vec![format!("{key}: {value}")],
    }
}
