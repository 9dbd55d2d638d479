//! The actions for each kind of change: the user's policy, then the built-in
//! table, then a reboot.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Service};
use crate::{
    api::{NodeDisruptionPolicy, PolicyActionType, PolicyActions, PolicyService},
    config::{Entry, NodeConfig, Unit},
    paths::{AUTO_SIZING, KUBELET_DROP_IN, PROXY_DROP_IN, is_within},
};

#[derive(Clone, Copy)]
enum Rule {
    Nothing,
    StaticPod,
    Sysctl,
    Trust,
    Kubelet,
    DrainKubelet,
    Reload(&'static [&'static str]),
    Restart(&'static [&'static str]),
}

const CHRONY: Rule = Rule::Restart(&["chronyd.service", "chrony.service"]);
const TIMESYNCD: Rule = Rule::Restart(&["systemd-timesyncd.service"]);
const JOURNALD: Rule = Rule::Restart(&["systemd-journald.service"]);
const SSHD: Rule = Rule::Reload(&["sshd.service", "ssh.service"]);
const CRIO: Rule = Rule::Reload(&["crio.service"]);

const PATHS: &[(&str, Rule)] = &[
    ("/etc/chrony", CHRONY),
    ("/etc/chrony.conf", CHRONY),
    ("/etc/chrony.d", CHRONY),
    ("/etc/containerd/certs.d", Rule::Nothing),
    ("/etc/containers/policy.json", CRIO),
    ("/etc/containers/registries.conf", CRIO),
    ("/etc/containers/registries.conf.d", CRIO),
    ("/etc/containers/registries.d", CRIO),
    ("/etc/crio/policies", CRIO),
    ("/etc/issue", Rule::Nothing),
    ("/etc/issue.d", Rule::Nothing),
    ("/etc/issue.net", Rule::Nothing),
    ("/etc/kubernetes/credential-providers", Rule::Kubelet),
    ("/etc/kubernetes/manifests", Rule::StaticPod),
    (
        "/etc/machine-config-daemon/no-reboot/containers-gpg.pub",
        CRIO,
    ),
    ("/etc/motd", Rule::Nothing),
    ("/etc/motd.d", Rule::Nothing),
    ("/etc/nmstate/openshift", Rule::Nothing),
    ("/etc/pki/ca-trust/source/anchors", Rule::Trust),
    ("/etc/pki/trust/anchors", Rule::Trust),
    ("/etc/ssh/sshd_config", SSHD),
    ("/etc/ssh/sshd_config.d", SSHD),
    ("/etc/sysctl.conf", Rule::Sysctl),
    ("/etc/sysctl.d", Rule::Sysctl),
    ("/etc/systemd/journald.conf", JOURNALD),
    ("/etc/systemd/journald.conf.d", JOURNALD),
    ("/etc/systemd/timesyncd.conf", TIMESYNCD),
    ("/etc/systemd/timesyncd.conf.d", TIMESYNCD),
    ("/usr/local/share/ca-certificates", Rule::Trust),
    ("/var/lib/kubelet/config.json", Rule::Nothing),
    (AUTO_SIZING, Rule::DrainKubelet),
    (KUBELET_DROP_IN, Rule::DrainKubelet),
];

/// A policy that cannot be understood reboots, as no policy would.
fn from_policy(actions: &PolicyActions) -> Vec<Action> {
    let unit = |service: &Option<PolicyService>, action: fn(Service) -> Action| {
        let name = service.as_ref().and_then(|s| s.service_name.parse().ok());
        name.map_or(Action::Reboot, |name| action(Service::Unit(name)))
    };
    let each = actions.0.iter().filter_map(|action| match action.kind {
        PolicyActionType::None => None,
        PolicyActionType::Reboot => Some(Action::Reboot),
        PolicyActionType::Drain => Some(Action::Drain),
        PolicyActionType::DaemonReload => Some(Action::DaemonReload),
        PolicyActionType::Reload => Some(unit(&action.reload, Action::Reload)),
        PolicyActionType::Restart => Some(unit(&action.restart, Action::Restart)),
    });
    each.collect()
}

/// A sysctl's name as a path below `/proc/sys`. Its first separator tells which one it uses.
fn sysctl_path(name: &str) -> String {
    let dotted = name.matches(['.', '/']).next() == Some(".");
    let swap = |c| match c {
        '.' if dotted => '/',
        '/' if dotted => '.',
        c => c,
    };
    name.trim_start_matches('/').chars().map(swap).collect()
}

