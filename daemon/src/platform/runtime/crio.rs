//! CRI-O.

use anyhow::{Result, bail};
use refit_proto::paths::CRIO_DROP_IN_PREFIX;
use toml::{Table, Value};

use super::{Runtime, settings};
use crate::{disk::parent, store::operations::PathEdit, view::View};

pub const CRIO: Runtime = Runtime {
    program: "crio",
    unit: "crio.service",
    socket: "/crio",
    images: "/var/lib/containers/storage",
    images_setting: Some(("/etc/containers/storage.conf", "storage.graphroot")),
    config: &["/etc/crio/crio.conf", "/etc/crio/crio.conf.d"],
    pull_config: &[],
    survives_upgrade: true,
};

/// The first key that both tables set, to different values.
fn overridden(ours: &Table, later: &Table) -> Option<String> {
    ours.iter()
        .find_map(|(key, value)| match (value, later.get(key)?) {
            (Value::Table(ours), Value::Table(later)) => {
                Some(format!("{key}.{}", overridden(ours, later)?))
            }
            (ours, later) => (ours != later).then(|| key.clone()),
        })
}

/// CRI-O reads its drop-ins in the order of their names, and its package has one at 10.
pub fn refuse_overridden(desired: &View, edits: &[PathEdit]) -> Result<()> {
    let paths = edits.iter().map(|edit| &edit.path);
    for path in paths.filter(|path| path.starts_with(CRIO_DROP_IN_PREFIX)) {
        let (directory, ours) = (parent(path), settings(desired, path)?);
        let others = desired.list(directory)?.into_iter();
        let others = others.map(|name| format!("{directory}/{name}"));
        // A later file of the config's own is the author's choice.
        for other in others.filter(|other| other > path && !desired.wants.contains_key(other)) {
            if let Some(key) = overridden(&ours, &settings(desired, &other)?) {
                bail!(
                    "the ContainerRuntimeConfig's {key} would have no effect, because {other} \
                     sets it too; set it with a MachineConfig, in a file whose name sorts later"
                );
            }
        }
    }
    Ok(())
}
