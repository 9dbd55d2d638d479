//! dpkg's database, its lock, and running it unattended.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};

use super::complaint;
use crate::{
    machine::{Lock, Machine},
    platform::packages::{Installed, State, Status},
    sys::program,
};

pub const LOCK: Lock = Lock {
    program: "dpkg",
    of_caller: "/var/lib/dpkg/lock-frontend",
    of_program: "/var/lib/dpkg/lock",
};

/// The format in which `dpkg-query --show` prints what [`parse_installed`] reads.
pub const FORMAT: &str =
    "${Package} ${Architecture} ${db:Status-Want} ${db:Status-Status} ${Version}\n";

const QUERY_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn query(program: &str, arguments: &[&str]) -> Result<String> {
    program::run(program, arguments, QUERY_TIMEOUT).await
}

/// `marks` is the text of apt's `extended_states`.
pub fn parse_installed(architecture: &str, listing: &str, marks: &str) -> Installed {
    let automatic = marks.split("\n\n").filter_map(|paragraph| {
        let field = |name| paragraph.lines().find_map(|line| line.strip_prefix(name));
        field("Auto-Installed: 1").and(field("Package: ").zip(field("Architecture: ")))
    });
    let automatic: BTreeSet<_> = automatic.collect();
    let mut installed = Installed {
        installer: "dpkg",
        architecture: architecture.to_owned(),
        ..Installed::default()
    };
    for line in listing.lines() {
        let [package, arch, wanted, state, version] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let status = Status {
            id: format!("{package}:{arch}"),
            version: version.to_owned(),
            state: match state {
                "not-installed" => continue,
                "config-files" => State::Removed,
                "installed" => State::Installed,
                "triggers-awaited" | "triggers-pending" => State::Triggered,
                _ => State::Unfinished,
            },
            is_held: wanted == "hold",
            is_automatic: automatic
                .contains(&(package, if arch == "all" { architecture } else { arch })),
        };
        installed
            .packages
            .insert(installed.name_of(package, arch), status);
    }
    installed
}

/// Runs dpkg or apt-mark, for a caller that holds the [`LOCK`]. No hook of apt's runs, and so needrestart does not.
pub async fn run(machine: &impl Machine, program: &str, arguments: &[&str]) -> Result<()> {
    let variables = [
        ("DEBIAN_FRONTEND", "noninteractive"),
        ("DPKG_FRONTEND_LOCKED", "1"),
        ("UCF_FORCE_CONFFOLD", "1"),
        ("HOME", "/root"),
    ];
    let output = machine.run_scripts(program, arguments, &variables).await?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        complaint(&output)
    );
    Ok(())
}
