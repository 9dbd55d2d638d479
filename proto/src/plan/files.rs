//! What a change of a path costs: its `onChange`, or the policy, or the table,
//! or what the units that use it cost, or else a reboot.

use super::{
    Action, Comparison, Component, Cost, differences,
    policy::{from_on_change, from_policy},
    software::is_same_download,
    table::{self, Rule},
    units,
};
use crate::{
    config::{Entry, HostPath, OnChange, UnitName},
    paths::{self, AUTO_SIZING, KUBELET_DROP_IN, UNIT_DIR, is_within},
    unread,
};

const UNKNOWN: &str = "Refit does not know what reads it; in spec.files give it `onChange: {}`, \
    or the units to restart";
const ANY_SETTING: &str = "it may change how cgroups are set up; if it does not, give it \
    `onChange: {}` in spec.files";

/// Prefixes of the names of the kubelet, the runtimes and the programs that they run.
const NODE_PROGRAMS: &str = "conmon containerd cri-dockerd crio crun k3s kubelet rke2 runc";

/// Whether anything depends on what this file says, and not only on whether it
/// changes. For every other file, a digest may stand in for the contents.
pub fn reads_contents(path: &str) -> bool {
    path == KUBELET_DROP_IN || path == AUTO_SIZING || is_within(path, UNIT_DIR)
}

/// The unit that a file in the unit directory is, or is a drop-in of.
pub fn unit_of_file(path: &str) -> Option<UnitName> {
    let below = path.strip_prefix(UNIT_DIR)?.strip_prefix('/')?;
    let name = match below.split_once('/') {
        Some((directory, _)) => directory.strip_suffix(".d")?,
        None => below,
    };
    name.parse().ok()
}

/// Whether nothing but a unit, a timer or a person would run the file.
fn is_own_program(path: &HostPath) -> bool {
    let mut reserved = NODE_PROGRAMS.split(' ');
    let places = ["/opt", "/srv", "/usr/local", "/var/usrlocal"];
    places.iter().any(|place| is_within(path, place))
        && !is_within(path, "/opt/cni")
        && !reserved.any(|name| path.file_name().starts_with(name))
}

