//! A node's config as the `spec` of a MachineConfig.

use crate::{
    api::{
        self, MachineConfigSpec, NumberOrText, PlainDownload, PlainFile, PlainPackage, PlainUnit,
        SecretKey,
    },
    config::{
        Account, Checksum, Download, Entry, HostPath, Location, NodeConfig, OnChange, Source, Unit,
        UnitName,
    },
    ignition,
    secret::SecretRef,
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
        for (name, block) in blocks {
            let (text, template) = text_or_template(block.text.clone(), block.is_template);
            files.push(PlainFile {
                block: Some(name.clone()),
                absent: block.text.is_none().then_some(true),
                text,
                template,
                ..file(path, block.on_change.as_ref())
            });
        }
    }
    for (name, unit) in rest.units.iter_mut().filter(|(_, unit)| unit.live) {
        let (text, template) = text_or_template(unit.contents.take(), unit.is_template);
        units.push(PlainUnit {
            name: name.to_string(),
            text,
            template,
            enabled: unit.enabled.take(),
        });
        (unit.live, unit.is_template) = (false, false);
    }
    rest.units.retain(|_, unit| *unit != Unit::default());
    let packages = config.packages.iter().map(|(name, package)| PlainPackage {
        name: name.clone(),
        version: package.version.clone(),
        absent: package.absent.then_some(true),
        on_change: package.on_change.as_ref().map(on_change),
    });
    MachineConfigSpec {
        files,
        units,
        packages: packages.collect(),
        extensions: config.extensions.iter().cloned().collect(),
        kernel_type: config.realtime_kernel.then(|| "realtime".to_owned()),
        config: Some(ignition::encode(&rest)),
        kernel_arguments: rest.kernel_arguments,
        ..MachineConfigSpec::default()
    }
}

fn text_or_template(text: Option<String>, is_template: bool) -> (Option<String>, Option<String>) {
    if is_template {
        (None, text)
    } else {
        (text, None)
    }
}

fn on_change(on_change: &OnChange) -> api::OnChange {
    let names = |units: &[UnitName]| units.iter().map(UnitName::to_string).collect();
    api::OnChange {
        restart: names(&on_change.restart),
        reload: names(&on_change.reload),
        drain: on_change.drain,
        reboot: on_change.reboot,
    }
}

fn file(path: &HostPath, actions: Option<&OnChange>) -> PlainFile {
    PlainFile {
        path: path.to_string(),
        on_change: actions.map(on_change),
        ..PlainFile::default()
    }
}

fn secret(SecretRef { name, key, version }: SecretRef) -> SecretKey {
    SecretKey { name, key, version }
}

fn download(download: Download) -> PlainDownload {
    let mut plain = PlainDownload {
        arch: download.arch,
        member: download.member,
        secret: download.secret.map(secret),
        ..PlainDownload::default()
    };
    match download.location {
        Location::Image(image) => plain.image = Some(image.to_string()),
        Location::Url(url) => {
            plain.url = Some(url.url);
            if let Checksum::Sha256(digits) = url.checksum {
                plain.sha256 = Some(digits);
            }
        }
    }
    plain
}

/// Merging gives `onChange` only to a file that is text.
fn whole_file(path: &HostPath, entry: &Entry, on_change: Option<&OnChange>) -> Option<PlainFile> {
    let account = |account: &Account| match account {
        Account::Id(0) => None,
        Account::Id(id) => Some(NumberOrText::Number((*id).into())),
        Account::Name(name) => Some(NumberOrText::Text(name.clone())),
    };
    let mut plain = file(path, on_change);
    let (mode, owner) = match entry {
        Entry::Absent => {
            return Some(PlainFile {
                absent: Some(true),
                ..plain
            });
        }
        Entry::File {
            contents,
            mode,
            owner,
        } if on_change.is_some() => {
            plain.text = Some(str::from_utf8(contents).ok()?.into());
            (mode, owner)
        }
        Entry::Unresolved {
            source,
            mode,
            owner,
        } => {
            match source.clone() {
                Source::Template(text) => plain.template = Some(text),
                Source::Secret(reference) => plain.secret = Some(secret(reference)),
                Source::Download(all) if Download::ignition_url(&all).is_some() => return None,
                Source::Download(all) => {
                    plain.download = Some(all.into_iter().map(download).collect())
                }
            }
            (mode, owner)
        }
        _ => return None,
    };
    Some(PlainFile {
        mode: Some(NumberOrText::Text(format!("{mode:04o}"))),
        user: account(&owner.user),
        group: account(&owner.group),
        ..plain
    })
}
