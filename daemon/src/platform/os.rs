//! The operating system: which one it is, where it keeps things, its trust store and SELinux.

use anyhow::Result;
use refit_proto::{paths::is_within, unit_file};

use crate::{disk::Tree, machine::Machine};

/// As `ID` and `ID_LIKE` in `os-release` name them.
const FAMILIES: [&[&str]; 3] = [
    &["debian"],
    &["rhel", "fedora", "centos"],
    &["suse", "opensuse"],
];

/// The place that each of [`FAMILIES`] has for one thing.
#[rustfmt::skip]
const PLACES: [[&str; 3]; 4] = [
    ["/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors"],
    ["/etc/chrony", "/etc/chrony.conf", "/etc/chrony.conf"],
    ["/etc/default/chrony", "/etc/sysconfig/chronyd", "/etc/sysconfig/chronyd"],
    ["/etc/apt", "/etc/yum.repos.d", "/etc/zypp"],
];

#[derive(Clone, Debug, Default)]
pub struct Os {
    pub id: String,
    pub version: String,
    /// The systems that this one derives from, separated by spaces.
    like: String,
}

impl Os {
    pub fn of(tree: Tree) -> Result<Self> {
        Ok(Self::parse(
            &tree.text("/etc/os-release")?.unwrap_or_default(),
        ))
    }

    pub fn parse(os_release: &str) -> Self {
        let settings = unit_file::parse(os_release);
        let [id, version, like] = ["ID", "VERSION_ID", "ID_LIKE"].map(|name| {
            let setting = settings.iter().find(|(_, key, _)| key == name);
            setting
                .map_or("", |(.., value)| value.trim_matches(['"', '\'']))
                .to_owned()
        });
        Self { id, version, like }
    }

    fn ids(&self) -> impl Iterator<Item = &str> {
        [&*self.id].into_iter().chain(self.like.split(' '))
    }

    pub(super) fn is(&self, id: &str) -> bool {
        self.ids().any(|own| own == id)
    }

    /// If the path is where another system keeps something, the place that this system has for it.
    pub fn own_place_for(&self, path: &str) -> Option<&'static str> {
        let family_of = |id: &str| FAMILIES.iter().position(|ids| ids.contains(&id));
        let family = self.ids().find_map(family_of)?;
        let has_path = |places: &[&str; 3]| places.iter().any(|place| is_within(path, place));
        Some(PLACES.into_iter().find(has_path)?[family]).filter(|own| !is_within(path, own))
    }
}

/// The program that rebuilds the bundle of trusted certificates, if the node has one.
pub fn trust_program(machine: &impl Machine) -> Option<&'static str> {
    let programs = ["update-ca-trust", "update-ca-certificates"];
    programs.into_iter().find(|name| machine.has_program(name))
}

/// Gives new paths the SELinux labels of the node's policy.
pub async fn label(machine: &impl Machine, paths: &[&str]) -> Result<()> {
    if !paths.is_empty() && machine.facts()?.selinux && machine.has_program("restorecon") {
        for paths in paths.chunks(100) {
            machine
                .run("restorecon", &[&["-i"], paths].concat())
                .await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_of_another_family_leads_to_the_own_place() {
        let rocky = "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n";
        for (os_release, path, expected) in [
            ("ID=debian\n", "/etc/chrony.conf", Some("/etc/chrony")),
            (
                "ID=ubuntu\nID_LIKE=debian\n",
                "/etc/chrony/chrony.conf",
                None,
            ),
            (rocky, "/etc/apt/sources.list", Some("/etc/yum.repos.d")),
            (rocky, "/etc/motd", None),
            ("ID=flatcar\n", "/etc/apt/sources.list", None),
        ] {
            assert_eq!(
                Os::parse(os_release).own_place_for(path),
                expected,
                "{os_release} {path}"
            );
        }
    }
}
