//! A config as a node keeps it: resolved, with a digest in place of every
//! file's contents. The guard is also sent its work in this form, and refuses a
//! field that it does not know.
//!
//! The parts that hold no contents have the types of the declared config. A test pins their stored form.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use refit_proto::{
    config::{
        self as declared, Attributes, Group, NodeConfig, OnChange, Owner, Package, User,
        UserAccount,
    },
    plan::reads_contents,
};
use serde::{Deserialize, Serialize};

use super::{Objects, Store, Subject};
use crate::disk::Digest;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub paths: BTreeMap<String, Entry>,
    pub units: BTreeMap<String, Unit>,
    pub users: BTreeMap<String, User>,
    pub kernel_arguments: Vec<String>,
    /// By path and name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub blocks: BTreeMap<String, BTreeMap<String, Block>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub on_change: BTreeMap<String, OnChange>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub accounts: BTreeMap<String, UserAccount>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub groups: BTreeMap<String, Group>,
    /// Those of `paths` whose contents came from a Secret.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub secrets: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub packages: BTreeMap<String, Package>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Block {
    /// `None` is a block that must not exist.
    pub text: Option<Digest>,
    pub on_change: Option<OnChange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, tag = "type", rename_all = "camelCase")]
pub enum Entry {
    File {
        contents: Digest,
        mode: u32,
        owner: Owner,
    },
    Directory {
        mode: u32,
        owner: Owner,
    },
    Link {
        target: String,
        owner: Owner,
    },
    Absent,
    Attributes(Attributes),
}

/// What is unset is left as the node has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Unit {
    pub contents: Option<Digest>,
    pub enabled: Option<bool>,
    pub mask: Option<bool>,
    /// By file name. `None` is a file that must not exist.
    pub drop_ins: BTreeMap<String, Option<Digest>>,
    /// Whether it is started and stopped with no reboot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub live: bool,
}

impl Config {
    /// Makes one entry what it is in `other`. Says whether that changed it.
    pub fn take_entry(&mut self, other: &Self, subject: &Subject) -> bool {
        fn take<T: Clone + PartialEq>(
            own: &mut BTreeMap<String, T>,
            other: &BTreeMap<String, T>,
            key: &str,
        ) -> bool {
            let before = own.remove(key);
            own.extend(other.get(key).map(|entry| (key.to_owned(), entry.clone())));
            before.as_ref() != other.get(key)
        }
        match subject {
            Subject::Path(path) => {
                self.secrets.remove(path);
                self.secrets.extend(other.secrets.get(path).cloned());
                take(&mut self.on_change, &other.on_change, path);
                take(&mut self.paths, &other.paths, path)
                    | take(&mut self.blocks, &other.blocks, path)
            }
            Subject::Package(name) => take(&mut self.packages, &other.packages, name),
            Subject::Account(name) => take(&mut self.accounts, &other.accounts, name),
            Subject::Group(name) => take(&mut self.groups, &other.groups, name),
            Subject::Unit(name) => take(&mut self.units, &other.units, name),
            Subject::User(name) => take(&mut self.users, &other.users, name),
            Subject::KubeletSetting(_) | Subject::KernelArguments => false,
        }
    }

