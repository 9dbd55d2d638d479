//! What to ask of apt, and whether its answer may be carried out. Pure.

use anyhow::{Result, bail, ensure};
use refit_proto::config::Package;

use crate::platform::packages::{Installed, Request};

/// Without these the node could not boot, or could not undo the update.
const NEVER_REMOVED: [&str; 6] = [
    "apt",
    "dpkg",
    "initramfs-tools",
    "refitd",
    "systemd",
    "systemd-sysv",
];
/// How the names of a boot loader's packages begin.
const BOOT_LOADERS: [&str; 5] = [
    "grub-",
    "grub2-",
    "shim-signed",
    "shim-unsigned",
    "systemd-boot",
];

/// One line of apt's simulation.
#[derive(Debug, PartialEq, Eq)]
pub struct Step {
    pub name: String,
    /// `None` is a removal.
    pub version: Option<String>,
    pub then_configure: Vec<String>,
}

/// The words for `apt-get install`, but for the files of `restore`.
pub fn arguments(request: &Request) -> Vec<String> {
    let pinned = request
        .keep
        .iter()
        .filter(|(_, package)| package.version.is_some());
    let word = |(name, package): (&String, &Package)| match &package.version {
        Some(version) => format!("{name}={version}"),
        None if package.absent => format!("{name}-"),
        None => name.clone(),
    };
    request.change.iter().chain(pinned).map(word).collect()
}

/// Refuses steps that could not be undone, or that the config does not ask for.
pub fn check(request: &Request, steps: &[Step], installed: &Installed) -> Result<()> {
    for Step { name, version, .. } in steps {
        let is_named = request.change.contains_key(name) || request.restore.contains_key(name);
        let is_held = installed
            .packages
            .get(name)
            .is_some_and(|status| status.is_held);
        if BOOT_LOADERS.iter().any(|start| name.starts_with(start)) {
            bail!(
                "apt would change {name}, and a boot loader cannot be tried once; do that by hand"
            );
        } else if version.is_none() && NEVER_REMOVED.contains(&&**name) {
            bail!(
                "apt would remove {name}, which a boot or a rollback needs; change spec.packages"
            );
        } else if version.is_none()
            && !is_named
            && !request.release.contains(name)
            && !request.let_go.contains(name)
        {
            bail!(
                "apt would remove {name}, which the config does not ask for; if that is meant, list it with `absent: true`"
            );
        } else if is_held && !is_named {
            bail!(
                "apt would change {name}, which is on hold; if that is meant, list it with its new version"
            );
        }
    }
    for (name, package) in request.change.iter().chain(&request.keep) {
        let step = steps.iter().rfind(|step| step.name == *name);
        let after = step.map_or(installed.version(name), |step| step.version.as_deref());
        ensure!(
            !package.absent || after.is_none(),
            "apt would install {name}, which the config lists as absent; keep one of the two entries"
        );
        ensure!(
            package.allows(after),
            "apt would not install {name} itself; if other packages provide it, name one of them"
        );
    }
    Ok(())
}

/// Reads the output of `apt-get --simulate`.
pub fn steps(simulation: &str) -> Vec<Step> {
    let (mut steps, mut configured) = (Vec::<Step>::new(), Vec::new());
    for line in simulation.lines() {
        let mut words = line.split(' ');
        let (verb, name) = (words.next(), words.next().unwrap_or_default().to_owned());
        let version = match verb {
            Some("Inst") => words
                .find_map(|word| word.strip_prefix('('))
                .map(str::to_owned),
            Some("Remv" | "Purg") => None,
            Some("Conf") => {
                configured.push(name);
                continue;
            }
            _ => continue,
        };
        if let Some(last) = steps.last_mut() {
            last.then_configure = std::mem::take(&mut configured);
        }
        // apt may remove a package for a moment, which dpkg's --force-depends makes needless.
        steps.retain(|step| step.name != name);
        steps.push(Step {
            name,
            version,
            then_configure: Vec::new(),
        });
    }
    steps
}
