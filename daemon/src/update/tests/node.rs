//! A simulated node: the real engine, on a disk, a systemd and a GRUB in memory.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fs::File,
    io::Read,
    process::Output,
    time::Duration,
};

use anyhow::{Result, ensure};
use refit_proto::{
    api::{self, CheckId, Trial},
    config::NodeConfig,
    node::{Assignment, Outcome},
};

use super::{
    configs::{self, POISON},
    dpkg, grub,
    system::{KUBELET, System},
};
use crate::{
    disk::{
        Digest, Stream, Tree,
        memory::{Fault, MemoryDisk},
    },
    download::{self, Network},
    health::{Finding, Level, Log, Observe},
    machine::{
        ClusterFacts, CopyEntry, CopyFiles, CopyOutput, CopyRun, Facts, Lock, Machine, Size,
        systemd::UnitState,
    },
    mailbox::{Order, Origin, Policy, Request, Resolved, Target},
    platform::packages::{self, Repositories},
    store::{
        Connections, Journal, Kubelet, Moment, Probes, Store,
        operations::{Job, Loader},
    },
    sys,
    update::{Engine, Host, Next},
};

/// A file system of its own, which a boot with a poisoned unit does not mount.
const MOUNT: &str = "/data";

#[derive(Clone)]
pub struct Node {
    pub disk: MemoryDisk,
    loader: Loader,
    pub system: RefCell<System>,
    pub boots: Cell<u32>,
    pub clock: Cell<Duration>,
    /// Whether the boot still waits for the guard.
    booting: Cell<bool>,
    mounted: Cell<bool>,
    rebooting: Cell<bool>,
    /// What is found on any config, and until what time.
    pub trouble: Cell<Option<(Level, Duration)>>,
    /// Until when systemd answers no question.
    pub silent_until: Cell<Duration>,
    /// Until when no server of downloads or packages answers.
    pub offline_until: Cell<Duration>,
    pub server_version: Cell<&'static str>,
    pub broken_program: Option<&'static str>,
    /// How every package's script fails.
    pub broken_scripts: Option<fn() -> anyhow::Error>,
    /// Up to which boot the runtime fails on any config.
    pub broken_runtime_until_boot: Cell<Option<u32>>,
    /// Until when the site's network and control plane are down.
    pub site_is_down_until: Cell<Duration>,
    /// The version whose script refuses to be installed over a later one.
    pub refuses_downgrade_to: Cell<Option<&'static str>>,
    /// From when until when the registry is down.
    pub registry_outage: Cell<(Duration, Duration)>,
    /// With a hardware watchdog, whether it ended the last boot.
    pub watchdog: Cell<Option<bool>>,
    pub boots_unified_image: bool,
    /// Whether `sync` fails, once, when GRUB's default has changed.
    pub broken_after_generating: Cell<bool>,
    /// The jobs that systemd was given.
    pub jobs: RefCell<Vec<(Job, String)>>,
    pub seed: u64,
}

pub fn request(name: &str, config: NodeConfig) -> Request {
    let order = Order {
        assignment: Assignment::to(name),
        target: Target::Resolved(Resolved::of(config, Default::default(), |_| None).unwrap()),
        origin: Origin::Cluster,
        drained: true,
    };
    Request {
        node: "node".into(),
        order: Some(order),
        policy: Policy {
            disruption: configs::policy(),
            // The simulation has no cluster to run pods in.
            trial: Trial {
                workloads: Some(false),
                watch: Some(api::Duration::from_secs(0)),
                ..Trial::default()
            },
            ..Policy::default()
        },
        ..Request::default()
    }
}

impl Node {
    /// A node with an empty disk, which has never booted.
    pub fn blank(loader: Loader) -> Self {
        Self {
            disk: MemoryDisk::new(),
            loader,
            system: RefCell::default(),
            boots: Cell::default(),
            clock: Cell::default(),
            booting: Cell::default(),
            mounted: Cell::default(),
            rebooting: Cell::default(),
            trouble: Cell::default(),
            silent_until: Cell::default(),
            offline_until: Cell::default(),
            server_version: Cell::new("v1.34.3"),
            broken_program: None,
            broken_scripts: None,
            broken_runtime_until_boot: Cell::default(),
            site_is_down_until: Cell::default(),
            refuses_downgrade_to: Cell::default(),
            registry_outage: Cell::default(),
            watchdog: Cell::default(),
            boots_unified_image: false,
            broken_after_generating: Cell::default(),
            jobs: RefCell::default(),
            seed: 0,
        }
    }

