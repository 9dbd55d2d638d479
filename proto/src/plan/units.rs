//! What a change of a unit costs.

use std::ops::Bound;

use super::{Action, Comparison, Cost, Service, policy::from_policy};
use crate::{
    config::{HostPath, NodeConfig, Unit, UnitName},
    paths::{self, PROXY_DROP_IN, UNIT_DIR},
    unit_file::{Settings, template_of},
};

const IGNITION: &str = "Ignition's units take effect in a boot; under spec.units they need none";

/// The kubelet and the runtimes.
const NODE_SERVICES: &str = "containerd cri-docker crio docker k3s k3s-agent kubelet rke2-agent \
    rke2-server";
/// What a node's boot and its network are made of.
const BOOT_SERVICES: &str = "NetworkManager cloud-config cloud-final cloud-init cloud-init-local \
    dbus dbus-broker network networking systemd-logind systemd-networkd systemd-udevd";
/// The targets that a boot reaches before it starts the kubelet.
const EARLY_TARGETS: &str = "basic local-fs local-fs-pre network network-online network-pre \
    remote-fs remote-fs-pre swap sysinit";

fn is_among(name: &str, stems: &str, kind: &str) -> bool {
    let stem = name.strip_suffix(kind);
    stems.split_whitespace().any(|listed| Some(listed) == stem)
}

/// Whether the name stands for one unit, and not for a template's instances or for all with a prefix.
pub(super) fn is_single(name: &UnitName) -> bool {
    !name.is_template() && !name.split().0.ends_with('-')
}

/// Why the path needs a boot, if it is a link that starts the kubelet or the runtime.
pub(super) fn link_of_node_service(path: &HostPath) -> Option<String> {
    let (_, name) = paths::below_unit_directory(path)?.split_once('/')?;
    is_among(name, NODE_SERVICES, ".service").then(|| format!("the node's pods depend on {name}"))
}

/// Why only a boot shows whether a change to the unit works, if that is so.
pub fn belongs_to_boot(name: &UnitName, settings: &Settings) -> Option<String> {
    let is_node_service = |unit: &&str| is_among(unit, NODE_SERVICES, ".service");
    let is_early = |unit: &&str| is_node_service(unit) || is_among(unit, EARLY_TARGETS, ".target");
    let (_, kind) = name.split();
    let by_default = settings.values("Unit", "DefaultDependencies").pop();
    let is_off = |value: &str| ["0", "no", "false", "off"].contains(&&*value.to_lowercase());
    if !["service", "socket", "timer", "path"].contains(&kind) {
        Some(format!("a .{kind} unit belongs to the boot"))
    } else if is_node_service(&&**name) {
        Some(format!("the node's pods depend on {name}"))
    } else if is_among(name, BOOT_SERVICES, ".service") || is_among(name, BOOT_SERVICES, ".socket")
    {
        Some(format!("{name} belongs to the boot"))
    } else if let Some(later) = settings.words("Unit", "Before").find(is_early) {
        Some(format!("{name} runs before {later}"))
    } else if let Some(by) = settings.wanted_by().find(is_early) {
        Some(format!("{by} depends on {name}"))
    } else {
        let why = format!("{name} has DefaultDependencies=no, and so belongs to the boot");
        by_default.is_some_and(is_off).then_some(why)
    }
}

/// What a config says of a unit: in its template, itself, and files in the unit directory.
pub(super) fn settings(config: &NodeConfig, name: &str) -> Settings {
    let mut texts = Vec::new();
    for name in template_of(name).as_deref().into_iter().chain([name]) {
        let (file, directory) = (
            format!("{UNIT_DIR}/{name}"),
            format!("{UNIT_DIR}/{name}.d/"),
        );
        let from = (Bound::Included(&*file), Bound::Unbounded);
        let later = config.paths.range::<str, _>(from);
        let near = later
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(&file));
        let files = near.filter(|path| ***path == *file || path.starts_with(&directory));
        let own = config.units.get(name).into_iter().flat_map(Unit::texts);
        texts.extend(own);
        texts.extend(files.filter_map(|path| str::from_utf8(config.file(path)?).ok()));
    }
    Settings::of(texts)
}

