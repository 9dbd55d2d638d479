//! The name of a rendered config: a hash of its meaning.
//!
//! A changed name rolls a whole fleet, so this form is frozen. It is a run of
//! records, each a tag and a value with their lengths. What is unset has no
//! record, so a later field with a new tag leaves every present name as it is.

use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use crate::{
    config::{
        Account, Attributes, Block, Download, Entry, Group, Location, NodeConfig, OnChange, Owner,
        Package, Source, Unit, Url, User, UserAccount,
    },
    node::{config_name, template_hash},
    secret::SecretRef,
};

#[derive(Default)]
pub(super) struct Records(pub Sha256);

impl Records {
    pub fn put(&mut self, tag: &str, value: impl AsRef<[u8]>) {
        for part in [tag.as_bytes(), value.as_ref()] {
            self.0.update((part.len() as u64).to_be_bytes());
            self.0.update(part);
        }
    }

    fn flag(&mut self, tag: &str, value: Option<bool>) {
        if let Some(value) = value {
            self.put(tag, [u8::from(value)]);
        }
    }

    fn text(&mut self, tag: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.put(tag, value.to_string());
        }
    }

    fn user_account(&mut self, name: &str, account: &UserAccount) {
        let UserAccount {
            uid,
            gecos,
            home_dir,
            primary_group,
            groups,
            shell,
            no_create_home,
            no_user_group,
            system,
        } = account;
        self.put("account", name);
        self.text("uid", *uid);
        self.text("gecos", gecos.as_ref());
        self.text("home", home_dir.as_ref());
        self.text("primary-group", primary_group.as_ref());
        groups.iter().for_each(|group| self.put("member-of", group));
        self.text("shell", shell.as_ref());
        self.flag("no-create-home", *no_create_home);
        self.flag("no-user-group", *no_user_group);
        self.flag("system", *system);
    }

    fn group(&mut self, name: &str, Group { gid, system }: &Group) {
        self.put("group", name);
        self.text("gid", *gid);
        self.flag("system", *system);
    }

    fn account(&mut self, role: &str, account: &Account) {
        match account {
            Account::Id(id) => self.put(&format!("{role}-id"), id.to_be_bytes()),
            Account::Name(name) => self.put(&format!("{role}-name"), name),
        }
    }

    fn owner(&mut self, Owner { user, group }: &Owner) {
        self.account("owner", user);
        self.account("owner", group);
    }

    fn attributes(&mut self, path: &str, attributes: &Attributes) {
        let Attributes {
            directory,
            mode,
            user,
            group,
        } = attributes;
        self.put("attributes", path);
        self.flag("directory", Some(*directory));
        if let Some(mode) = mode {
            self.put("mode", mode.to_be_bytes());
        }
        user.iter().for_each(|user| self.account("user", user));
        group.iter().for_each(|group| self.account("group", group));
    }

    fn on_change(&mut self, path: &str, on_change: &OnChange) {
        let OnChange {
            restart,
            reload,
            drain,
            reboot,
        } = on_change;
        self.put("on-change", path);
        restart.iter().for_each(|unit| self.put("restart", &**unit));
        reload.iter().for_each(|unit| self.put("reload", &**unit));
        self.flag("drain", drain.then_some(true));
        self.flag("reboot", reboot.then_some(true));
    }

    fn block(&mut self, path: &str, name: &str, block: &Block) {
        let Block {
            text,
            is_template,
            on_change,
        } = block;
        self.put("block", path);
        self.put("name", name);
        self.flag("template", is_template.then_some(true));
        self.text("contents", text.as_ref());
        if let Some(on_change) = on_change {
            self.on_change("", on_change);
        }
    }

    fn secret(&mut self, SecretRef { name, key, version }: &SecretRef) {
        self.put("secret", name);
        self.put("key", key);
        self.text("version", version.as_ref());
    }

    fn download(&mut self, download: &Download) {
        let Download {
            arch,
            location,
            member,
            secret,
        } = download;
        self.put("download", arch.as_deref().unwrap_or_default());
        match location {
            Location::Image(image) => self.put("image", image.to_string()),
            Location::Url(Url {
                url,
                checksum,
                gzip,
                headers,
            }) => {
                self.put("url", url);
                self.put("checksum", checksum.to_string());
                self.flag("gzip", gzip.then_some(true));
                for (name, value) in headers {
                    self.put("header", format!("{name}:{value}"));
                }
            }
        }
        self.text("member", member.as_ref());
        secret.iter().for_each(|secret| self.secret(secret));
    }

    fn package(&mut self, name: &str, package: &Package) {
        let Package {
            version,
            absent,
            on_change,
        } = package;
        self.put("package", name);
        self.text("version", version.as_ref());
        self.flag("absent", absent.then_some(true));
        on_change
            .iter()
            .for_each(|actions| self.on_change("", actions));
    }

    pub fn path(&mut self, path: &str, entry: &Entry) {
        match entry {
            Entry::File {
                contents,
                mode,
                owner,
            } => {
                self.put("file", path);
                self.put("contents", &**contents);
                self.put("mode", mode.to_be_bytes());
                self.owner(owner);
            }
            Entry::Directory { mode, owner } => {
                self.put("directory", path);
                self.put("mode", mode.to_be_bytes());
                self.owner(owner);
            }
            Entry::Link { target, owner } => {
                self.put("link", path);
                self.put("target", target);
                self.owner(owner);
            }
            Entry::Unresolved {
                source,
                mode,
                owner,
            } => {
                self.put("unresolved", path);
                match source {
                    Source::Template(text) => self.put("template", text),
                    Source::Secret(secret) => self.secret(secret),
                    Source::Download(all) => {
                        all.iter().for_each(|download| self.download(download))
                    }
                }
                self.put("mode", mode.to_be_bytes());
                self.owner(owner);
            }
            Entry::Absent => self.put("absent", path),
            Entry::Attributes(attributes) => self.attributes(path, attributes),
        }
    }

    fn unit(&mut self, name: &str, unit: &Unit) {
        let Unit {
            contents,
            enabled,
            mask,
            drop_ins,
            live,
            is_template,
        } = unit;
        self.put("unit", name);
        self.text("contents", contents.as_ref());
        self.flag("enabled", *enabled);
        self.flag("mask", *mask);
        self.flag("live", live.then_some(true));
        self.flag("template", is_template.then_some(true));
        for (name, contents) in drop_ins {
            self.put("drop-in", name);
            // Without this, the records say that the file must not exist.
            self.flag("empty", contents.is_empty().then_some(true));
            self.put("contents", contents);
        }
    }

    fn user(&mut self, name: &str, user: &User) {
        let User {
            ssh_keys,
            password_hash,
        } = user;
        self.put("user", name);
        for key in ssh_keys {
            self.put("ssh-key", key);
        }
        if let Some(hash) = password_hash {
            self.put("password-hash", &**hash);
        }
    }
}

