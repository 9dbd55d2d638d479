//! A resolved config in the form that `refit_proto::plan` compares.

use anyhow::Result;
use refit_proto::{
    config::{self as declared, NodeConfig},
    plan::reads_contents,
};

use crate::{
    disk::Digest,
    store::{Account, Config, Entry, Objects, Owner, Store},
};

fn owner(Owner { user, group }: &Owner) -> declared::Owner {
    let [user, group] = [user, group].map(|account| match account {
        Account::Id(id) => declared::Account::Id(*id),
        Account::Name(name) => declared::Account::Name(name.clone()),
    });
    declared::Owner { user, group }
}

/// The config with each digest standing in for its contents, which compares the
/// same. Only the few files whose contents decide the cost are read.
pub fn outline(store: &Store, config: &Config, pending: &Objects) -> Result<NodeConfig> {
    let mut outline = NodeConfig {
        kernel_arguments: config.kernel_arguments.clone(),
        ..NodeConfig::default()
    };
    for (path, entry) in &config.paths {
        let entry = match entry {
            Entry::File {
                contents,
                mode,
                owner: of,
            } => declared::Entry::File {
                contents: match reads_contents(path) {
                    true => store.read(contents, pending)?.into(),
                    false => contents.as_str().into(),
                },
                mode: *mode,
                owner: owner(of),
            },
            Entry::Directory { mode, owner: of } => declared::Entry::Directory {
                mode: *mode,
                owner: owner(of),
            },
            Entry::Link { target, owner: of } => declared::Entry::Link {
                target: target.clone(),
                owner: owner(of),
            },
        };
        outline.paths.insert(path.parse()?, entry);
    }
    for (name, unit) in &config.units {
        let text = |digest: &Option<Digest>| digest.as_ref().map(Digest::to_string);
        let drop_ins = unit.drop_ins.iter();
        let drop_ins =
            drop_ins.map(|(name, digest)| (name.clone(), text(digest).unwrap_or_default()));
        let unit = declared::Unit {
            contents: text(&unit.contents),
            enabled: unit.enabled,
            mask: unit.mask,
            drop_ins: drop_ins.collect(),
        };
        outline.units.insert(name.parse()?, unit);
    }
    for (name, user) in &config.users {
        let user = declared::User {
            ssh_keys: user.ssh_keys.clone(),
            password_hash: user.password_hash.clone(),
        };
        outline.users.insert(name.clone(), user);
    }
    Ok(outline)
}
