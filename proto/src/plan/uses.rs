//! Which units use which files.

use std::collections::{BTreeMap, BTreeSet};

use super::{unit_of_file, units};
use crate::{
    config::{HostPath, NodeConfig, UnitName},
    paths,
    unit_file::Settings,
};

/// By what they are called in a unit, the units that name a program or an environment file.
#[derive(Clone, Debug, Default)]
pub struct Uses {
    commands: BTreeMap<String, BTreeSet<UnitName>>,
    environments: BTreeMap<String, BTreeSet<UnitName>>,
}

impl Uses {
    pub(crate) fn by_units_of<'a>(configs: impl IntoIterator<Item = &'a NodeConfig>) -> Self {
        let mut uses = Self::default();
        for config in configs {
            let of_files = config.paths.keys().filter_map(|path| unit_of_file(path));
            for name in config
                .units
                .keys()
                .cloned()
                .chain(of_files)
                .collect::<BTreeSet<_>>()
            {
                uses.add(&name, &units::settings(config, &name));
            }
        }
        uses
    }

    pub(crate) fn is_environment(&self, path: &str) -> bool {
        self.environments.contains_key(path)
    }

    pub fn add(&mut self, unit: &UnitName, settings: &Settings) {
        for word in settings.command_words() {
            let units = self.commands.entry(word.to_owned()).or_default();
            units.insert(unit.clone());
        }
        for path in settings.environment_files() {
            let units = self.environments.entry(path.to_owned()).or_default();
            units.insert(unit.clone());
        }
    }

    pub(super) fn of(&self, path: &HostPath, is_program: bool) -> Vec<UnitName> {
        let is_in_path = path
            .parent()
            .is_some_and(|directory| paths::is_program_directory(&directory));
        let names = [
            is_program.then_some(&**path),
            is_in_path.then(|| path.file_name()),
        ];
        let running = names
            .into_iter()
            .flatten()
            .map(|name| self.commands.get(name));
        let all = running.chain([self.environments.get(&**path)]);
        all.flatten().flatten().cloned().collect()
    }
}
