//! Debian's package manager.
//!
//! Before the drain, apt chooses and downloads packages in a directory of its own,
//! and changes nothing. The update and its undo then need only dpkg and the store.

mod contents;
mod displaced;
pub mod dpkg;
pub mod listing;
mod relations;
mod repack;
mod request;
mod shipped;
mod solve;
mod workspace;

use std::{collections::BTreeMap, process::Output};

use refit_proto::text;

pub use contents::{Contents, kernel_at};
pub use listing::Listed;
pub use relations::{Relation, Relations, is_older};
pub use request::{Request, managed_after};
pub use shipped::shipped;
pub use solve::{Solution, solve};
pub use workspace::{DIRECTORIES, Setup};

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

/// A package that dpkg knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The name that is unambiguous to dpkg.
    pub id: String,
    pub version: String,
    pub state: State,
    pub is_held: bool,
    pub is_automatic: bool,
}

/// By apt's names: with the architecture only where that is a foreign one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Installed {
    pub architecture: String,
    pub packages: BTreeMap<String, Status>,
}

impl Installed {
    /// The package, unless it is removed.
    pub fn get(&self, name: &str) -> Option<&Status> {
        self.packages
            .get(name)
            .filter(|it| it.state != State::Removed)
    }

    pub fn version(&self, name: &str) -> Option<&str> {
        self.get(name).map(|it| &*it.version)
    }

    /// apt's name for a package of this architecture.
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

    /// The packages that dpkg has yet to finish.
    pub fn unfinished(&self) -> Vec<&String> {
        let all = self.packages.iter();
        let unfinished =
            all.filter(|(_, it)| matches!(it.state, State::Unfinished | State::Triggered));
        unfinished.map(|(name, _)| name).collect()
    }
}

/// The lines of apt's or dpkg's output that say what went wrong.
fn complaint(output: &Output) -> String {
    const LINES: usize = 5;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let is_unmet = |line: &&str| {
        ["Depends: ", "Conflicts: ", "Breaks: "]
            .iter()
            .any(|it| line.contains(it))
    };
    let errors = stderr
        .lines()
        .take_while(|line| !line.starts_with("Errors were encountered"));
    let errors = errors.filter(|line| !line.trim().is_empty() && !line.starts_with("N: "));
    let lines = Vec::from_iter(
        stdout
            .lines()
            .filter(is_unmet)
            .chain(errors)
            .map(|it| it.trim().trim_start_matches("E: ")),
    );
    let last = lines[lines.len().saturating_sub(LINES)..].join(" ");
    text::quoted(&text::truncate(last.trim_start_matches("dpkg: "), 800))
}