/// What a sysctl file sets, as paths below `/proc/sys`.
pub fn sysctl_settings(text: &str) -> BTreeMap<String, &str> {
    let settings = text.lines().map(str::trim);
    settings
        .filter(|line| !line.starts_with(['#', ';']))
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| {
            (
                sysctl_path(key.trim().trim_start_matches('-')),
                value.trim(),
            )
        })
        .collect()
}

fn sysctl_keys(file: Option<&[u8]>) -> BTreeSet<String> {
    let text = String::from_utf8_lossy(file.unwrap_or_default());
    sysctl_settings(&text).into_keys().collect()
}

/// Whether anything depends on what this file says, and not only on whether it
/// changes. For every other file, a digest may stand in for the contents.
pub fn reads_contents(path: &str) -> bool {
    let is_sysctl =
        |(dir, rule): &(&str, Rule)| matches!(rule, Rule::Sysctl) && is_within(path, dir);
    path == KUBELET_DROP_IN || path == AUTO_SIZING || PATHS.iter().any(is_sysctl)
}

pub(super) fn for_path(
    path: &str,
    old: &NodeConfig,
    new: &NodeConfig,
    policy: &NodeDisruptionPolicy,
) -> Vec<Action> {
    let own = policy.files.iter().filter(|r| is_within(path, &r.path));
    let own = own.max_by_key(|rule| rule.path.len());
    let built_in = PATHS.iter().filter(|(dir, _)| is_within(path, dir));
    let built_in = built_in.max_by_key(|(dir, _)| dir.len());
    let built_in_length = built_in.map_or(0, |(dir, _)| dir.len());
    if let Some(rule) = own.filter(|rule| rule.path.len() >= built_in_length) {
        return from_policy(&rule.actions);
    }
    let Some((directory, rule)) = built_in else {
        return vec![Action::Reboot];
    };
    let running = |units: &[&str]| Service::Running(units.iter().map(|u| u.to_string()).collect());
    let linked = matches!(old.paths.get(path), Some(Entry::Link { .. }));
    match rule {
        Rule::Nothing => vec![],
        // The kubelet reads no hidden file, and no subdirectory.
        Rule::StaticPod => match path.rsplit_once('/') {
            Some((parent, file)) if parent == *directory && !file.starts_with('.') => {
                vec![Action::Restart(Service::StaticPod(file.to_owned()))]
            }
            _ => vec![],
        },
        // The kernel keeps a value that no file names any more.
        Rule::Sysctl
            if linked || !sysctl_keys(old.file(path)).is_subset(&sysctl_keys(new.file(path))) =>
        {
            vec![Action::Reboot]
        }
        Rule::Sysctl => vec![Action::ApplySysctls],
        Rule::Trust => vec![
            Action::UpdateTrust,
            Action::Restart(Service::ContainerRuntime),
        ],
        Rule::Kubelet => vec![Action::Restart(Service::Kubelet)],
        Rule::DrainKubelet => vec![Action::Drain, Action::Restart(Service::Kubelet)],
        Rule::Reload(units) => vec![Action::Reload(running(units))],
        Rule::Restart(units) => vec![Action::Restart(running(units))],
    }
}

/// A policy for the drop-in's exact path adds to what a setting needs. It
/// cannot take away, or a setting would be reported as applied and not be.
pub(super) fn for_kubelet(mut needed: Vec<Action>, policy: &NodeDisruptionPolicy) -> Vec<Action> {
    let own = policy.files.iter().find(|r| r.path == KUBELET_DROP_IN);
    needed.extend(own.into_iter().flat_map(|rule| from_policy(&rule.actions)));
    needed
}

pub(super) fn for_unit(
    name: &str,
    old: &NodeConfig,
    new: &NodeConfig,
    policy: &NodeDisruptionPolicy,
) -> Vec<Action> {
    if let Some(rule) = policy.units.iter().find(|rule| rule.name == name) {
        return from_policy(&rule.actions);
    }
    let without_proxy = |config: &NodeConfig| -> Unit {
        let mut unit = config.units.get(name).cloned().unwrap_or_default();
        unit.drop_ins.remove(PROXY_DROP_IN);
        unit
    };
    if without_proxy(old) == without_proxy(new) {
        let service = Service::Running(vec![name.to_owned()]);
        vec![Action::DaemonReload, Action::Restart(service)]
    } else {
        vec![Action::Reboot]
    }
}

pub(super) fn for_user(policy: &NodeDisruptionPolicy) -> Vec<Action> {
    let own = policy.sshkey.as_ref();
    own.map_or_else(Vec::new, |rule| from_policy(&rule.actions))
}