    /// Moves the contents of a declared config into `objects`. Each type is
    /// taken apart by name, so that a new field cannot be dropped unnoticed.
    pub fn resolve(config: NodeConfig, objects: &mut Objects) -> Result<Self> {
        let NodeConfig {
            paths,
            units,
            users,
            kernel_arguments,
            blocks,
            on_change,
            accounts,
            groups,
            packages,
            extensions,
            realtime_kernel,
        } = config;
        ensure!(extensions.is_empty() && !realtime_kernel, UNRESOLVED);
        let blocks = blocks.into_iter().map(|(path, blocks)| {
            let each = blocks.into_iter();
            let each = each.map(|(name, block)| Ok((name, Block::resolve(block, objects)?)));
            Ok((path.to_string(), each.collect::<Result<_>>()?))
        });
        let (blocks, on_change) = (blocks.collect::<Result<_>>()?, on_change.into_iter());
        let (paths, units) = (paths.into_iter(), units.into_iter());
        Ok(Self {
            paths: paths
                .map(|(path, entry)| Ok((path.to_string(), Entry::resolve(entry, objects)?)))
                .collect::<Result<_>>()?,
            units: units
                .map(|(name, unit)| Ok((name.to_string(), Unit::resolve(unit, objects)?)))
                .collect::<Result<_>>()?,
            on_change: on_change
                .map(|(path, on_change)| (path.to_string(), on_change))
                .collect(),
            secrets: BTreeSet::new(),
            accounts,
            groups,
            packages,
            users,
            kernel_arguments,
            blocks,
        })
    }

    /// The config in the form that a plan compares. A digest stands in for its contents, which compares
    /// the same. Only units, and the few files whose contents decide the cost, are read.
    pub fn comparable(&self, store: &Store, pending: &Objects) -> Result<NodeConfig> {
        let mut config = NodeConfig {
            kernel_arguments: self.kernel_arguments.clone(),
            accounts: self.accounts.clone(),
            groups: self.groups.clone(),
            users: self.users.clone(),
            packages: self.packages.clone(),
            ..NodeConfig::default()
        };
        for (path, entry) in self.paths.clone() {
            let entry = match entry {
                Entry::File {
                    contents,
                    mode,
                    owner,
                } => {
                    let contents = if reads_contents(&path) {
                        store.read(&contents, pending)?.into()
                    } else {
                        contents.as_str().into()
                    };
                    declared::Entry::File {
                        contents,
                        mode,
                        owner,
                    }
                }
                Entry::Directory { mode, owner } => declared::Entry::Directory { mode, owner },
                Entry::Link { target, owner } => declared::Entry::Link { target, owner },
                Entry::Absent => declared::Entry::Absent,
                Entry::Attributes(attributes) => declared::Entry::Attributes(attributes),
            };
            config.paths.insert(path.parse()?, entry);
        }
        for (path, on_change) in &self.on_change {
            config.on_change.insert(path.parse()?, on_change.clone());
        }
        for (path, blocks) in self.blocks.clone() {
            let blocks = blocks.into_iter().map(|(name, Block { text, on_change })| {
                let text = text.map(|digest| digest.to_string());
                (
                    name,
                    declared::Block {
                        text,
                        is_template: false,
                        on_change,
                    },
                )
            });
            config.blocks.insert(path.parse()?, blocks.collect());
        }
        let text = |digest: &Option<Digest>| {
            let bytes = digest
                .as_ref()
                .map(|digest| store.read(digest, pending))
                .transpose()?;
            anyhow::Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
        };
        for (name, unit) in &self.units {
            let drop_ins = unit.drop_ins.iter();
            let drop_ins = drop_ins
                .map(|(name, digest)| Ok((name.clone(), text(digest)?.unwrap_or_default())));
            let unit = declared::Unit {
                contents: text(&unit.contents)?,
                enabled: unit.enabled,
                mask: unit.mask,
                drop_ins: drop_ins.collect::<Result<_>>()?,
                live: unit.live,
                is_template: false,
            };
            config.units.insert(name.parse()?, unit);
        }
        Ok(config)
    }

    /// Every digest that it refers to.
    pub fn contents(&self) -> impl Iterator<Item = &Digest> {
        let files = self.paths.values().filter_map(|entry| match entry {
            Entry::File { contents, .. } => Some(contents),
            _ => None,
        });
        let blocks = self.blocks.values().flat_map(BTreeMap::values);
        let units = self.units.values();
        files
            .chain(blocks.flat_map(|block| &block.text))
            .chain(units.flat_map(|unit| unit.drop_ins.values().flatten().chain(&unit.contents)))
    }
}

