//! A node's config as Ignition 3.5.

use std::{collections::BTreeSet, io::Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Map, Value, json};

use crate::config::{
    Account, Attributes, Download, Entry, Group, NodeConfig, Owner, Source, Unit, Url, User,
    UserAccount,
};

/// A config with less content than this stays readable with `base64 -d` alone.
const COMPRESS_CONFIG_FROM: usize = 128 << 10;
/// Below this, gzip's header and the `compression` key outweigh the gain.
const COMPRESS_FILE_FROM: usize = 256;

/// All that Ignition can say. That leaves out kernel arguments, packages, blocks, `onChange`,
/// and absent and unresolved files other than the downloads that need its fields.
pub fn encode(config: &NodeConfig) -> Value {
    let contents = config.paths.keys().filter_map(|path| config.file(path));
    let compress = contents.map(<[u8]>::len).sum::<usize>() >= COMPRESS_CONFIG_FROM;
    let (mut files, mut directories, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for (path, entry) in &config.paths {
        let node = |[user, group]: [Option<&Account>; 2], own: Vec<(&str, Value)>| {
            let shared = [
                ("path", json!(path)),
                ("user", account(user)),
                ("group", account(group)),
            ];
            object(shared.into_iter().chain(own))
        };
        let replacing = |Owner { user, group }: &Owner, mut own: Vec<(&str, Value)>| {
            own.push(("overwrite", json!(true)));
            let owner = [user, group]
                .map(|account| Some(account).filter(|account| **account != Account::Id(0)));
            node(owner, own)
        };
        match entry {
            Entry::File {
                contents,
                mode,
                owner,
            } => {
                let contents = ("contents", data_source(contents, compress));
                files.push(replacing(owner, vec![contents, ("mode", json!(mode))]));
            }
            // At a first boot, `overwrite` would empty a directory that exists.
            Entry::Directory { mode, owner } => {
                let owner = [Some(&owner.user), Some(&owner.group)];
                directories.push(node(owner, vec![("mode", json!(mode))]));
            }
            Entry::Link { target, owner } => {
                links.push(replacing(owner, vec![("target", json!(target))]));
            }
            Entry::Attributes(Attributes {
                directory,
                mode,
                user,
                group,
            }) => {
                let list = if *directory {
                    &mut directories
                } else {
                    &mut files
                };
                list.push(node(
                    [user.as_ref(), group.as_ref()],
                    vec![("mode", json!(mode))],
                ));
            }
            Entry::Unresolved {
                source: Source::Download(all),
                mode,
                owner,
            } => files.extend(Download::ignition_url(all).map(|url| {
                replacing(
                    owner,
                    vec![("contents", remote_source(url)), ("mode", json!(mode))],
                )
            })),
            Entry::Absent | Entry::Unresolved { .. } => {}
        }
    }
    let storage = [
        ("files", files.into()),
        ("directories", directories.into()),
        ("links", links.into()),
    ];
    let units = config.units.iter().map(|(name, spec)| unit(name, spec));
    let names: BTreeSet<_> = config.users.keys().chain(config.accounts.keys()).collect();
    let users = names
        .into_iter()
        .map(|name| user(name, config.users.get(name), config.accounts.get(name)));
    let groups = config.groups.iter().map(|(name, spec)| group(name, spec));
    object([
        ("ignition", json!({"version": "3.5.0"})),
        ("storage", object(storage)),
        ("systemd", object([("units", units.collect())])),
        (
            "passwd",
            object([("users", users.collect()), ("groups", groups.collect())]),
        ),
    ])
}

/// A file's `contents`. With `compress`, they are gzipped where that is shorter.
pub fn data_source(bytes: &[u8], compress: bool) -> Value {
    let url = |bytes: &[u8]| format!("data:;base64,{}", STANDARD.encode(bytes));
    let worthwhile = compress && bytes.len() >= COMPRESS_FILE_FROM;
    match worthwhile.then(|| gzip(bytes)).flatten() {
        Some(packed) if packed.len() + 20 < bytes.len() => {
            json!({"source": url(&packed), "compression": "gzip"})
        }
        _ => json!({"source": url(bytes)}),
    }
}

fn remote_source(url: &Url) -> Value {
    let header = |(name, value): &(String, String)| json!({"name": name, "value": value});
    object([
        ("source", json!(url.url)),
        ("verification", json!({"hash": url.checksum.to_string()})),
        ("compression", json!(url.gzip.then_some("gzip"))),
        ("httpHeaders", url.headers.iter().map(header).collect()),
    ])
}

fn gzip(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).ok()?;
    encoder.finish().ok()
}

fn account(account: Option<&Account>) -> Value {
    match account {
        None => Value::Null,
        Some(Account::Id(id)) => json!({"id": id}),
        Some(Account::Name(name)) => json!({"name": name}),
    }
}

fn unit(name: &str, unit: &Unit) -> Value {
    let drop_in = |(name, contents)| json!({"name": name, "contents": contents});
    object([
        ("name", json!(name)),
        ("contents", json!(unit.contents)),
        ("enabled", json!(unit.enabled)),
        ("mask", json!(unit.mask)),
        ("dropins", unit.drop_ins.iter().map(drop_in).collect()),
    ])
}

fn user(name: &str, user: Option<&User>, account: Option<&UserAccount>) -> Value {
    let hash = user.and_then(|user| user.password_hash.as_deref());
    let logins = [
        ("name", json!(name)),
        ("sshAuthorizedKeys", json!(user.map(|user| &user.ssh_keys))),
        ("passwordHash", json!(hash.map(String::from_utf8_lossy))),
        ("shouldExist", json!(account.map(|_| true))),
    ];
    // An account serializes with Ignition's own keys.
    let account = json!(account);
    let members = account.as_object().into_iter().flatten();
    let members = members.map(|(key, value)| (key.as_str(), value.clone()));
    object(logins.into_iter().chain(members))
}

fn group(name: &str, Group { gid, system }: &Group) -> Value {
    object([
        ("name", json!(name)),
        ("shouldExist", json!(true)),
        ("gid", json!(gid)),
        ("system", json!(system)),
    ])
}

/// A mapping without the members that hold nothing.
fn object<'a>(members: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let filled = members.into_iter().filter(|(_, value)| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
        _ => true,
    });
    let members: Map<_, _> = filled.map(|(key, value)| (key.into(), value)).collect();
    members.into()
}
