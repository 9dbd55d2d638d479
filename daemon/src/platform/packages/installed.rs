//! What the node's package database says.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Removed, but for its config files.
    Removed,
    /// Somewhere between unpacking and configuring.
    Unfinished,
    /// Installed, but for a trigger.
    Triggered,
    Installed,
}

/// A package that the package database knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The name that is unambiguous to the package manager.
    pub id: String,
    pub version: String,
    pub state: State,
    pub is_held: bool,
    pub is_automatic: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Installed {
    /// The program that installs packages, for messages.
    pub installer: &'static str,
    pub architecture: String,
    /// By name, which includes the architecture only where that is a foreign one.
    pub packages: BTreeMap<String, Status>,
}

impl Installed {
    /// The package, unless it is removed.
    pub fn get(&self, name: &str) -> Option<&Status> {
        self.packages
            .get(name)
            .filter(|status| status.state != State::Removed)
    }

    pub fn version(&self, name: &str) -> Option<&str> {
        self.get(name).map(|status| &*status.version)
    }

    /// The name of a package of this architecture.
    pub fn name_of(&self, package: &str, architecture: &str) -> String {
        if ["all", &self.architecture].contains(&architecture) {
            package.to_owned()
        } else {
            format!("{package}:{architecture}")
        }
    }

    /// Whether a package is wholly at this version, or with `None` not installed.
    pub fn has(&self, name: &str, version: Option<&str>) -> bool {
        self.version(name) == version
            && self
                .get(name)
                .is_none_or(|now| now.state != State::Unfinished)
    }

    /// The packages that the installer has yet to finish.
    pub fn unfinished(&self) -> Vec<&String> {
        let all = self.packages.iter();
        let unfinished =
            all.filter(|(_, status)| matches!(status.state, State::Unfinished | State::Triggered));
        unfinished.map(|(name, _)| name).collect()
    }
}
