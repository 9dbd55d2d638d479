//! All of a simulated node that must be old together, or new together.

use std::collections::BTreeMap;

use refit_proto::paths::STATE_DIR;

use super::{node::Node, system::System};
use crate::disk::memory::Contents;

#[derive(Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub current: String,
    files: BTreeMap<String, Contents>,
    /// The services, sysctls and kernel arguments: now, and after a power cut.
    running: System,
    next_boot: System,
}

impl Snapshot {
    /// Leaves the node as it is. The node must be at rest.
    pub fn of(node: &Node) -> Self {
        let node = node.clone();
        node.disk.faults.planned.take();
        node.disk.free_up_space();
        node.start_services();
        let mut running = node.system.borrow().clone();
        // The trial's own arguments stay until the next boot.
        let arguments = running.command_line.split("panic=10").next().unwrap();
        running.command_line = arguments.trim().to_owned();
        for (unit, service) in &running.services {
            assert!(!service.failed, "{unit} has failed");
            let now = running.input(&node.disk, unit);
            assert_eq!(service.read, now, "{unit} runs on other files");
        }

        // What has been reported must also have been flushed.
        node.disk.cut_power(|| false);
        node.boot();
        node.start_services();
        let (journal, mut files) = (node.journal(), node.disk.snapshot(""));
        assert_eq!(journal.update, None);
        files.retain(|path, _| !path.starts_with(STATE_DIR));
        Self {
            current: journal.current.map(|c| c.name).unwrap_or_default(),
            files,
            running,
            next_boot: node.system.take(),
        }
    }

    /// A service that is not enabled does not come back after a power cut.
    pub fn allow_stopped_idle_app(&mut self, expected: &Self) {
        const UNIT: &str = "idle.service";
        if let Some(service) = expected.running.services.get(UNIT) {
            let services = &mut self.running.services;
            services.entry(UNIT.into()).or_insert(service.clone());
        }
    }

    #[track_caller]
    pub fn assert_like(&self, other: &Self, context: &str) {
        let paths = self.files.keys().chain(other.files.keys());
        let differing = paths.filter(|path| self.files.get(*path) != other.files.get(*path));
        assert_eq!(differing.collect::<Vec<_>>(), [""; 0], "{context}");
        assert_eq!(self.running, other.running, "{context}");
        assert_eq!(self.next_boot, other.next_boot, "{context}");
    }
}