    /// A node that has booted on the config `first`.
    pub async fn new(loader: Loader) -> Self {
        let mut node = Self::blank(loader);
        configs::install(Tree(&node.disk));
        dpkg::install(&node.disk);
        grub::install(&node.disk, loader).unwrap();
        for _ in 0..2 {
            node.disk.flush_all();
            node.boot();
            node.finish(&request("first", configs::first())).await;
        }
        assert_eq!(node.outcome(), Outcome::Done);
        node.disk.flush_all();
        node.disk.faults = Default::default();
        node.boots.set(0);
        node.jobs.take();
        node
    }

    /// A poisoned kernel panics, and GRUB is asked again.
    pub fn boot(&self) {
        let boot = || self.disk.unobserved(|| grub::boot(&self.disk, self.loader));
        let mut lines = std::iter::repeat_with(boot).take(2);
        self.boot_with(lines.find(|line| !line.contains(POISON)).expect("no boot"));
    }

    pub fn boot_with(&self, command_line: String) {
        let mut system = self.system.borrow_mut();
        system.boot(&self.disk, command_line);
        let unit = system.input(&self.disk, "new.service");
        self.mounted.set(!unit.contains(POISON));
        self.boots.set(self.boots.get() + 1);
        self.booting.set(true);
        self.rebooting.set(false);
    }

    pub fn is_booting(&self) -> bool {
        self.booting.get()
    }

    pub fn start_services(&self) {
        if self.booting.take() {
            self.system.borrow_mut().start_services(&self.disk);
        }
    }

    pub fn journal(&self) -> Journal {
        let read = || Store::at(Tree(&self.disk))?.journal();
        self.disk.unobserved(read).unwrap()
    }

    pub fn outcome(&self) -> Outcome {
        self.journal().last.unwrap().outcome
    }

    /// Runs the guard until it has nothing more to do.
    pub async fn finish(&self, request: &Request) {
        assert!(self.run(request, |_| false).await, "{:#?}", self.journal());
    }

    /// Runs the guard, again after each death and boot, until `stop` or for a
    /// simulated hour. Returns whether it came to rest.
    pub async fn run(&self, request: &Request, stop: impl Fn(&Journal) -> bool) -> bool {
        self.run_for(Duration::from_secs(3600), request, stop).await
    }

    pub async fn run_for(
        &self,
        time: Duration,
        request: &Request,
        stop: impl Fn(&Journal) -> bool,
    ) -> bool {
        let end = self.clock.get() + time;
        let mut dice = fastrand::Rng::with_seed(self.seed);
        while self.clock.get() < end {
            let rested = self.run_guard(request, &stop, end).await;
            // A guard that fails holds up no boot.
            self.start_services();
            match self.disk.faults.dead.take() {
                Some(Fault::PowerCut) => {
                    self.disk.cut_power(|| self.seed != 0 && dice.bool());
                    self.boot();
                }
                _ if self.rebooting.get() => {
                    self.disk.flush_all();
                    self.boot();
                }
                Some(_) => {}
                None if rested.is_ok_and(|rested| rested) => return true,
                None => self.wait(Duration::from_secs(2)),
            }
        }
        false
    }

    /// One process of the guard.
    async fn run_guard(
        &self,
        request: &Request,
        stop: impl Fn(&Journal) -> bool,
        end: Duration,
    ) -> Result<bool> {
        let store = Store::at(Tree(&self.disk))?;
        let mut engine = Engine::open(Host {
            store: &store,
            machine: Some(self),
        })?;
        let mut errors = 0;
        while self.disk.faults.dead.get().is_none()
            && !self.rebooting.get()
            && self.clock.get() < end
        {
            if !engine.precedes_services() {
                self.start_services();
            }
            let next = engine.advance(request).await;
            if !matches!(next, Ok(Next::Now)) {
                self.start_services();
            }
            match next {
                _ if stop(engine.journal()) => return Ok(true),
                Ok(Next::Now) => self.wait(Duration::from_millis(100)),
                // Longer than asked, to keep the number of rounds small.
                Ok(Next::After(time)) => self.wait(time.max(Duration::from_secs(5))),
                Ok(Next::Idle) => return Ok(true),
                Err(_) => {
                    errors += 1;
                    // By now the guard has reported it, and someone frees up space.
                    if errors > 10 {
                        self.disk.free_up_space();
                    }
                    self.wait(Duration::from_secs(5));
                }
            }
        }
        Ok(false)
    }

    fn wait(&self, time: Duration) {
        self.clock.set(self.clock.get() + time);
    }

    fn pass(&self) -> Result<()> {
        Ok(self.disk.faults.pass()?)
    }
}

impl Machine for Node {
    fn now(&self) -> Moment {
        Moment {
            boot: self.boots.get().to_string(),
            millis: self.clock.get().as_millis() as u64,
        }
    }