impl Comparison<'_> {
    fn entries(&self, path: &HostPath) -> impl Iterator<Item = &Entry> {
        let both = [self.old.paths.get(path), self.new.paths.get(path)];
        both.into_iter().flatten()
    }

    /// Whether the path is a program or a script in either config.
    pub fn is_program(&self, path: &HostPath) -> bool {
        let is_executable = |entry: &Entry| entry.mode().is_some_and(|mode| mode & 0o111 != 0);
        path.parent()
            .is_some_and(|directory| paths::is_program_directory(&directory))
            || path.ends_with(".sh")
            || self.entries(path).any(is_executable)
    }

    pub(super) fn path(&self, path: &HostPath) -> Cost {
        let [old, new] = [self.old, self.new];
        let mut asked = Vec::new();
        let [before, after] = [old, new].map(|config| config.paths.get(path));
        if before != after && !is_same_download(before, after) {
            // What put a file into effect also puts its removal into effect.
            let is_gone = new
                .paths
                .get(path)
                .is_none_or(|entry| *entry == Entry::Absent);
            let earlier = old.on_change.get(path).filter(|_| is_gone);
            asked.push(new.on_change.get(path).or(earlier));
        }
        let none = Default::default();
        let [old, new] = [old, new].map(|config| config.blocks.get(path).unwrap_or(&none));
        for (name, _) in differences(old, new) {
            let [old, new] = [old, new].map(|blocks| blocks.get(name));
            if old.map(|block| &block.text) != new.map(|block| &block.text) {
                let earlier = old.filter(|_| new.is_none_or(|new| new.text.is_none()));
                let mut both = new.into_iter().chain(earlier);
                asked.push(both.find_map(|block| block.on_change.as_ref()));
            }
        }
        asked
            .into_iter()
            .map(|on_change| self.cost_of_edit(path, on_change))
            .collect()
    }

    fn cost_of_edit(&self, path: &HostPath, on_change: Option<&OnChange>) -> Cost {
        let listed = table::lookup(path);
        let rules = self.policy.files.iter();
        let own = rules.filter(|rule| is_within(path, &rule.path));
        let own = own.max_by_key(|rule| rule.path.len());
        let listed_length = listed.map_or(0, |(_, directory)| directory.len());
        // A policy for a directory above does not undo what the table knows to be needed.
        let own = own.filter(|rule| {
            rule.path.len() >= listed_length
                || listed.is_some_and(|(row, _)| row.yields_to_policy())
        });
        match (on_change, own) {
            (Some(on_change), _) => {
                let required = listed.filter(|(rule, _)| rule.is_required() && self.is_read(path));
                let required = required.map(|(rule, directory)| rule.actions(path, directory));
                let actions = [required.unwrap_or_default(), from_on_change(on_change)];
                let of_node = listed.filter(|(rule, _)| rule.is_required());
                [actions.concat().into()]
                    .into_iter()
                    .chain(of_node.and_then(|_| self.reboot_of_node(path)))
                    .chain(units::link_of_node_service(path).map(Cost::reboot))
                    .collect()
            }
            (None, Some(rule)) => from_policy(&rule.actions).into(),
            (None, None) => self.by_table(path, listed),
        }
    }

    fn is_read(&self, path: &HostPath) -> bool {
        unread::by_name(path).is_none() && !self.node.unread.contains(path)
    }

    fn reboot_of_node(&self, path: &HostPath) -> Option<Cost> {
        self.node.needs_reboot.get(path).map(Cost::reboot)
    }

    fn by_table(&self, path: &HostPath, listed: Option<(Rule, &str)>) -> Cost {
        let all = |test: fn(&Entry) -> bool| !self.has_blocks(path) && self.entries(path).all(test);
        let users = self.users(path);
        let is_used = !users.is_empty() || !self.uses.of(path, self.is_program(path)).is_empty();
        let is_unread = !is_used && (unread::is_temporary(path) || !self.is_read(path));
        if all(Entry::is_directory) || is_unread {
            return Cost::default();
        }
        let is_link = |entry: &Entry| matches!(entry, Entry::Link { .. });
        let own = match (listed, unit_of_file(path)) {
            (Some((Rule::AnyKubeletSetting | Rule::AnyRuntimeSetting, _)), _) => {
                Cost::reboot(ANY_SETTING)
            }
            (Some((rule, directory)), _) => rule.actions(path, directory).into(),
            (None, Some(unit)) if !self.entries(path).any(is_link) && units::is_single(&unit) => {
                [vec![Action::DaemonReload].into(), self.restart(&unit)]
                    .into_iter()
                    .collect()
            }
            _ if is_used || self.is_program(path) && is_own_program(path) => Cost::default(),
            _ if all(|entry| matches!(entry, Entry::Attributes(_))) => Cost::default(),
            _ => Cost::reboot(UNKNOWN),
        };
        let of_users = users
            .iter()
            .map(|unit| self.restart(unit).on_behalf_of(unit));
        [own]
            .into_iter()
            .chain(self.reboot_of_node(path))
            .chain(of_users.filter(|_| {
                listed.is_none_or(|(rule, _)| {
                    matches!(rule, Rule::Nothing | Rule::Program(Component::Tool))
                })
            }))
            .collect()
    }

    fn has_blocks(&self, path: &HostPath) -> bool {
        self.old.blocks.contains_key(path) || self.new.blocks.contains_key(path)
    }

    /// The units that run the file, or take their variables from it.
    fn users(&self, path: &HostPath) -> Vec<UnitName> {
        let [mut users, on_node] =
            [&self.uses, &self.node.uses].map(|uses| uses.of(path, self.is_program(path)));
        users.retain(|unit| !self.is_started_anew(unit));
        [users, on_node].concat()
    }
}
