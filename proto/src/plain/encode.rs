//! A node's config as the `spec` of a MachineConfig.

use crate::{
    api::{self, MachineConfigSpec, NumberOrText, PlainFile, PlainUnit},
    config::{Account, Entry, HostPath, NodeConfig, OnChange, Unit, UnitName},
    ignition,
};

/// Only what Ignition cannot say goes into `files` and `units`. So one meaning has
/// one form, and a config that needs no new field suits every daemon.
pub fn encode(config: &NodeConfig) -> MachineConfigSpec {
    let (mut rest, mut files, mut units) = (config.clone(), Vec::new(), Vec::new());
    rest.paths.retain(|path, entry| {
        let plain = whole_file(path, entry, config.on_change.get(path));
        let stays = plain.is_none();
        files.extend(plain);
        stays
    });
    for (path, blocks) in &config.blocks {
        files.extend(blocks.iter().map(|(name, block)| PlainFile {
            block: Some(name.clone()),
            ..file(path, block.text.clone(), block.on_change.as_ref())
        }));
    }
    for (name, unit) in rest.units.iter_mut().filter(|(_, unit)| unit.live) {
        units.push(PlainUnit {
            name: name.to_string(),
            text: unit.contents.take(),
            enabled: unit.enabled.take(),
        });
        unit.live = false;
    }
    rest.units.retain(|_, unit| *unit != Unit::default());
    MachineConfigSpec {
        files,
        units,
        config: Some(ignition::encode(&rest)),
        kernel_arguments: rest.kernel_arguments,
        ..MachineConfigSpec::default()
    }
}

fn file(path: &HostPath, text: Option<String>, on_change: Option<&OnChange>) -> PlainFile {
    let names = |units: &[UnitName]| units.iter().map(UnitName::to_string).collect();
    PlainFile {
        path: path.to_string(),
        absent: text.is_none().then_some(true),
        text,
        on_change: on_change.map(|on_change| api::OnChange {
            restart: names(&on_change.restart),
            reload: names(&on_change.reload),
            drain: on_change.drain,
            reboot: on_change.reboot,
        }),
        ..PlainFile::default()
    }
}

/// Merging gives `onChange` only to a file that is text.
fn whole_file(path: &HostPath, entry: &Entry, on_change: Option<&OnChange>) -> Option<PlainFile> {
    let account = |account: &Account| match account {
        Account::Id(0) => None,
        Account::Id(id) => Some(NumberOrText::Number((*id).into())),
        Account::Name(name) => Some(NumberOrText::Text(name.clone())),
    };
    match entry {
        Entry::Absent => Some(file(path, None, on_change)),
        Entry::File {
            contents,
            mode,
            owner,
        } if on_change.is_some() => Some(PlainFile {
            mode: Some(NumberOrText::Text(format!("{mode:04o}"))),
            user: account(&owner.user),
            group: account(&owner.group),
            ..file(path, Some(str::from_utf8(contents).ok()?.into()), on_change)
        }),
        _ => None,
    }
}
