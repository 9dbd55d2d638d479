//! The mounts that the guard's own files are on, or that would hide them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use refit_proto::paths::{STATE_DIR, UNIT_DIR};

use crate::{
    disk::parent,
    platform::systemd::{self, LoadState, Units},
    view::View,
};

pub const FSTAB: &str = "/etc/fstab";
const FSTAB_GENERATOR: &str = "/etc/systemd/system-generators/systemd-fstab-generator";

/// Options that any file system takes, and that the guard can run with.
const HARMLESS_OPTIONS: &str = "defaults rw exec nodev nosuid atime noatime nodiratime \
    relatime strictatime lazytime nofail";

/// All that decides what is mounted at one place.
#[derive(Default, PartialEq)]
struct Mount {
    settings: Vec<(String, String)>,
    options: BTreeSet<String>,
}

/// A mount point's unit name without its type, as `systemd-escape --path` gives it.
pub fn escape(path: &str) -> String {
    let escape = |byte: u8| match byte {
        b'/' => "-".to_owned(),
        b':' | b'_' | b'.' => char::from(byte).into(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).into(),
        _ => format!("\\x{byte:02x}"),
    };
    path.trim_matches('/').bytes().map(escape).collect()
}

/// The fields of each entry: the source, the mount point, the type and so on.
pub fn fstab(view: &View) -> Result<Vec<Vec<String>>> {
    let text = systemd::text(view, FSTAB)?;
    let lines = text.lines().filter(|line| !line.trim().starts_with('#'));
    let fields = |line: &str| line.split_whitespace().map(str::to_owned).collect();
    Ok(lines.map(fields).collect())
}

fn mount_at(units: &Units, place: &str) -> Result<Mount> {
    let view = units.view;
    let mut settings = Vec::new();
    for entry in fstab(view)? {
        let Some(point) = entry.get(1).filter(|point| point.starts_with('/')) else {
            continue;
        };
        if view.resolve(point)? == place {
            let keys = ["What", "Where", "Type", "Options"].map(str::to_owned);
            settings.extend(keys.into_iter().zip(entry));
            settings.push(("Generator".into(), systemd::text(view, FSTAB_GENERATOR)?));
            let link = view.link(FSTAB_GENERATOR)?;
            settings.extend(link.map(|target| ("Generator".to_owned(), target)));
        }
    }
    for kind in ["mount", "automount"] {
        let unit = units.load(&format!("{}.{kind}", escape(place)))?;
        let own = unit
            .settings
            .all()
            .filter(|(section, ..)| *section != "Install");
        let own = own.map(|(_, key, value)| (key.to_owned(), value.to_owned()));
        let required = units
            .required_by(&unit)?
            .into_iter()
            .map(|name| ("Requires".to_owned(), name));
        match unit.state {
            LoadState::Masked => settings.clear(),
            LoadState::Missing if settings.is_empty() => {}
            LoadState::Missing | LoadState::Present => settings.extend(own.chain(required)),
        }
    }
    let mut mount = Mount::default();
    for (key, value) in settings {
        match key.as_str() {
            "Description" | "Documentation" => {}
            "Options" => {
                let harmless = |option: &str| HARMLESS_OPTIONS.split(' ').any(|o| o == option);
                let options = value.split(',').filter(|option| !harmless(option));
                mount.options.extend(options.map(str::to_owned));
            }
            _ => mount.settings.push((key, value)),
        }
    }
    Ok(mount)
}

pub fn check(before: &View, after: &View) -> Result<()> {
    let state = &before.store.directory;
    let (program, objects) = (format!("{state}/bin"), format!("{state}/objects"));
    let needed = [
        STATE_DIR,
        &program,
        &objects,
        UNIT_DIR,
        "/etc/refit",
        "/run/refit",
        "/run/systemd",
    ];
    let (before, after) = (Units::of(before)?, Units::of(after)?);
    let mut seen = BTreeSet::new();
    for directory in needed {
        let mut place = directory;
        // These two are mounted before any unit starts.
        while !matches!(place, "" | "/" | "/run") && seen.insert(place) {
            ensure!(
                mount_at(&before, place)? == mount_at(&after, place)?,
                "the mount at {place} cannot be added, changed or removed: that could hide \
                 {directory}, which a rollback depends on; mount another directory, such as \
                 /var/lib/kubelet, or set this one up when the machine is provisioned"
            );
            place = parent(place);
        }
    }
    Ok(())
}
