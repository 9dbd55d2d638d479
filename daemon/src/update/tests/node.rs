//! A simulated node, whose services run on what they read when they last started.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::Duration,
};

use anyhow::{Result, ensure};
use refit_proto::{
    config::NodeConfig,
    node::{Assignment, Outcome},
    paths::KUBELET_DROP_IN,
};

use super::{
    configs::{self, POISON},
    grub,
};
use crate::{
    disk::{
        Tree,
        memory::{Fault, MemoryDisk},
    },
    health::{Finding, Level, Log},
    layout::Size,
    machine::{Facts, Job, Machine, systemd::UnitState},
    store::{Journal, Loader, Moment, Probes, Store},
    update::{Engine, Host, Next, Order, Origin, Request, Target},
};

const NEW_UNIT: &str = "/etc/systemd/system/new.service";
/// A file system of its own, which a boot with a poisoned unit does not mount.
pub const MOUNT: &str = "/data";

/// What the kernel, the kubelet and the config's own unit were started with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Running {
    pub command_line: String,
    kubelet: Vec<u8>,
    unit: Vec<u8>,
}

#[derive(Clone)]
pub struct Node {
    pub disk: MemoryDisk,
    loader: Loader,
    pub running: RefCell<Running>,
    pub boots: Cell<u32>,
    pub clock: Cell<Duration>,
    rebooting: Cell<bool>,
    /// What is found on any config, and until what time.
    pub trouble: Cell<Option<(Level, Duration)>>,
    pub broken_program: Option<&'static str>,
    pub seed: u64,
}

pub fn request(name: &str, config: NodeConfig) -> Request {
    let order = Order {
        assignment: Assignment::to(name),
        target: Target::Config(config),
        origin: Origin::Cluster,
        drained: true,
    };
    Request {
        node: "node".into(),
        order: Some(order),
        ..Request::default()
    }
}

impl Node {
    /// A node on the config `first`.
    pub async fn new(loader: Loader) -> Self {
        let mut node = Self {
            disk: MemoryDisk::new(),
            loader,
            running: RefCell::default(),
            boots: Cell::default(),
            clock: Cell::default(),
            rebooting: Cell::default(),
            trouble: Cell::default(),
            broken_program: None,
            seed: 0,
        };
        configs::install(Tree(&node.disk));
        grub::install(&node.disk, loader).unwrap();
        node.boot();
        node.settle(&request("first", configs::first())).await;
        assert_eq!(node.outcome(), Outcome::Done);
        node.disk.flush_all();
        node.disk.faults = Default::default();
        node.boots.set(0);
        node
    }

    fn load(&self, path: &str) -> Vec<u8> {
        self.disk
            .peek(path)
            .map(|file| file.bytes)
            .unwrap_or_default()
    }

    /// A poisoned kernel panics, and GRUB is asked again.
    pub fn boot(&self) {
        let (planned, reads) = (
            self.disk.faults.planned.take(),
            self.disk.faults.reads.take(),
        );
        let count = self.disk.faults.count.get();
        let mut lines = std::iter::repeat_with(|| grub::boot(&self.disk, self.loader)).take(2);
        self.running.replace(Running {
            command_line: lines.find(|line| !line.contains(POISON)).expect("no boot"),
            kubelet: self.load(KUBELET_DROP_IN),
            unit: self.load(NEW_UNIT),
        });
        self.disk.faults.planned.replace(planned);
        self.disk.faults.reads.replace(reads);
        self.disk.faults.count.set(count);
        self.boots.set(self.boots.get() + 1);
        self.rebooting.set(false);
    }

    pub fn journal(&self) -> Journal {
        serde_json::from_slice(&self.load("/var/lib/refit/journal.json")).unwrap()
    }

    pub fn outcome(&self) -> Outcome {
        self.journal().last.unwrap().outcome
    }

    /// Runs the guard until it has nothing more to do.
    pub async fn settle(&self, request: &Request) {
        assert!(self.run(request, |_| false).await, "{:#?}", self.journal());
    }

    /// Runs the guard, again after each death and boot, until `stop` or for a
    /// simulated hour. Returns whether it came to rest.
    pub async fn run(&self, request: &Request, stop: impl Fn(&Journal) -> bool) -> bool {
        let end = self.clock.get() + Duration::from_secs(3600);
        let mut dice = fastrand::Rng::with_seed(self.seed);
        while self.clock.get() < end {
            let rested = self.live(request, &stop, end).await;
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

    /// One life of the guard.
    async fn live(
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
            match engine.advance(request).await {
                _ if stop(engine.journal()) => return Ok(true),
                Ok(Next::Now) => self.wait(Duration::from_millis(100)),
                // Longer than asked, to keep the number of rounds small.
                Ok(Next::After(time)) => self.wait(time.max(Duration::from_secs(5))),
                Ok(Next::Idle) => return Ok(true),
                Err(_) => {
                    errors += 1;
                    // By now the guard has reported it, and someone makes room.
                    if errors > 10 {
                        self.disk.make_room();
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
        let unit = String::from_utf8(self.running.borrow().unit.clone())?;
        Ok(Facts {
            size: Size {
                memory_kib: 1 << 20,
                cores: 1,
            },
            mounts: BTreeSet::from_iter((!unit.contains(POISON)).then(|| MOUNT.to_owned())),
            command_line: self.running.borrow().command_line.clone(),
            in_container: false,
            selinux: false,
        })
    }

    fn kubelet_arguments(&self, _: &str) -> Option<Vec<String>> {
        None
    }

    fn sysctl(&self, _: &str) -> Option<String> {
        None
    }

    fn set_sysctl(&self, _: &str, _: &str) -> Result<()> {
        self.pass()
    }

    fn make_writable(&self, _: &str) -> Result<()> {
        self.pass()
    }

    fn has_program(&self, _: &str) -> bool {
        true
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        self.pass()?;
        ensure!(self.broken_program != Some(program), "{program} is broken");
        grub::run(&self.disk, self.loader, program, arguments)
    }

    async fn unit(&self, _: &str) -> Result<UnitState> {
        self.pass().map(|()| UnitState::default())
    }

    async fn reload_systemd(&self) -> Result<()> {
        self.pass()
    }

    async fn job(&self, job: Job, unit: &str, _: Duration) -> Result<()> {
        self.pass()?;
        assert_eq!((job, unit), (Job::Restart, "kubelet.service"));
        self.running.borrow_mut().kubelet = self.load(KUBELET_DROP_IN);
        Ok(())
    }

    async fn in_emergency(&self) -> bool {
        false
    }

    async fn inhibitors(&self) -> Vec<String> {
        Vec::new()
    }

    async fn reboot(&self, _: bool) -> Result<()> {
        self.pass().map(|()| self.rebooting.set(true))
    }

    async fn observe(&self, _: &Probes) -> Vec<Finding> {
        let running = self.running.borrow();
        let read = String::from_utf8([&running.kubelet[..], &running.unit].concat()).unwrap();
        let trouble = self
            .trouble
            .get()
            .filter(|(_, until)| self.clock.get() < *until);
        let level = match trouble {
            Some((level, _)) => level,
            None if read.contains(POISON) => Level::Broken,
            None => Level::Good,
        };
        vec![Finding::good("service").but(level, "it is unwell")]
    }

    async fn cause(&self, _: &Log, _: Duration) -> Option<String> {
        None
    }
}