impl Comparison<'_> {
    fn by_policy(&self, name: &str) -> Option<Cost> {
        let rule = self.policy.units.iter().find(|rule| rule.name == name)?;
        Some(from_policy(&rule.actions).into())
    }

    fn for_boot(&self, name: &UnitName) -> Option<Cost> {
        let mut configs = [self.new, self.old].into_iter();
        let why = configs.find_map(|config| belongs_to_boot(name, &settings(config, name)));
        why.as_ref()
            .or(self.node.boot_units.get(name))
            .map(Cost::reboot)
    }

    /// Whether only a timer of the config starts it, so that its next run takes up a change.
    fn is_timed(&self, name: &UnitName) -> bool {
        let (stem, kind) = name.split();
        let (timer, configs) = (format!("{stem}.timer"), [self.old, self.new]);
        let is_enabled = |config: &&NodeConfig| {
            config
                .units
                .get(name)
                .is_some_and(|u| u.enabled == Some(true))
        };
        kind == "service"
            && configs
                .iter()
                .any(|config| config.units.contains_key(&*timer))
            && !configs.iter().any(is_enabled)
    }

    /// Whether a config asks for the unit the way that Ignition does: for the next boot.
    fn waits_for_boot(&self, name: &UnitName) -> bool {
        let unit = self.new.units.get(name).or(self.old.units.get(name));
        unit.is_some_and(|unit| !unit.live) && name.split().1 != "timer" && !self.is_timed(name)
    }

    /// Whether the update adds the unit and starts it, so that it reads all its files anyway.
    pub(super) fn is_started_anew(&self, name: &UnitName) -> bool {
        let is_whole =
            |unit: &Unit| unit.live && unit.enabled == Some(true) && unit.contents.is_some();
        !self.old.units.contains_key(name)
            && self.new.units.get(name).is_some_and(is_whole)
            && self.for_boot(name).is_none()
    }

    /// The instances of a template that the new config has, or else the unit itself.
    fn instances(&self, name: &UnitName) -> Vec<UnitName> {
        if !name.is_template() {
            return vec![name.clone()];
        }
        let all = self.new.units.keys().filter(|other| *other != name);
        let own = all.filter(|other| template_of(other).as_deref() == Some(name));
        own.cloned().collect()
    }

    /// What it costs to make a unit take up a change in one of its files.
    pub(super) fn restart(&self, name: &UnitName) -> Cost {
        if let Some(cost) = self.by_policy(name).or_else(|| self.for_boot(name)) {
            return cost;
        } else if self.waits_for_boot(name) {
            return Cost::reboot(IGNITION);
        } else if self.is_timed(name) {
            return Cost::default();
        }
        // An enabled one-shot is inactive at rest, and only a run tries its new files.
        let service = |unit: UnitName| match self.new.units.get(&unit) {
            Some(own) if own.live && own.enabled == Some(true) => Service::Unit(unit),
            _ => Service::Running(vec![unit.to_string()]),
        };
        let services = self.instances(name).into_iter().map(service);
        services.map(Action::Restart).collect::<Vec<_>>().into()
    }

    pub(super) fn unit(&self, name: &UnitName) -> Cost {
        if let Some(cost) = self.by_policy(name) {
            return cost;
        }
        let [old, new] = [self.old, self.new].map(|config| {
            let mut unit = config.units.get(name).cloned().unwrap_or_default();
            unit.drop_ins.remove(PROXY_DROP_IN);
            unit
        });
        if old == new {
            let service = Service::Running(vec![name.to_string()]);
            return vec![Action::DaemonReload, Action::Restart(service)].into();
        }
        let texts_differ = !old.texts().eq(new.texts());
        let is_timed = self.is_timed(name);
        let job = match (old.enabled, new.enabled) {
            _ if name.is_template() || self.waits_for_boot(name) => None,
            _ if new.mask == Some(true) => Some(Action::Stop(name.clone())),
            (Some(true), Some(true)) if texts_differ => {
                Some(Action::Restart(Service::Unit(name.clone())))
            }
            (_, Some(true)) | (Some(false), None) => Some(Action::Start(name.clone())),
            (_, Some(false)) | (Some(true), None) => Some(Action::Stop(name.clone())),
            (None, None) if old.contents.is_some() && new.contents.is_none() && !is_timed => {
                Some(Action::Stop(name.clone()))
            }
            (None, None) => None,
        };
        let own = match job {
            Some(job) => self.for_boot(name).unwrap_or_else(|| vec![job].into()),
            None => self.restart(name),
        };
        [vec![Action::DaemonReload].into(), own]
            .into_iter()
            .collect()
    }
}
