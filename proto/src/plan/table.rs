//! The table of costs: who reads each path of a Linux server, and when.

use super::{Action, Component, Rules, Service};
use crate::paths::{AUTO_SIZING, KUBELET_CONFIG_DIR, KUBELET_DROP_IN, is_within};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    /// Programs read it anew each time.
    Nothing,
    StaticPod,
    Sysctl,
    Trust,
    Load(Rules),
    /// The names that distributions give the unit, separated by spaces.
    Reload(&'static str),
    Restart(&'static str),
    Kubelet,
    DrainKubelet,
    /// It may set anything for the kubelet, even what needs a reboot.
    AnyKubeletSetting,
    Containerd,
    /// It may set anything for the runtime, even what needs a reboot.
    AnyRuntimeSetting,
    Program(Component),
}

/// Paths, separated by spaces. A rule holds for all below its path, and the longest path wins.
#[rustfmt::skip]
const PATHS: &[(Rule, &str)] = &[
    // Logins and shells
    (Rule::Nothing, "/etc/bash.bashrc /etc/bash_completion.d /etc/bashrc /etc/default/useradd \
        /etc/environment /etc/gitconfig /etc/inputrc /etc/issue /etc/issue.d /etc/issue.net \
        /etc/krb5.conf /etc/krb5.conf.d /etc/login.defs /etc/motd /etc/motd.d /etc/nanorc \
        /etc/pam.d /etc/profile /etc/profile.d /etc/securetty /etc/security /etc/shells /etc/skel \
        /etc/ssh/ssh_config /etc/ssh/ssh_config.d /etc/ssh/ssh_known_hosts /etc/sudo.conf \
        /etc/sudoers /etc/sudoers.d /etc/tmux.conf /etc/update-motd.d /etc/vim /etc/vimrc \
        /etc/zsh /home /root"),
    // Scheduled jobs
    (Rule::Nothing, "/etc/anacrontab /etc/at.allow /etc/at.deny /etc/cron.allow /etc/cron.d \
        /etc/cron.daily /etc/cron.deny /etc/cron.hourly /etc/cron.monthly /etc/cron.weekly \
        /etc/crontab /etc/logrotate.conf /etc/logrotate.d /etc/updatedb.conf"),
    // Names and time zones
    (Rule::Nothing, "/etc/gai.conf /etc/host.conf /etc/hosts /etc/hosts.allow /etc/hosts.deny \
        /etc/localtime /etc/nsswitch.conf /etc/resolv.conf /etc/services /etc/timezone"),
    // Packages
    (Rule::Nothing, "/etc/apt /etc/dnf /etc/dpkg /etc/needrestart /etc/pki/rpm-gpg /etc/yum.conf \
        /etc/yum.repos.d /etc/zypp /usr/share/keyrings"),
    // Tools, and what is read for each pod or pull
    (Rule::Nothing, "/etc/containerd/certs.d /etc/containers/certs.d /etc/crictl.yaml \
        /etc/nmstate/openshift /etc/systemd/coredump.conf /etc/systemd/coredump.conf.d \
        /var/lib/kubelet/config.json /var/lib/kubelet/seccomp"),
    (Rule::Sysctl, "/etc/sysctl.conf /etc/sysctl.d"),
    (Rule::Trust, "/etc/pki/ca-trust/source/anchors /etc/pki/trust/anchors \
        /usr/local/share/ca-certificates"),
    (Rule::Load(Rules::Audit), "/etc/audit/rules.d"),
    (Rule::Load(Rules::Libraries), "/etc/ld.so.conf /etc/ld.so.conf.d"),
    (Rule::Load(Rules::Modules), "/etc/modules /etc/modules-load.d"),
    (Rule::Load(Rules::Sysusers), "/etc/sysusers.d"),
    (Rule::Load(Rules::Tmpfiles), "/etc/tmpfiles.d"),
    (Rule::Load(Rules::Udev), "/etc/udev/rules.d"),
    (Rule::Reload("apparmor.service"), "/etc/apparmor.d"),
    (Rule::Reload("crio.service"), "/etc/containers/policy.json /etc/containers/registries.conf \
        /etc/containers/registries.conf.d /etc/containers/registries.d /etc/crio/policies \
        /etc/machine-config-daemon/no-reboot/containers-gpg.pub"),
    (Rule::Reload("fail2ban.service"), "/etc/fail2ban"),
    (Rule::Reload("multipathd.service"), "/etc/multipath.conf /etc/multipath/conf.d"),
    (Rule::Reload("sshd.service ssh.service"), "/etc/ssh/sshd_config /etc/ssh/sshd_config.d"),
    (Rule::Restart("chronyd.service chrony.service"), "/etc/chrony /etc/chrony.conf /etc/chrony.d \
        /etc/chrony.keys /etc/default/chrony /etc/sysconfig/chronyd"),
    (Rule::Restart("irqbalance.service"), "/etc/default/irqbalance /etc/sysconfig/irqbalance"),
    (Rule::Restart("ntpsec.service ntpd.service"), "/etc/ntp.conf /etc/ntpsec"),
    (Rule::Restart("rsyslog.service"), "/etc/rsyslog.conf /etc/rsyslog.d"),
    (Rule::Restart("smartd.service smartmontools.service"), "/etc/smartd.conf /etc/smartmontools"),
    (Rule::Restart("snmpd.service"), "/etc/snmp/snmpd.conf /etc/snmp/snmpd.conf.d"),
    (Rule::Restart("sssd.service"), "/etc/sssd"),
    (Rule::Restart("systemd-journald.service"), "/etc/systemd/journald.conf \
        /etc/systemd/journald.conf.d"),
    (Rule::Restart("systemd-resolved.service"), "/etc/systemd/resolved.conf \
        /etc/systemd/resolved.conf.d"),
    (Rule::Restart("systemd-timesyncd.service"), "/etc/systemd/timesyncd.conf \
        /etc/systemd/timesyncd.conf.d"),
    (Rule::StaticPod, "/etc/kubernetes/manifests"),
    (Rule::Kubelet, "/etc/kubernetes/credential-providers"),
    (Rule::DrainKubelet, AUTO_SIZING),
    (Rule::DrainKubelet, KUBELET_DROP_IN),
    (Rule::AnyKubeletSetting, KUBELET_CONFIG_DIR),
    (Rule::AnyKubeletSetting, "/etc/default/kubelet /etc/sysconfig/kubelet \
        /etc/systemd/system/kubelet.service /etc/systemd/system/kubelet.service.d \
        /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env"),
    (Rule::Containerd, "/etc/containerd/conf.d /etc/containerd/config.toml"),
    (Rule::AnyRuntimeSetting, "/etc/crio/crio.conf /etc/crio/crio.conf.d \
        /etc/systemd/system/containerd.service /etc/systemd/system/containerd.service.d \
        /etc/systemd/system/crio.service /etc/systemd/system/crio.service.d"),
];

/// The rule for a path, and the path that it is listed under.
pub(super) fn lookup(path: &str) -> Option<(Rule, &str)> {
    if let Some(component) = Component::at_path(path) {
        return Some((Rule::Program(component), path));
    }
    let rows = PATHS.iter();
    let all = rows.flat_map(|(rule, paths)| paths.split_whitespace().map(|dir| (*rule, dir)));
    all.filter(|(_, directory)| is_within(path, directory))
        .max_by_key(|(_, directory)| directory.len())
}

/// Whether the file is one of `systemd-sysctl`'s.
pub fn is_sysctl_file(path: &str) -> bool {
    matches!(lookup(path), Some((Rule::Sysctl, _)))
}

/// Whether the file is a CA that some distribution trusts.
pub fn is_trust_anchor(path: &str) -> bool {
    matches!(lookup(path), Some((Rule::Trust, _)))
}

/// Whether the file is part of containerd's own config.
pub fn is_containerd_file(path: &str) -> bool {
    matches!(lookup(path), Some((Rule::Containerd, _)))
}

/// The kind of rules that the file holds.
pub fn rules_of(path: &str) -> Option<Rules> {
    match lookup(path)? {
        (Rule::Load(rules), _) => Some(rules),
        _ => None,
    }
}

impl Rule {
    /// What it takes short of a reboot. `directory` is what the rule is listed under.
    pub(super) fn actions(self, path: &str, directory: &str) -> Vec<Action> {
        let running = |units: &str| Service::Running(units.split(' ').map(Into::into).collect());
        let runtime = Action::Restart(Service::ContainerRuntime);
        match self {
            Self::Nothing => vec![],
            // The kubelet reads no hidden file, and no subdirectory.
            Self::StaticPod => match path.rsplit_once('/') {
                Some((parent, file)) if parent == directory && !file.starts_with('.') => {
                    vec![Action::Restart(Service::StaticPod(file.to_owned()))]
                }
                _ => vec![],
            },
            Self::Sysctl => vec![Action::ApplySysctls],
            Self::Trust => vec![Action::UpdateTrust, runtime],
            Self::Load(rules) => vec![Action::Load(rules)],
            Self::Reload(units) => vec![Action::Reload(running(units))],
            Self::Restart(units) => vec![Action::Restart(running(units))],
            Self::Kubelet => vec![Action::Restart(Service::Kubelet)],
            Self::DrainKubelet | Self::AnyKubeletSetting => Component::Kubelet.actions(),
            Self::Containerd | Self::AnyRuntimeSetting => vec![runtime],
            Self::Program(component) => component.actions(),
        }
    }

    /// Whether a policy for a directory above the listed path comes first.
    pub(super) fn yields_to_policy(self) -> bool {
        matches!(
            self,
            Self::Nothing
                | Self::Load(_)
                | Self::AnyKubeletSetting
                | Self::AnyRuntimeSetting
                | Self::Containerd
                | Self::Program(_)
        )
    }

    /// Whether the kubelet or the runtime needs the actions, or not even a boot would take them,
    /// so that `onChange` only adds to them.
    pub(super) fn is_required(self) -> bool {
        match self {
            Self::Load(Rules::Libraries | Rules::Sysusers) => true,
            Self::Nothing | Self::Sysctl | Self::Load(_) | Self::Restart(_) => false,
            Self::Reload(units) => units == "crio.service",
            _ => true,
        }
    }
}
