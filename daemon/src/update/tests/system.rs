//! A simulated systemd, kubelet and kernel. A service runs on what it read when it last started.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use refit_proto::{
    paths::{KUBELET_DROP_IN, PROXY_DROP_IN, UNIT_DIR},
    plan::sysctl_settings,
};
use serde_json::Value;

use super::{
    configs::{ANCHOR, KUBELET_PROGRAM, LATENT, LIBRARIES, POISON, RESERVED, SSHD, write},
    dpkg::APP,
};
use crate::{
    disk::{Kind, Meta, Tree, memory::MemoryDisk},
    machine::systemd::UnitState,
    store::operations::Job,
};

pub const KUBELET: &str = "kubelet.service";
/// A unit that reads this cuts the node off until its next boot.
pub const FIREWALL: &str = "firewall";
pub const NO_ROUTE: &str = "no route";
pub const NO_SERVER: &str = "no server";
/// While `app.service` runs on this, no image can be pulled.
pub const WRONG_MIRROR: &str = "wrong mirror";
/// A minute after `app.service` starts on one of these, it breaks pulls while it runs, stops the kubelet, or cuts the node off until its next boot.
pub const LATE_MIRROR: &str = "late mirror";
pub const LATE_STOP: &str = "late stop";
pub const LATE_RULES: &str = "late rules";
pub const CHECKPOINT: &str = "/var/lib/kubelet/cpu_manager_state";

const VERSIONED_CHECKPOINT: &str = "/var/lib/kubelet/allocated_pods_state";

/// Each unit, whether the distribution enables it, and the files that it reads.
const UNITS: [(&str, bool, &[&str]); 11] = [
    (
        KUBELET,
        true,
        &[KUBELET_DROP_IN, RESERVED, LATENT, KUBELET_PROGRAM],
    ),
    ("containerd.service", true, &[]),
    ("sshd.service", true, &[SSHD]),
    ("chronyd.service", true, &["/etc/chrony.conf"]),
    ("app.service", true, &["/etc/app.conf", APP]),
    ("own.service", true, &[]),
    ("idle.service", false, &["/etc/idle.conf"]),
    ("new.service", false, &[]),
    ("live.service", false, &[]),
    ("old.timer", false, &[]),
    ("new.timer", false, &[]),
];