    fn facts(&self) -> Result<Facts> {
        self.pass()?;
        let command_line = self.system.borrow().command_line.clone();
        let image = command_line.split(' ').next().unwrap_or_default();
        Ok(Facts {
            kernel_release: image.trim_start_matches("BOOT_IMAGE=/vmlinuz-").to_owned(),
            size: Size {
                memory_kib: 1 << 20,
                cores: 1,
            },
            mounts: BTreeSet::from_iter(self.mounted.get().then(|| MOUNT.to_owned())),
            command_line,
            in_container: false,
            selinux: false,
            has_free_watchdog: self.watchdog.get().is_some(),
            booted_by_systemd_boot: self.loader == Loader::SystemdBoot,
            booted_unified_image: self.boots_unified_image,
        })
    }

    fn kubelet_arguments(&self, _: &str) -> Option<Vec<String>> {
        None
    }

    fn process_owners(&self) -> Result<BTreeSet<u32>> {
        Ok(BTreeSet::new())
    }

    fn sysctl(&self, key: &str) -> Option<String> {
        self.system.borrow().sysctls.get(key).cloned()
    }

    fn sysctl_names(&self, directory: &str) -> Vec<String> {
        let system = self.system.borrow();
        let below = system
            .sysctls
            .keys()
            .filter_map(|k| k.strip_prefix(directory));
        let names = below.filter_map(|rest| rest.trim_start_matches('/').split('/').next());
        names
            .map(str::to_owned)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    fn set_sysctl(&self, key: &str, value: &str) -> Result<()> {
        self.pass()?;
        let sysctls = &mut self.system.borrow_mut().sysctls;
        sysctls.insert(key.into(), value.into());
        Ok(())
    }

    fn make_writable(&self, _: &str) -> Result<()> {
        self.pass()
    }

    async fn flush(&self, _: &str) -> Result<()> {
        self.pass()?;
        let is_generated = self.disk.peek("/etc/default/grub.d/zz-refit.cfg").is_some();
        let breaks = is_generated && self.broken_after_generating.take();
        ensure!(
            !breaks && self.broken_program != Some("sync"),
            "sync is broken"
        );
        self.disk.flush_all();
        Ok(())
    }

    fn has_default_route(&self) -> bool {
        !self.system.borrow().lacks_route && self.clock.get() >= self.site_is_down_until.get()
    }

    fn has_program(&self, _: &str) -> bool {
        true
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        self.pass()?;
        ensure!(self.broken_program != Some(program), "{program} is broken");
        match program {
            "systemd-sysctl" => self.system.borrow_mut().load_sysctls(&self.disk, arguments),
            "update-ca-trust" => self.system.borrow_mut().update_trust(&self.disk),
            configs::KUBELET_PROGRAM => {
                return Ok(Tree(&self.disk).text(program)?.unwrap_or_default());
            }
            "dpkg" => return Ok("amd64\n".into()),
            "dpkg-query" | "dpkg-deb" => return dpkg::query(&self.disk, program, arguments),
            "containerd" => {
                return Ok(Tree(&self.disk)
                    .text("/usr/bin/containerd")?
                    .unwrap_or_default());
            }
            "getent" => anyhow::bail!("there is no such name"),
            "ldconfig" => self.system.borrow_mut().cache_libraries(&self.disk),
            _ => return grub::run(&self.disk, self.loader, program, arguments),
        }
        Ok(String::new())
    }

    async fn run_on_copy(&self, files: &CopyFiles, run: &CopyRun<'_>) -> Result<CopyOutput> {
        self.pass()?;
        let name = run.arguments.last().cloned().unwrap_or_default();
        let users = match files.get("etc/passwd") {
            Some(CopyEntry::Text(users)) => users.lines().count(),
            _ => 0,
        };
        // What useradd adds to each table.
        let id = 1000 + users;
        let row = |table: &&str| match *table {
            "etc/passwd" => format!("{name}:x:{id}:{id}::/home/{name}:/bin/sh\n"),
            "etc/group" => format!("{name}:x:{id}:\n"),
            _ => format!("{name}:*:1::::::\n"),
        };
        Ok(CopyOutput {
            succeeded: true,
            results: run.results.iter().map(row).collect(),
            ..CopyOutput::default()
        })
    }

    async fn run_contents(&self, mut program: Stream, _: &[&str]) -> Result<Output> {
        self.pass()?;
        let (status, mut stdout, stderr) = Default::default();
        program.read_to_end(&mut stdout)?;
        Ok(Output {
            status,
            stdout,
            stderr,
        })
    }

    async fn cluster(&self, _: &Kubelet, _: &str) -> Result<ClusterFacts> {
        self.pass()?;
        Ok(ClusterFacts {
            version: self.server_version.get().into(),
            config_map: [("kubelet".into(), "maxPods: 150\n".into())].into(),
        })
    }

    async fn download(
        &self,
        store: &Store<'_>,
        network: &Network,
        job: &download::Job,
    ) -> Result<Digest> {
        download::fetch(store, self, &network.floors, job)
    }

    async fn lock(&self, _: &Lock, _: bool) -> Result<Option<File>> {
        self.pass().map(|()| None)
    }

    async fn run_scripts(&self, _: &str, arguments: &[&str], _: &[(&str, &str)]) -> Result<Output> {
        let (status, stdout, stderr) = Default::default();
        dpkg::run(self, arguments).map(|()| Output {
            status,
            stdout,
            stderr,
        })
    }

    async fn active_services(&self) -> Result<Vec<String>> {
        self.pass()?;
        // Each further one would add a hundred reads of the same kind.
        Ok(vec!["app.service".into()])
    }

    async fn unit(&self, name: &str) -> Result<UnitState> {
        self.pass()?;
        if self.clock.get() < self.silent_until.get() {
            Err(sys::timed_out("systemd does not answer"))
        } else {
            Ok(self.system.borrow().state(name))
        }
    }

    async fn reload_systemd(&self) -> Result<()> {
        self.pass()?;
        self.system.borrow_mut().reload(&self.disk);
        Ok(())
    }

    async fn job(&self, job: Job, unit: &str, _: Duration) -> Result<()> {
        self.pass()?;
        assert!(
            !self.booting.get(),
            "a job that holds up the boot never ends"
        );
        self.jobs.borrow_mut().push((job, unit.into()));
        self.system.borrow_mut().job(&self.disk, job, unit)
    }

    async fn in_emergency(&self) -> bool {
        false
    }

    async fn is_shutting_down(&self) -> bool {
        false
    }

    async fn watchdog_has_fired(&self) -> bool {
        self.watchdog.get() == Some(true)
    }

    async fn inhibitors(&self) -> Vec<String> {
        Vec::new()
    }

    async fn reboot(&self, _: bool) -> Result<()> {
        self.pass().map(|()| self.rebooting.set(true))
    }
}

impl Repositories for Node {
    async fn solve(
        &self,
        store: &Store<'_>,
        request: &packages::Request,
        installed: &packages::Installed,
        _: &packages::Setup,
    ) -> Result<packages::Solution> {
        self.reach_network()?;
        dpkg::solve(store, request, installed)
    }

