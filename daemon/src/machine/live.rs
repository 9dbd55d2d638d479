//! The [`Machine`] that this process runs on.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::Path,
    process::Output,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    mount::{MsFlags, mount},
    sys::{
        memfd::{MFdFlags, memfd_create},
        statvfs::{FsFlags, statvfs},
    },
    time::{ClockId, clock_gettime},
    unistd::syncfs,
};
use refit_proto::paths::is_within;

use super::{
    ClusterFacts, CopyFiles, CopyOutput, CopyRun, Facts, Lock, Machine, Size, cluster, copy,
    hardware_watchdog, power, scripts,
    systemd::{Systemd, UnitState},
};
use crate::{
    disk::{Digest, RealDisk, Stream, Tree},
    download::{self, Http, Network},
    store::{Kubelet, Moment, Store, operations::Job},
    sys::{program, timed_out, watchdog},
};

/// `grub-mkconfig` probes every disk, and takes minutes on some servers.
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(300);

const VERSION_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Live {
    boot: String,
}

fn read(path: &str) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {path}"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// An EFI variable of systemd's Boot Loader Interface: four bytes of attributes, then UTF-16.
fn loader_variable(name: &str) -> Option<String> {
    let path = format!("/sys/firmware/efi/efivars/{name}-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f");
    let bytes = fs::read(path).ok()?;
    let pairs = bytes.get(4..)?.as_chunks().0.iter();
    let units: Vec<_> = pairs.copied().map(u16::from_le_bytes).collect();
    Some(String::from_utf16_lossy(&units))
}

/// A process's command line.
pub fn arguments_of(pid: impl std::fmt::Display) -> Option<Vec<String>> {
    let line = read(&format!("/proc/{pid}/cmdline")).ok()?;
    Some(line.split_terminator('\0').map(str::to_owned).collect())
}

/// A connection lasts for one task, so none outlives a re-execution of systemd.
async fn systemd() -> Result<Systemd> {
    Systemd::connect(Path::new("/")).await
}

impl Live {
    pub fn new() -> Result<Self> {
        let boot = read("/proc/sys/kernel/random/boot_id")?.trim().to_owned();
        Ok(Self { boot })
    }
}