const SYSCTLS: [(&str, &str); 4] = [
    ("net/ipv4/conf/all/rp_filter", "0"),
    ("net/ipv4/conf/eth0/rp_filter", "1"),
    ("net/ipv4/conf/eth0/forwarding", "0"),
    ("vm/swappiness", "60"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub read: String,
    pub failed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct System {
    pub command_line: String,
    pub sysctls: BTreeMap<String, String>,
    /// The bundle of trusted certificates, which outlasts a boot.
    pub trust: String,
    /// The cache of libraries, which does too.
    pub libraries: String,
    /// Whether a unit that says [`FIREWALL`] has run in this boot.
    pub is_firewalled: bool,
    /// Whether this boot began with [`NO_ROUTE`] in [`LATENT`].
    pub lacks_route: bool,
    /// The same for [`NO_SERVER`], which leaves the route.
    pub lacks_server: bool,
    /// Since when `app.service` has been seen to run on something that does late harm.
    harmful_since: Option<Duration>,
    /// The unit files as systemd last read them.
    loaded: BTreeMap<&'static str, String>,
    /// The units that are not inactive.
    pub services: BTreeMap<String, Service>,
}

fn text(disk: &MemoryDisk, path: &str) -> String {
    String::from_utf8(disk.peek(path).map(|file| file.bytes).unwrap_or_default()).unwrap()
}

impl System {
    /// The part of a boot that comes before the guard.
    pub fn boot(&mut self, disk: &MemoryDisk, command_line: String) {
        self.command_line = command_line;
        self.sysctls = SYSCTLS
            .map(|(key, value)| (key.into(), value.into()))
            .into();
        self.load_sysctls(disk, &["--prefix=/"]);
        self.services.clear();
        self.is_firewalled = false;
        self.lacks_route = text(disk, LATENT) == NO_ROUTE;
        self.lacks_server = text(disk, LATENT) == NO_SERVER;
        self.reload(disk);
    }

    /// The part that waits for the guard.
    pub fn start_services(&mut self, disk: &MemoryDisk) {
        for (unit, enabled, _) in UNITS {
            let link = disk.peek(&format!("{UNIT_DIR}/a.target.wants/{unit}"));
            if self.loaded.contains_key(unit) && (enabled || link.is_some()) {
                self.start(disk, unit);
            }
        }
    }

    pub fn reload(&mut self, disk: &MemoryDisk) {
        self.loaded.clear();
        for (unit, ..) in UNITS {
            let places = [UNIT_DIR, "/lib/systemd/system"].map(|dir| format!("{dir}/{unit}"));
            let found = places
                .iter()
                .find_map(|path| Some((path, disk.peek(path)?)));
            if let Some((path, _)) = found.filter(|(_, file)| file.kind == Kind::File) {
                let drop_in = text(disk, &format!("{UNIT_DIR}/{unit}.d/{PROXY_DROP_IN}"));
                self.loaded.insert(unit, text(disk, path) + &drop_in);
            }
        }
    }

    pub fn load_sysctls(&mut self, disk: &MemoryDisk, prefixes: &[&str]) {
        for (pattern, wanted) in sysctl_settings(&text(disk, "/etc/sysctl.d/50-a.conf")) {
            for (key, value) in &mut self.sysctls {
                let option = format!("--prefix=/{key}");
                if fast_glob::glob_match(&pattern, key)
                    && prefixes.iter().any(|p| option.starts_with(p))
                {
                    *value = wanted.into();
                }
            }
        }
    }

    pub fn update_trust(&mut self, disk: &MemoryDisk) {
        self.trust = text(disk, ANCHOR);
    }

    pub fn cache_libraries(&mut self, disk: &MemoryDisk) {
        self.libraries = text(disk, LIBRARIES);
    }

    /// What the unit would read if it started now.
    pub fn input(&self, disk: &MemoryDisk, unit: &str) -> String {
        let (.., files) = UNITS.iter().find(|(name, ..)| *name == unit).unwrap();
        let mut input = self.loaded.get(unit).cloned().unwrap_or_default();
        input.extend(files.iter().map(|path| text(disk, path)));
        input.extend((unit == "containerd.service").then_some(&*self.trust));
        input
    }

    /// The kubelet refuses a checkpoint that was made for other CPUs, or that a later kubelet has converted.
    fn restore_checkpoint(&self, disk: &MemoryDisk) -> bool {
        let (own, written_by) = (
            text(disk, KUBELET_PROGRAM),
            text(disk, VERSIONED_CHECKPOINT),
        );
        if written_by > own {
            return false;
        } else if written_by < own {
            disk.unobserved(|| {
                write(Tree(disk), VERSIONED_CHECKPOINT, &own, Meta::root(0o600)).unwrap()
            });
        }
        let settings: Value =
            serde_json::from_str(&text(disk, KUBELET_DROP_IN)).unwrap_or_default();
        let argument = self.command_line.split(' ').find(|a| a.starts_with("a="));
        let reserved = text(disk, RESERVED);
        let cpus = format!("{} {reserved} {argument:?}", settings["cpuManagerPolicy"]);
        if disk.peek(CHECKPOINT).is_none() {
            disk.unobserved(|| write(Tree(disk), CHECKPOINT, &cpus, Meta::root(0o600)).unwrap());
        }
        text(disk, CHECKPOINT) == cpus
    }

    fn start(&mut self, disk: &MemoryDisk, unit: &str) {
        let read = self.input(disk, unit);
        let failed = unit == KUBELET && !self.restore_checkpoint(disk) || read.contains(POISON);
        self.harmful_since.take_if(|_| unit == "app.service");
        self.is_firewalled |= read.contains(FIREWALL);
        self.services.insert(unit.into(), Service { read, failed });
    }

    /// Returns whether pulls fail.
    pub fn do_late_harm(&mut self, now: Duration) -> bool {
        let read = self
            .services
            .get("app.service")
            .map(|app| app.read.clone())
            .unwrap_or_default();
        let is_due = read.contains("late ")
            && now > *self.harmful_since.get_or_insert(now) + Duration::from_secs(60);
        if is_due && read.contains(LATE_STOP) {
            self.services.remove(KUBELET);
        }
        self.is_firewalled |= is_due && read.contains(LATE_RULES);
        read.contains(WRONG_MIRROR) || is_due && read.contains(LATE_MIRROR)
    }

    /// The kubelet's unit has `Restart=always`.
    pub fn restart_crashed(&mut self, disk: &MemoryDisk) {
        if self
            .services
            .get(KUBELET)
            .is_some_and(|kubelet| kubelet.failed)
        {
            self.start(disk, KUBELET);
        }
    }

    pub fn state(&self, unit: &str) -> UnitState {
        let load = self.loaded.get(unit).map_or("not-found", |_| "loaded");
        let active = match self.services.get(unit) {
            None => "inactive",
            Some(service) if service.failed => "failed",
            Some(_) => "active",
        };
        UnitState {
            load: load.into(),
            active: active.into(),
            ..UnitState::default()
        }
    }

    pub fn job(&mut self, disk: &MemoryDisk, job: Job, unit: &str) -> Result<()> {
        let state = self.state(unit);
        let may_stop = job == Job::Stop && !state.is_inactive();
        ensure!(state.exists() || may_stop, "NoSuchUnit: {unit}");
        match job {
            Job::Stop => drop(self.services.remove(unit)),
            Job::Start if state.is_active() => {}
            Job::Start | Job::Reload | Job::Restart => self.start(disk, unit),
        }
        Ok(())
    }
}