    async fn shipped_files(
        &self,
        _: &Store<'_>,
        name: &str,
        _: &str,
        _: &packages::Setup,
    ) -> Result<packages::Contents> {
        anyhow::bail!("no repository has {name}")
    }
}

impl Observe for Node {
    /// It sees only what the probes name, as the real checks do.
    async fn observe(&self, probes: &Probes) -> Vec<Finding> {
        let mut system = self.system.borrow_mut();
        system.restart_crashed(&self.disk);
        let has_wrong_mirror = system.do_late_harm(self.clock.get());
        let check = |unit: &str, must_run: bool| {
            let finding = Finding::about(CheckId::Units, unit);
            match system.services.get(unit) {
                Some(service) if service.failed => finding.with(Level::Failed, "it failed"),
                None if must_run => finding.with(Level::Failing, "it is inactive"),
                _ => finding,
            }
        };
        let mut findings: Vec<_> = probes.units.iter().map(|unit| check(unit, false)).collect();
        for (id, unit) in [
            (CheckId::Runtime, "containerd.service"),
            (CheckId::Kubelet, KUBELET),
        ] {
            let found = check(unit, true);
            findings.push(Finding::good(id).with(found.level, found.detail));
        }
        if system.is_firewalled {
            findings.push(Finding::good(CheckId::Node).with(Level::Failing, "it is not Ready"));
        }
        if system.lacks_route
            || system.lacks_server
            || self.clock.get() < self.site_is_down_until.get()
        {
            findings.push(Finding::good(CheckId::ApiServer).with(Level::Unreachable, "no route"));
        }
        if Some(self.boots.get()) <= self.broken_runtime_until_boot.get() {
            findings.retain(|finding| finding.check != "container runtime");
            findings.push(Finding::good(CheckId::Runtime).with(Level::Failed, "its disk is gone"));
        }
        let (from, until) = self.registry_outage.get();
        if has_wrong_mirror || (from..until).contains(&self.clock.get()) {
            findings
                .push(Finding::good(CheckId::ImagePull).with(Level::Failing, "connection refused"));
        }
        let trouble = self.trouble.get();
        let trouble = trouble.filter(|(_, until)| self.clock.get() < *until);
        let level = trouble.map_or(Level::Good, |(level, _)| level);
        findings
            .push(Finding::named(CheckId::PoolChecks, "service").with(level, "it is unhealthy"));
        findings
    }

    async fn find_connections(
        &self,
        _: &Kubelet,
        _: impl Fn(CheckId) -> bool,
    ) -> (Connections, Vec<Finding>) {
        Default::default()
    }

    async fn cause(&self, _: &Log, _: Duration) -> Option<String> {
        None
    }
}
