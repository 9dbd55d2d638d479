//! Directories of rules, such as `tmpfiles.d`, that a program puts into effect.
//!
//! What the rules have made stays when they go: a module, an account, a path.

use anyhow::Result;

use super::{Checks, Direction, Kind, Node};
use crate::{
    layout::View,
    machine::Machine,
    store::{
        Kubelet,
        operations::{Load, Rules},
    },
};

impl Rules {
    pub fn program(self) -> &'static str {
        match self {
            Self::Libraries => "ldconfig",
            Self::Modules => "systemd-modules-load",
            Self::Sysusers => "systemd-sysusers",
            Self::Tmpfiles => "systemd-tmpfiles",
            Self::Udev => "udevadm",
            Self::Audit => "augenrules",
        }
    }

    /// The unit that must be running for the rules to be loaded.
    pub fn daemon(self) -> Option<&'static str> {
        match self {
            Self::Udev => Some("systemd-udevd.service"),
            Self::Audit => Some("auditd.service"),
            Self::Libraries | Self::Modules | Self::Sysusers | Self::Tmpfiles => None,
        }
    }
}

impl Load {
    /// The program's arguments, for each of its runs. `files` are the changed ones that exist.
    fn runs<'a>(&self, files: Vec<&'a str>) -> Vec<Vec<&'a str>> {
        match self.rules {
            Rules::Libraries => vec![vec![]],
            Rules::Udev => vec![
                vec!["control", "--reload"],
                vec!["trigger", "--action=change"],
            ],
            Rules::Audit => vec![vec!["--load"]],
            // With no file named, these would act on all of the node's.
            _ if files.is_empty() => vec![],
            Rules::Modules | Rules::Sysusers => vec![files],
            Rules::Tmpfiles => vec![[vec!["--create"], files].concat()],
        }
    }
}

impl Kind for Load {
    fn add_checks(&self, checks: &mut Checks, _: &View, _: Option<&Kubelet>) -> Result<()> {
        if !matches!(self.rules, Rules::Sysusers | Rules::Audit) {
            checks.hold_for(Checks::AFTER_ACTION);
            checks.workloads = true;
        }
        Ok(())
    }

    async fn activate(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        let mut files = Vec::new();
        for path in &self.files {
            files.extend(node.tree.read(path)?.map(|_| path.as_str()));
        }
        for arguments in self.runs(files) {
            tracing::info!("run {}", self.rules.program());
            node.machine.run(self.rules.program(), &arguments).await?;
        }
        Ok(())
    }

    /// A boot does these two only after an upgrade of `/usr`.
    async fn before_reboot(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        match (self.rules, node.direction) {
            (Rules::Libraries, _) | (Rules::Sysusers, Direction::Apply) => {
                self.activate(node).await
            }
            _ => Ok(()),
        }
    }
}
