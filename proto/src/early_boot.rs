//! The settings that would keep systemd from starting the guard.
//!
//! The guard's unit overrides all that it can. What is left are the units that it
//! is started by, in or after, and the manager's own limits. These are judged by
//! their settings and not by their paths, so that honest uses go on working.

use crate::paths;

/// Why a file is refused. It names a key, but never a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}; {remedy}")]
pub struct Refusal {
    pub message: String,
    pub remedy: &'static str,
}

/// What a file of settings is to the guard.
#[derive(Clone, Copy)]
enum Role {
    /// `system.conf` and its drop-ins.
    Manager,
    /// The target that starts the guard.
    Target,
    /// The slice that it runs in.
    Slice,
    /// A unit that it waits for. It may fail or be masked, but must not hang.
    Predecessor,
}

const UNITS: [(&str, Role); 5] = [
    ("sysinit.target", Role::Target),
    ("-.slice", Role::Slice),
    ("systemd-fsck-root.service", Role::Predecessor),
    ("systemd-journald.socket", Role::Predecessor),
    ("systemd-remount-fs.service", Role::Predecessor),
];

/// What it takes to put any file back, to remount the root, and to reboot.
const CAPABILITIES: [&str; 6] = [
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_SYS_ADMIN",
    "CAP_SYS_BOOT",
    "CAP_SYS_RESOURCE",
];

/// The names of the directories whose drop-ins apply to a unit, the most specific first.
pub fn drop_in_directories(unit: &str) -> Vec<String> {
    let (stem, kind) = unit.rsplit_once('.').unwrap_or((unit, ""));
    let dashes = stem.rmatch_indices('-').filter(|(at, _)| *at > 0);
    let prefixes = dashes.map(|(at, _)| format!("{}-.{kind}.d", &stem[..at]));
    let mut names = vec![format!("{unit}.d")];
    names.extend(prefixes);
    names.push(format!("{kind}.d"));
    names
}

fn role(path: &str) -> Option<Role> {
    let is_manager = ["/etc", "/run", "/lib", "/usr/lib", "/usr/local/lib"]
        .iter()
        .filter_map(|dir| path.strip_prefix(dir)?.strip_prefix("/systemd/system.conf"))
        .any(|rest| rest.is_empty() || rest.starts_with(".d/"));
    if is_manager {
        return Some(Role::Manager);
    }
    let below = paths::below_unit_directory(path)?;
    let applies = |unit: &str| match below.split_once('/') {
        Some((directory, _)) => drop_in_directories(unit).iter().any(|d| d == directory),
        None => below == unit,
    };
    let found = UNITS.iter().find(|(unit, _)| applies(unit));
    found.map(|(_, role)| *role)
}

/// Whether [`check`] looks at the contents of this path.
pub fn applies_to(path: &str) -> bool {
    role(path).is_some()
}

/// Refuses a file with a setting that could keep the guard from running.
pub fn check(path: &str, contents: &[u8]) -> Result<(), Refusal> {
    let Some(role) = role(path) else {
        return Ok(());
    };
    let text = String::from_utf8_lossy(contents);
    let lines = text.lines().map(str::trim);
    let lines: Vec<_> = lines.filter(|l| !l.starts_with(['#', ';'])).collect();
    let joined = lines.join("\n").replace("\\\n", " ");
    let settings = joined.lines().filter_map(|line| line.split_once('='));
    let mut settings = settings.map(|(key, value)| (key.trim(), value.trim()));
    match settings.find(|(key, value)| !value.is_empty() && !role.allows(key, value)) {
        None => Ok(()),
        Some((key, _)) => Err(Refusal {
            message: format!("{key}= in {path} could stop the guard, which a rollback depends on"),
            remedy: role.remedy(),
        }),
    }
}

impl Role {
    fn allows(self, key: &str, value: &str) -> bool {
        let is = |keys: &str| keys.split(' ').any(|listed| listed == key);
        let mut words = value.trim_start_matches('~').split_whitespace();
        match self {
            Self::Manager if key == "CapabilityBoundingSet" => {
                let kept = !value.starts_with('~');
                let named = |needed: &str| words.clone().any(|w| w.eq_ignore_ascii_case(needed));
                CAPABILITIES.iter().all(|needed| named(needed) == kept)
            }
            Self::Manager => true,
            // systemd breaks a cycle by dropping a unit that is only wanted, and
            // gives up on a cycle of targets.
            Self::Target if is("After Before") => !words.any(|unit| unit.ends_with(".target")),
            Self::Target => is("Description Documentation Wants"),
            Self::Slice => {
                is("Description Documentation MemoryLow MemoryMin")
                    || key.starts_with("ManagedOOM")
                    || key.ends_with("Accounting")
                    || key.ends_with("Weight")
            }
            Self::Predecessor => {
                !key.starts_with("Exec")
                    && !is("After DefaultDependencies RequiresMountsFor WantsMountsFor")
            }
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Manager => "set it in single units instead",
            Self::Target => "give your own unit WantedBy= and Before= instead",
            Self::Slice => "set it on system.slice or on single units instead",
            Self::Predecessor => "the guard waits for this unit, so use a unit of your own instead",
        }
    }
}
