//! A config as a node keeps it: resolved, with a digest in place of every
//! file's contents. The guard is also sent its work in this form, and refuses a
//! field that it does not know.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use refit_proto::config::{self as declared, Bytes, NodeConfig};
use serde::{Deserialize, Serialize};

use super::{Group, Objects, Package, Subject, UserAccount};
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
#[serde(deny_unknown_fields)]
pub struct OnChange {
    pub restart: Vec<String>,
    pub reload: Vec<String>,
    pub drain: bool,
    pub reboot: bool,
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
    /// A file or directory of which all else stays as the node has it.
    Attributes {
        directory: bool,
        mode: Option<u32>,
        user: Option<Account>,
        group: Option<Account>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Owner {
    pub user: Account,
    pub group: Account,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Account {
    Id(u32),
    Name(String),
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct User {
    pub ssh_keys: Vec<String>,
    pub password_hash: Option<Bytes>,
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
        let (paths, units, users) = (paths.into_iter(), units.into_iter(), users.into_iter());
        Ok(Self {
            paths: paths
                .map(|(path, entry)| Ok((path.to_string(), Entry::resolve(entry, objects)?)))
                .collect::<Result<_>>()?,
            units: units
                .map(|(name, unit)| Ok((name.to_string(), Unit::resolve(unit, objects)?)))
                .collect::<Result<_>>()?,
            accounts: accounts
                .into_iter()
                .map(|(name, it)| (name, it.into()))
                .collect(),
            groups: groups
                .into_iter()
                .map(|(name, it)| (name, it.into()))
                .collect(),
            secrets: BTreeSet::new(),
            packages: packages
                .into_iter()
                .map(|(name, it)| (name, it.into()))
                .collect(),
            users: users.map(|(name, user)| (name, user.into())).collect(),
            kernel_arguments,
            blocks,
            on_change: on_change
                .map(|(path, it)| (path.to_string(), it.into()))
                .collect(),
        })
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
            on_change: on_change.map(Into::into),
        })
    }
}

impl From<declared::OnChange> for OnChange {
    fn from(on_change: declared::OnChange) -> Self {
        let declared::OnChange {
            restart,
            reload,
            drain,
            reboot,
        } = on_change;
        let [restart, reload] =
            [restart, reload].map(|units| units.iter().map(ToString::to_string).collect());
        Self {
            restart,
            reload,
            drain,
            reboot,
        }
    }
}

impl From<declared::Package> for Package {
    fn from(package: declared::Package) -> Self {
        let declared::Package {
            version,
            absent,
            on_change,
        } = package;
        Self {
            version,
            absent,
            on_change: on_change.map(Into::into),
        }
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
                owner: owner.into(),
            },
            declared::Entry::Directory { mode, owner } => Self::Directory {
                mode,
                owner: owner.into(),
            },
            declared::Entry::Link { target, owner } => Self::Link {
                target,
                owner: owner.into(),
            },
            declared::Entry::Absent => Self::Absent,
            declared::Entry::Attributes(declared::Attributes {
                directory,
                mode,
                user,
                group,
            }) => Self::Attributes {
                directory,
                mode,
                user: user.map(Into::into),
                group: group.map(Into::into),
            },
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

impl From<declared::Account> for Account {
    fn from(account: declared::Account) -> Self {
        match account {
            declared::Account::Id(id) => Self::Id(id),
            declared::Account::Name(name) => Self::Name(name),
        }
    }
}

impl From<declared::Owner> for Owner {
    fn from(declared::Owner { user, group }: declared::Owner) -> Self {
        let (user, group) = (user.into(), group.into());
        Self { user, group }
    }
}

impl From<declared::User> for User {
    fn from(user: declared::User) -> Self {
        let declared::User {
            ssh_keys,
            password_hash,
        } = user;
        Self {
            ssh_keys,
            password_hash,
        }
    }
}
