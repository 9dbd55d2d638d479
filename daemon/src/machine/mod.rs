//! What a running node has besides its files: systemd, a kernel, a clock and
//! credentials.
//! A tree under `--root` has no machine.

mod cluster;
mod copy;
pub mod credentials;
pub mod hardware_watchdog;
mod live;
mod peer;
mod plugin;
mod power;
mod scripts;
pub mod systemd;

use std::{collections::BTreeSet, fs::File, process::Output, time::Duration};

use anyhow::Result;

pub use cluster::ClusterFacts;
pub use copy::{COPY, CopyEntry, CopyFiles, CopyOutput, CopyRun, run_on_copy_in};
pub use live::{Live, arguments_of};
pub use scripts::Lock;

use crate::{
    disk::{Digest, Stream},
    download::{self, Network},
    store::{Kubelet, Moment, Store, operations::Job},
};

/// A machine's memory and processors.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub memory_kib: u64,
    pub cores: usize,
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub size: Size,
    pub mounts: BTreeSet<String>,
    /// `/proc/cmdline`.
    pub command_line: String,
    /// As `uname -r` prints it.
    pub kernel_release: String,
    pub in_container: bool,
    pub selinux: bool,
    pub has_free_watchdog: bool,
    pub booted_by_systemd_boot: bool,
    /// Whether the kernel came as a unified kernel image.
    pub booted_unified_image: bool,
}

/// Where tests inject faults, beside [`crate::disk::Disk`].
pub trait Machine {
    fn now(&self) -> Moment;
    fn facts(&self) -> Result<Facts>;
    /// The arguments of the kubelet that runs in this unit.
    fn kubelet_arguments(&self, unit: &str) -> Option<Vec<String>>;
    /// The uids that have a process.
    fn process_owners(&self) -> Result<BTreeSet<u32>>;
    /// `key` is a path below `/proc/sys`.
    fn sysctl(&self, key: &str) -> Option<String>;
    /// The names in a directory below `/proc/sys`.
    fn sysctl_names(&self, directory: &str) -> Vec<String>;
    fn set_sysctl(&self, key: &str, value: &str) -> Result<()>;
    /// Mounts again the file system that holds the path.
    fn make_writable(&self, path: &str) -> Result<()>;
    /// Flushes all of the file system that holds the directory.
    async fn flush(&self, directory: &str) -> Result<()>;
    fn has_default_route(&self) -> bool;
    fn has_program(&self, name: &str) -> bool;
    /// Runs a program with no shell, and returns its standard output.
    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String>;
    /// Runs a program on a private copy of these files, however it exits.
    async fn run_on_copy(&self, files: &CopyFiles, run: &CopyRun<'_>) -> Result<CopyOutput>;
    /// Runs a program that is not in place yet, however it exits.
    async fn run_contents(&self, program: Stream, arguments: &[&str]) -> Result<Output>;

    /// Asks the API server, as the kubelet, for its version and for a ConfigMap of `kube-system`.
    async fn cluster(&self, kubelet: &Kubelet, config_map: &str) -> Result<ClusterFacts>;
    /// Fetches a file into the store.
    async fn download(
        &self,
        store: &Store<'_>,
        network: &Network,
        job: &download::Job,
    ) -> Result<Digest>;

    /// Waits for a package manager's lock, which lasts as long as the result.
    async fn lock(&self, lock: &Lock, may_cancel: bool) -> Result<Option<File>>;
    /// Runs a program that runs packages' scripts, however it exits. It outlives the guard.
    async fn run_scripts(
        &self,
        program: &str,
        arguments: &[&str],
        variables: &[(&str, &str)],
    ) -> Result<Output>;

    async fn active_services(&self) -> Result<Vec<String>>;
    async fn unit(&self, name: &str) -> Result<systemd::UnitState>;
    async fn reload_systemd(&self) -> Result<()>;
    /// Waits for the job's result.
    async fn job(&self, job: Job, unit: &str, timeout: Duration) -> Result<()>;
    async fn in_emergency(&self) -> bool;
    async fn is_shutting_down(&self) -> bool;
    /// Whether the hardware watchdog ended the boot before this one.
    async fn watchdog_has_fired(&self) -> bool;
    /// The programs that hold a lock against shutdown.
    async fn inhibitors(&self) -> Vec<String>;
    /// Asks for a reboot. `force` stops no service first.
    async fn reboot(&self, force: bool) -> Result<()>;
}
