//! Directories of rules, such as `tmpfiles.d`, that a program puts into effect.
//!
//! What the rules have made stays when they go: a module, an account, a path.

use anyhow::Result;
use refit_proto::plan::Rules;

use super::{Checks, Direction, Kind, Node};
use crate::{
    machine::Machine,
    store::{Kubelet, operations::Load},
    view::View,
};

/// The program that loads the rules, and the unit that must be running for that.
pub fn loader(rules: Rules) -> (&'static str, Option<&'static str>) {
    match rules {
        Rules::Libraries => ("ldconfig", None),
        Rules::Modules => ("systemd-modules-load", None),
        Rules::Sysusers => ("systemd-sysusers", None),
        Rules::Tmpfiles => ("systemd-tmpfiles", None),
        Rules::Udev => ("udevadm", Some("systemd-udevd.service")),
        Rules::Audit => ("augenrules", Some("auditd.service")),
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
            // With no file named, the other programs would act on all of the node's.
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
            files.extend(node.store.tree.read(path)?.map(|_| path.as_str()));
        }
        for arguments in self.runs(files) {
            tracing::info!("run {}", loader(self.rules).0);
            node.machine.run(loader(self.rules).0, &arguments).await?;
        }
        Ok(())
    }

    /// A boot loads libraries and sysusers only after an upgrade of `/usr`.
    async fn before_reboot(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        match (self.rules, node.direction) {
            (Rules::Libraries, _) | (Rules::Sysusers, Direction::Apply) => {
                self.activate(node).await
            }
            _ => Ok(()),
        }
    }
}