/// Hands over the writer of each part that counts alike in a name and in [`Parts`](super::Parts).
pub(super) fn each_common_part(config: &NodeConfig, mut part: impl FnMut(&dyn Fn(&mut Records))) {
    // Spelt out in full, so that a new field does not compile until it is hashed.
    let NodeConfig {
        paths: _,
        units,
        users,
        kernel_arguments,
        blocks,
        on_change,
        accounts,
        groups,
        packages,
        extensions,
        realtime_kernel: _,
    } = config;
    for (name, unit) in units {
        part(&|records| records.unit(name, unit));
    }
    for (name, user) in users {
        part(&|records| records.user(name, user));
    }
    for argument in kernel_arguments {
        part(&|records| records.put("kernel-argument", argument));
    }
    for (path, blocks) in blocks {
        for (name, block) in blocks {
            part(&|records| records.block(path, name, block));
        }
    }
    for (path, on_change) in on_change {
        part(&|records| records.on_change(path, on_change));
    }
    for (name, account) in accounts {
        part(&|records| records.user_account(name, account));
    }
    for (name, group) in groups {
        part(&|records| records.group(name, group));
    }
    for (name, package) in packages {
        part(&|records| records.package(name, package));
    }
    for name in extensions {
        part(&|records| records.put("extension", name));
    }
}

/// `rendered-<pool>-<32 hex digits>`.
pub fn rendered_name(pool: &str, config: &NodeConfig) -> String {
    let mut records = Records::default();
    for (path, entry) in &config.paths {
        records.path(path, entry);
    }
    each_common_part(config, |write| write(&mut records));
    records.flag("realtime-kernel", config.realtime_kernel.then_some(true));
    let digest = records.0.finalize();
    format!("rendered-{pool}-{}", hex::encode(&digest[..16]))
}

/// Whether the names show that moving from a config, or from the empty one, to
/// another changes nothing. The configs themselves may have been deleted.
pub fn changes_nothing(from: Option<&str>, to: &str) -> bool {
    static EMPTY: LazyLock<String> = LazyLock::new(|| rendered_name("", &NodeConfig::default()));
    let from = from.unwrap_or(&EMPTY);
    let is_same_meaning = hash_in(from).is_some_and(|hash| Some(hash) == hash_in(to));
    from == to || is_same_meaning && template_hash(from) == template_hash(to)
}

fn hash_in(name: &str) -> Option<&str> {
    let (_, hash) = config_name(name)
        .strip_prefix("rendered-")?
        .rsplit_once('-')?;
    (hash.len() == 32).then_some(hash)
}