impl Machine for Live {
    fn now(&self) -> Moment {
        let time = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from);
        Moment {
            boot: self.boot.clone(),
            millis: time.unwrap_or_default().as_millis() as u64,
        }
    }

    fn facts(&self) -> Result<Facts> {
        let memory = read("/proc/meminfo")?;
        let total = memory.lines().find_map(|l| l.strip_prefix("MemTotal:"));
        let memory_kib = total.and_then(|total| total.split_whitespace().next()?.parse().ok());
        let processors = read("/proc/cpuinfo")?;
        let cores = processors.lines().filter(|l| l.starts_with("processor"));
        let mounts = read("/proc/self/mountinfo")?;
        let mounts = mounts.lines().filter_map(|line| line.split(' ').nth(4));
        Ok(Facts {
            size: Size {
                memory_kib: memory_kib.context("/proc/meminfo has no MemTotal")?,
                cores: cores.count(),
            },
            mounts: mounts.map(|path| path.replace(r"\040", " ")).collect(),
            command_line: read("/proc/cmdline")?,
            kernel_release: read("/proc/sys/kernel/osrelease")?.trim().to_owned(),
            in_container: Path::new("/run/systemd/container").exists(),
            selinux: Path::new("/sys/fs/selinux/enforce").exists(),
            has_free_watchdog: hardware_watchdog::is_free(),
            booted_by_systemd_boot: loader_variable("LoaderInfo")
                .is_some_and(|name| name.starts_with("systemd-boot")),
            booted_unified_image: loader_variable("StubInfo").is_some(),
        })
    }

    fn kubelet_arguments(&self, unit: &str) -> Option<Vec<String>> {
        let own = format!("/{unit}");
        fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
            let pid = entry.file_name().into_string().ok()?;
            let arguments = arguments_of(&pid)?;
            let is_kubelet = arguments.first()?.rsplit('/').next() == Some("kubelet");
            let groups = read(&format!("/proc/{pid}/cgroup")).ok()?;
            (is_kubelet && groups.lines().any(|group| group.ends_with(&own))).then_some(arguments)
        })
    }

    fn process_owners(&self) -> Result<BTreeSet<u32>> {
        let owner = |entry: fs::DirEntry| {
            let status = fs::read(entry.path().join("status")).ok()?;
            let status = String::from_utf8_lossy(&status);
            let uids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
            uids.split_whitespace().next()?.parse().ok()
        };
        let all = fs::read_dir("/proc").context("cannot list /proc")?;
        Ok(all.flatten().filter_map(owner).collect())
    }

    fn sysctl(&self, key: &str) -> Option<String> {
        read(&format!("/proc/sys/{key}")).ok()
    }

    fn sysctl_names(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/sys/{directory}")).into_iter();
        let names = entries.flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.into_string().ok()).collect()
    }

    fn set_sysctl(&self, key: &str, value: &str) -> Result<()> {
        fs::write(format!("/proc/sys/{key}"), value).with_context(|| format!("cannot set {key}"))
    }

    fn make_writable(&self, path: &str) -> Result<()> {
        let mounts = self.facts()?.mounts;
        let point = mounts
            .iter()
            .rfind(|point| is_within(path, point))
            .map_or("/", String::as_str);
        let none = None::<&str>;
        // Flags that are not given again are cleared.
        let remounted = statvfs(point).and_then(|found| {
            let restrictions = [
                (FsFlags::ST_NOSUID, MsFlags::MS_NOSUID),
                (FsFlags::ST_NODEV, MsFlags::MS_NODEV),
                (FsFlags::ST_NOEXEC, MsFlags::MS_NOEXEC),
            ];
            let kept = restrictions
                .into_iter()
                .filter(|(has, _)| found.flags().contains(*has));
            let flags = kept.fold(MsFlags::MS_REMOUNT, |flags, (_, keep)| flags | keep);
            mount(none, point, none, flags, none)
        });
        remounted.with_context(|| format!("cannot make {point} writable"))
    }

    async fn flush(&self, directory: &str) -> Result<()> {
        let path = directory.to_owned();
        let flushing =
            tokio::task::spawn_blocking(move || io::Result::Ok(syncfs(File::open(path)?)?));
        let flushed = watchdog::during(tokio::time::timeout(PROGRAM_TIMEOUT, flushing)).await;
        let flushed =
            flushed.map_err(|_| timed_out(format!("the disk of {directory} does not answer")))?;
        flushed?.with_context(|| format!("cannot flush {directory}"))
    }

    /// The kernel lists a route that rejects everything on `lo`.
    fn has_default_route(&self) -> bool {
        [("route", 7, "00000000"), ("ipv6_route", 1, "00")]
            .into_iter()
            .any(|(file, column, no_prefix)| {
                let routes = read(&format!("/proc/net/{file}")).unwrap_or_default();
                let mut routes = routes.lines().filter(|route| !route.ends_with(" lo"));
                routes.any(|route| route.split_whitespace().nth(column) == Some(no_prefix))
            })
    }

    fn has_program(&self, name: &str) -> bool {
        program::find(name).is_some()
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        program::run(program, arguments, PROGRAM_TIMEOUT).await
    }

    async fn run_on_copy(&self, files: &CopyFiles, run: &CopyRun<'_>) -> Result<CopyOutput> {
        copy::run_on_copy_in(Path::new("/run"), files, run).await
    }

    /// From memory, because the store may be on a file system that is mounted `noexec`.
    async fn run_contents(&self, mut program: Stream, arguments: &[&str]) -> Result<Output> {
        let mut file = File::from(memfd_create("program", MFdFlags::MFD_CLOEXEC)?);
        io::copy(&mut program, &mut file)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        program::output(&path, arguments, &[], VERSION_TIMEOUT).await
    }

    async fn cluster(&self, kubelet: &Kubelet, config_map: &str) -> Result<ClusterFacts> {
        cluster::ask(kubelet, config_map).await
    }

    async fn download(
        &self,
        _: &Store<'_>,
        network: &Network,
        job: &download::Job,
    ) -> Result<Digest> {
        let (network, job) = (network.clone(), job.clone());
        let fetching = tokio::task::spawn_blocking(move || {
            let disk = RealDisk::open(Path::new("/"))?;
            download::fetch(
                &Store::at(Tree(&disk))?,
                &Http::new(&network),
                &network.floors,
                &job,
            )
        });
        watchdog::during(fetching).await?
    }

    async fn lock(&self, lock: &Lock, may_cancel: bool) -> Result<Option<File>> {
        scripts::take(lock, may_cancel).await.map(Some)
    }

    async fn run_scripts(
        &self,
        program: &str,
        arguments: &[&str],
        variables: &[(&str, &str)],
    ) -> Result<Output> {
        // Early in a boot, a script that starts a unit would wait for the guard, which waits for the script.
        let state = async { systemd().await?.system_state().await };
        let is_offline = !matches!(
            state.await.as_deref(),
            Ok("starting" | "running" | "degraded")
        );
        scripts::run(program, arguments, variables, is_offline).await
    }

    async fn active_services(&self) -> Result<Vec<String>> {
        systemd().await?.active_services().await
    }

    async fn unit(&self, name: &str) -> Result<UnitState> {
        systemd().await?.unit(name).await
    }

    async fn reload_systemd(&self) -> Result<()> {
        systemd().await?.reload().await
    }

    async fn job(&self, job: Job, unit: &str, timeout: Duration) -> Result<()> {
        systemd().await?.job(job, unit, timeout).await
    }

    async fn in_emergency(&self) -> bool {
        let asking = async { systemd().await?.in_emergency().await };
        asking.await.unwrap_or(false)
    }

    async fn is_shutting_down(&self) -> bool {
        let asking = async { systemd().await?.system_state().await };
        asking.await.is_ok_and(|state| state == "stopping")
    }

    async fn watchdog_has_fired(&self) -> bool {
        hardware_watchdog::has_fired().await
    }

    async fn inhibitors(&self) -> Vec<String> {
        power::inhibitors().await.unwrap_or_else(|error| {
            tracing::warn!("cannot ask logind for shutdown locks: {error:#}");
            Vec::new()
        })
    }

    async fn reboot(&self, force: bool) -> Result<()> {
        if !force && !self.in_emergency().await {
            match power::reboot().await {
                Ok(()) => return Ok(()),
                Err(error) => tracing::warn!("logind does not reboot, asking systemd: {error:#}"),
            }
        }
        systemd().await?.reboot(force).await
    }
}
