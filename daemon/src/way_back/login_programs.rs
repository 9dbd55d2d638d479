//! The software that logging in needs. Access stays as it is after a failed boot, so this stays too.

use std::collections::BTreeSet;

use refit_proto::paths::is_within;

use crate::{disk::file_name, store::Config};

/// How the names of the packages begin without which nobody logs in or becomes root.
const LOGIN_PACKAGES: [&str; 5] = ["libnss-", "libpam-", "openssh-", "sssd", "sudo"];

/// Whether a file can name a program or a module that runs at each login.
pub fn names_login_programs(path: &str) -> bool {
    is_within(path, "/etc/ssh") || is_within(path, "/etc/pam.d")
}

/// The file names of the accounts' shells, and of the programs and modules that such files name.
pub struct LoginPrograms(BTreeSet<String>);

impl LoginPrograms {
    pub fn of<'a>(config: &'a Config, texts: impl IntoIterator<Item = &'a String>) -> Self {
        let lines = texts.into_iter().flat_map(|text| text.lines());
        let words = lines
            .filter(|line| !line.trim_start().starts_with('#'))
            .flat_map(|line| line.split([' ', '\t', '=', '"']));
        let named = words.filter(|word| word.starts_with('/') || word.ends_with(".so"));
        let shells = config
            .accounts
            .values()
            .filter_map(|account| account.shell.as_deref());
        Self(
            named
                .chain(shells)
                .map(|path| file_name(path).to_owned())
                .collect(),
        )
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.contains(file_name(path))
    }

    pub fn need_package(&self, name: &str, files: &[String]) -> bool {
        let is_program = |path: &&String| {
            path.contains("bin/") || path.contains("/libexec/") || path.ends_with(".so")
        };
        LOGIN_PACKAGES.iter().any(|start| name.starts_with(start))
            || files.iter().filter(is_program).any(|path| self.has(path))
    }
}
