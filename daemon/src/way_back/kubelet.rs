//! The entries that stay after a failed boot, so that the kubelet keeps its minor version.
//! An older kubelet may be outside the control plane's version skew, and the node cannot ask.

use std::collections::BTreeMap;

use refit_proto::plan::Component;

use crate::{
    disk::file_name,
    store::{Config, Subject},
};

/// The entries that can bring the kubelet's program. `owners` has the package of each program, by path.
pub fn programs(configs: [&Config; 2], owners: &BTreeMap<String, String>) -> Vec<Subject> {
    let paths = configs.into_iter().flat_map(|config| config.paths.keys());
    let files = paths.filter(|path| file_name(path) == "kubelet" && !path.starts_with("/etc/"));
    let packages = owners
        .iter()
        .filter(|(path, _)| Component::at_path(path) == Some(Component::Kubelet));
    let packages = packages.map(|(_, name)| Subject::Package(name.clone()));
    files.cloned().map(Subject::Path).chain(packages).collect()
}

/// The entries that choose which program the kubelet's unit runs.
pub fn launch(configs: [&Config; 2], unit: &str) -> Vec<Subject> {
    let paths = configs.into_iter().flat_map(|config| config.paths.keys());
    let is_of_unit = |path: &&String| {
        path.split('/')
            .any(|part| part.trim_end_matches(".d") == unit)
    };
    let files = paths.filter(is_of_unit).cloned().map(Subject::Path);
    files.chain([Subject::Unit(unit.to_owned())]).collect()
}