const UNRESOLVED: &str = "a template or a secret has no value; apply the config's sources";

impl Block {
    fn resolve(block: declared::Block, objects: &mut Objects) -> Result<Self> {
        let declared::Block {
            text,
            is_template,
            on_change,
        } = block;
        ensure!(!is_template, UNRESOLVED);
        Ok(Self {
            text: text.map(|text| objects.add(text.into_bytes())),
            on_change,
        })
    }
}

impl Entry {
    fn resolve(entry: declared::Entry, objects: &mut Objects) -> Result<Self> {
        Ok(match entry {
            declared::Entry::Unresolved { .. } => bail!(UNRESOLVED),
            declared::Entry::File {
                contents,
                mode,
                owner,
            } => Self::File {
                contents: objects.add(contents),
                mode,
                owner,
            },
            declared::Entry::Directory { mode, owner } => Self::Directory { mode, owner },
            declared::Entry::Link { target, owner } => Self::Link { target, owner },
            declared::Entry::Absent => Self::Absent,
            declared::Entry::Attributes(attributes) => Self::Attributes(attributes),
        })
    }
}

impl Unit {
    fn resolve(unit: declared::Unit, objects: &mut Objects) -> Result<Self> {
        let declared::Unit {
            contents,
            enabled,
            mask,
            drop_ins,
            live,
            is_template,
        } = unit;
        ensure!(!is_template, UNRESOLVED);
        let mut add = |text: String| objects.add(text.into_bytes());
        Ok(Self {
            contents: contents.map(&mut add),
            enabled,
            mask,
            drop_ins: drop_ins
                .into_iter()
                .map(|(name, text)| (name, Some(add(text))))
                .collect(),
            live,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Config;

    /// A config of format 2 with every field.
    fn stored() -> Value {
        let digest = "0".repeat(64);
        let owner = json!({"user": 0, "group": "adm"});
        let on_change = json!({"restart": ["a.service"], "reload": ["b.service"], "drain": true, "reboot": false});
        json!({
            "paths": {
                "/a": {"type": "file", "contents": digest, "mode": 420, "owner": owner},
                "/b": {"type": "directory", "mode": 493, "owner": owner},
                "/c": {"type": "link", "target": "/a", "owner": owner},
                "/d": {"type": "absent"},
                "/e": {"type": "attributes", "directory": false, "mode": 384, "user": "a", "group": null},
            },
            "units": {"a.service": {"contents": digest, "enabled": true, "mask": null, "dropIns": {"1.conf": null}, "live": true}},
            "users": {"a": {"sshKeys": ["ssh-ed25519 AAAA"], "passwordHash": "IQ=="}},
            "kernelArguments": ["quiet"],
            "blocks": {"/f": {"b": {"text": digest, "onChange": on_change}}},
            "onChange": {"/a": on_change},
            "accounts": {"a": {
                "uid": 1, "gecos": "A", "homeDir": "/h", "primaryGroup": "a", "groups": ["adm"],
                "shell": "/bin/sh", "noCreateHome": true, "noUserGroup": null, "system": true,
            }},
            "groups": {"a": {"gid": 1, "system": null}},
            "secrets": ["/a"],
            "packages": {"p": {"version": "1", "absent": false, "onChange": on_change}},
        })
    }

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let config: Config = serde_json::from_value(stored()).unwrap();
        assert_eq!(serde_json::to_value(config).unwrap(), stored());
    }

    #[test]
    fn an_unknown_field_is_refused_at_any_depth() {
        let places = "/paths/~1a /paths/~1a/owner /paths/~1e /units/a.service /users/a /blocks/~1f/b /onChange/~1a /accounts/a /groups/a /packages/p";
        for place in places.split(' ') {
            let mut stored = stored();
            stored.pointer_mut(place).unwrap()["unknown"] = json!(1);
            assert!(serde_json::from_value::<Config>(stored).is_err(), "{place}");
        }
    }
}
