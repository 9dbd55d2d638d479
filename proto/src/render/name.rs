//! The name of a rendered config: a hash of its meaning.
//!
//! A changed name rolls a whole fleet, so this form is frozen. It is a run of
//! records, each a tag and a value with their lengths. What is unset has no
//! record, so a later field with a new tag leaves every present name as it is.

use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use crate::config::{Account, Entry, NodeConfig, Owner, Unit, User};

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

    fn owner(&mut self, Owner { user, group }: &Owner) {
        for account in [user, group] {
            match account {
                Account::Id(id) => self.put("owner-id", id.to_be_bytes()),
                Account::Name(name) => self.put("owner-name", name),
            }
        }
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
        }
    }

    pub fn unit(&mut self, name: &str, unit: &Unit) {
        let Unit {
            contents,
            enabled,
            mask,
            drop_ins,
        } = unit;
        self.put("unit", name);
        if let Some(contents) = contents {
            self.put("contents", contents);
        }
        self.flag("enabled", *enabled);
        self.flag("mask", *mask);
        for (name, contents) in drop_ins {
            self.put("drop-in", name);
            self.put("contents", contents);
        }
    }

    pub fn user(&mut self, name: &str, user: &User) {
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

/// `rendered-<pool>-<32 hex digits>`.
pub fn rendered_name(pool: &str, config: &NodeConfig) -> String {
    // Spelt out in full, so that a new field does not compile until it is hashed.
    let NodeConfig {
        paths,
        units,
        users,
        kernel_arguments,
    } = config;
    let mut records = Records::default();
    for (path, entry) in paths {
        records.path(path, entry);
    }
    for (name, unit) in units {
        records.unit(name, unit);
    }
    for (name, user) in users {
        records.user(name, user);
    }
    for argument in kernel_arguments {
        records.put("kernel-argument", argument);
    }
    let digest = records.0.finalize();
    format!("rendered-{pool}-{}", hex::encode(&digest[..16]))
}

/// Whether the names show that moving from a config, or from the empty one, to
/// another changes nothing. The configs themselves may have been deleted.
pub fn changes_nothing(from: Option<&str>, to: &str) -> bool {
    static EMPTY: LazyLock<String> = LazyLock::new(|| rendered_name("", &NodeConfig::default()));
    let from = from.unwrap_or(&EMPTY);
    from == to || hash_in(from).is_some_and(|hash| Some(hash) == hash_in(to))
}

fn hash_in(name: &str) -> Option<&str> {
    let (_, hash) = name.strip_prefix("rendered-")?.rsplit_once('-')?;
    (hash.len() == 32).then_some(hash)
}
