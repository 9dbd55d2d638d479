//! Files that have no effect on this node, though they would on another.

use std::collections::{BTreeMap, BTreeSet};

use refit_proto::{
    config::{Entry, HostPath, NodeConfig},
    paths::is_within,
    text,
};

use super::Update;
use crate::{machine::Machine, platform::os::Os};

/// The ControllerConfig's CAs go to every family's place.
const OWN_BUNDLE: &str = "refit-ca-bundle";

/// Paths, and the names of the program that reads them. Both are separated by spaces.
#[rustfmt::skip]
const READERS: [(&str, &str); 8] = [
    ("/etc/audit", "augenrules"),
    ("/etc/chrony /etc/chrony.conf", "chronyd"),
    ("/etc/cron.d /etc/cron.hourly /etc/cron.daily /etc/cron.weekly /etc/cron.monthly /etc/crontab", "cron crond"),
    ("/etc/logrotate.conf /etc/logrotate.d", "logrotate"),
    ("/etc/rsyslog.conf /etc/rsyslog.d", "rsyslogd"),
    ("/etc/ssh/sshd_config /etc/ssh/sshd_config.d", "sshd"),
    ("/etc/sudoers /etc/sudoers.d", "sudo"),
    ("/etc/udev/rules.d", "udevadm"),
];

fn files(config: &NodeConfig) -> impl Iterator<Item = &HostPath> {
    let whole = config
        .paths
        .iter()
        .filter(|(_, entry)| matches!(entry, Entry::File { .. }));
    whole.map(|(path, _)| path).chain(config.blocks.keys())
}

/// If the path is where another distribution keeps something, the place that this node has for it.
fn own_place(os: &Os, path: &HostPath) -> Option<&'static str> {
    os.own_place_for(path)
        .filter(|_| !path.file_name().starts_with(OWN_BUNDLE))
}

/// The paths of the configs that belong to another distribution.
pub fn foreign_paths(os: &Os, configs: [&NodeConfig; 2]) -> BTreeSet<HostPath> {
    let paths = configs.into_iter().flat_map(files);
    paths
        .filter(|path| own_place(os, path).is_some())
        .cloned()
        .collect()
}

/// Returns a note for each reason for which nothing reads files of the new config.
pub fn check(update: &Update<impl Machine>) -> Vec<String> {
    let is_missing = |programs: &str| {
        let has = |machine: &_, name| {
            Machine::has_program(machine, name) || update.desired.is_packaged(name)
        };
        update
            .machine
            .is_some_and(|machine| !programs.split(' ').any(|name| has(machine, name)))
    };
    let mut unread = BTreeMap::<String, Vec<&HostPath>>::new();
    for path in files(update.configs[1]) {
        let reader = READERS
            .iter()
            .find(|(places, _)| places.split(' ').any(|place| is_within(path, place)));
        let why = match (own_place(update.os, path), reader) {
            (Some(own), _) => format!("this distribution uses {own}"),
            (None, Some((_, programs))) if is_missing(programs) => {
                format!(
                    "this node has no {}; install it",
                    programs.replace(' ', " or ")
                )
            }
            _ => continue,
        };
        unread.entry(why).or_default().push(path);
    }
    let note = |(why, paths)| format!("nothing reads {}: {why}", text::some_of(paths, 3));
    unread.into_iter().map(note).collect()
}
