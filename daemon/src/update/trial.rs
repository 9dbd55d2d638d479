//! The terms of an update's trial: what is checked, for how long, and what is excused.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use refit_proto::{
    api::Duration,
    paths::{SETTINGS, is_within},
    plan::{Action, Service},
};
use serde_json::Value;

use super::{Request, prepare::Kubelets};
use crate::{
    health::{API_SERVER, Finding, Judge, Level, static_pod_check},
    layout::{View, units},
    settings::Settings,
    store::{Probes, Script, Trial, Update},
};

/// A bad setting stops the kubelet within a second or two of its start.
const SETTLE: u64 = 4;
/// Pods read as they did before the boot until the kubelet has looked at them.
const SETTLE_AFTER_BOOT: u64 = 10;
/// The kubelet rereads static pods every 20 s, and asks for the network's state every 5 s.
const SETTLE_UNSEEN: u64 = 25;

pub fn terms(
    view: &View,
    script: &Script,
    kubelets: Kubelets,
    request: &Request,
    settings: &Settings,
) -> Result<Trial> {
    let Kubelets {
        mut before,
        mut after,
    } = kubelets;
    let mut units: BTreeSet<_> = script.paths().filter_map(units::named_by).collect();
    units.extend(script.actions.iter().filter_map(|action| match action {
        Action::Reload(Service::Unit(name)) | Action::Restart(Service::Unit(name)) => {
            Some(name.clone())
        }
        _ => None,
    }));
    let mut units: BTreeSet<_> = units.iter().map(ToString::to_string).collect();

    let (mut replaced, mut unseen) = (BTreeMap::new(), false);
    if let Some(kubelet) = &mut after {
        let restart = Action::Restart(Service::Unit(kubelet.unit.parse()?));
        if !script.reboots() && !script.actions.contains(&restart) {
            kubelet.config_dir = None;
        }
        units.remove(&kubelet.unit);
        if let Some(directory) = &kubelet.static_pods {
            replaced = edited_pods(view, script, &view.resolve(directory)?)?;
        }
        // Registries' settings are read for each pull, so no wait would show a mistake in them.
        let network = |path: &str| {
            is_within(path, "/etc/cni")
                || is_within(path, "/etc/containerd") && !is_within(path, "/etc/containerd/certs.d")
        };
        unseen = !replaced.is_empty() || script.paths().any(network);
    }
    // An undo need not restart the kubelet.
    before
        .iter_mut()
        .for_each(|kubelet| kubelet.config_dir = None);

    let policy = &request.policy.trial;
    let probes = |kubelet| Probes {
        node: request.node.clone(),
        kubelet,
        units: units.clone(),
        checks: policy.checks.clone(),
    };
    Ok(Trial {
        timeout: policy.timeout(),
        reboot_timeout: policy.reboot_timeout(),
        inhibitor_timeout: settings.inhibitor_timeout(),
        settle: Duration::from_secs(match script.reboots() {
            true => SETTLE_AFTER_BOOT,
            false if unseen => SETTLE_UNSEEN,
            false if script.actions.is_empty() => 0,
            false => SETTLE,
        }),
        before: probes(before),
        after: probes(after),
        excused: BTreeSet::new(),
        from_cluster: false,
        replaced,
    })
}

/// The checks of the static pods whose manifests change in meaning.
fn edited_pods(view: &View, script: &Script, directory: &str) -> Result<BTreeMap<String, String>> {
    let meaning = |view: &View, path| -> Result<Option<Value>> {
        Ok(view
            .text(path)?
            .map(|text| serde_saphyr::from_str(&text).unwrap_or_default()))
    };
    let mut checks = BTreeMap::new();
    for path in script.paths().filter(|path| is_within(path, directory)) {
        if meaning(&View::live(view.store), path)? != meaning(view, path)? {
            let file = path.rsplit('/').next().unwrap_or(path);
            checks.insert(static_pod_check(file), String::new());
        }
    }
    Ok(checks)
}

impl Trial {
    /// Notes how the node stands just before the update. A cluster that has
    /// given the order was reachable a moment ago, so its absence is no excuse.
    pub fn start_from(&mut self, findings: Vec<Finding>) -> Result<()> {
        for finding in findings {
            ensure!(
                !(self.from_cluster && finding.check == API_SERVER && finding.level == Level::Bad),
                "an update cannot be judged without the kubelet's credentials ({}); name them as kubelet.kubeconfig in {SETTINGS}",
                finding.detail
            );
            if let Some((old, version)) = self.replaced.get_mut(&finding.check).zip(finding.version)
            {
                *old = version;
            }
            if finding.level.is_failing() && !(self.from_cluster && finding.level == Level::Away) {
                tracing::warn!(
                    "failing before the update: {}: {}",
                    finding.check,
                    finding.detail
                );
                self.excused.insert(finding.check);
            }
        }
        Ok(())
    }

    pub fn probes(&self, update: &Update) -> &Probes {
        match update.undo {
            Some(_) => &self.before,
            None => &self.after,
        }
    }

    pub fn timeout(&self, update: &Update) -> std::time::Duration {
        match update.boots {
            0 => self.timeout.0,
            _ => self.reboot_timeout.0,
        }
    }

    pub fn judge(&self, update: &Update) -> Judge {
        let mut judge = Judge::new(self.timeout(update), self.settle.0);
        judge.after_boot = update.boots > 0;
        judge.excused.clone_from(&self.excused);
        match update.undo {
            Some(_) => judge.patient = true,
            None => judge.replaced.clone_from(&self.replaced),
        }
        judge
    }
}
