//! The config that a node tries after a failed boot: the last one that booted, with today's access.

use std::collections::BTreeSet;

use refit_proto::paths::is_within;

use crate::{
    disk::file_name,
    store::{Config, SecretValues, Subject},
};

/// The files and directories that decide who may log in, or become root.
const ACCESS_PATHS: [&str; 20] = [
    "/etc/doas.conf",
    "/etc/dropbear",
    "/etc/group",
    "/etc/gshadow",
    "/etc/hosts.allow",
    "/etc/hosts.deny",
    "/etc/krb5.keytab",
    "/etc/pam.d",
    "/etc/passwd",
    "/etc/polkit-1",
    "/etc/security",
    "/etc/shadow",
    "/etc/ssh",
    "/etc/sssd",
    "/etc/sudoers",
    "/etc/sudoers.d",
    "/etc/sysusers.d",
    "/etc/userdb",
    "/usr/lib/sysusers.d",
    "/usr/local/etc/sudoers",
];

fn grants_access(path: &str) -> bool {
    let name = file_name(path);
    ACCESS_PATHS.iter().any(|place| is_within(path, place))
        || path.split('/').any(|part| part == ".ssh")
        || name.starts_with("authorized_keys")
        || name == ".k5login"
}

/// The entries of either config that stay as the current config has them.
fn staying(configs: [&Config; 2], secrets: SecretValues) -> BTreeSet<Subject> {
    let mut subjects = BTreeSet::new();
    for config in configs {
        subjects.extend(config.users.keys().cloned().map(Subject::User));
        subjects.extend(config.accounts.keys().cloned().map(Subject::Account));
        subjects.extend(config.groups.keys().cloned().map(Subject::Group));
        let paths = config.paths.keys().chain(config.blocks.keys());
        let stays = |path: &&String| {
            grants_access(path)
                || secrets == SecretValues::Present && config.secrets.contains(*path)
        };
        subjects.extend(paths.filter(stays).cloned().map(Subject::Path));
    }
    subjects
}

/// Also returns the entries that differ from the config that booted, because they stay as they are.
pub fn config_to_try(
    booted: &Config,
    current: &Config,
    secrets: SecretValues,
) -> (Config, Vec<Subject>) {
    let mut config = booted.clone();
    let subjects = staying([booted, current], secrets).into_iter();
    let kept = subjects
        .filter(|subject| config.take_entry(current, subject))
        .collect();
    (config, kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_sudo_rules_grant_access_wherever_they_are() {
        for (path, expected) in [
            ("/etc/sudoers.d/ops", true),
            ("/etc/ssh/sshd_config.d/50-ca.conf", true),
            ("/var/home/core/.ssh/authorized_keys.d/ignition", true),
            ("/srv/keys/authorized_keys2", true),
            ("/etc/sshguard.conf", false),
            ("/etc/containerd/config.toml", false),
        ] {
            assert_eq!(grants_access(path), expected, "{path}");
        }
    }
}
