//! Programs that run in the background.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Child,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::eventually;

/// A running program. Dropping it kills it.
#[derive(Debug)]
#[must_use = "dropping a process kills it"]
pub struct Process {
    /// The program's parent, which only waits for it.
    wrapper: Child,
    log: PathBuf,
}

impl Process {
    pub(super) fn new(wrapper: Child, log: PathBuf) -> Self {
        Self { wrapper, log }
    }

    /// The program's process ID, as this machine's `/proc` has it.
    pub fn pid(&self) -> Result<u32> {
        // Right after the start, the wrapper has yet to fork.
        for _ in 0..500 {
            if let Some(&pid) = children(self.wrapper.id()).first() {
                return Ok(pid);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!("the program has ended:\n{}", tail(&self.log, 10))
    }

    /// All that it has printed, after that of earlier programs of the same name.
    pub fn log(&self) -> String {
        read_lossy(&self.log)
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.wrapper.try_wait(), Ok(None))
    }

    /// Waits until it ends, and returns its exit status, or -1 after a signal.
    pub async fn exited(&mut self) -> Result<i32> {
        let status = eventually("the program's exit", async || {
            self.wrapper.try_wait()?.context("it is running")
        });
        Ok(status.await?.code().unwrap_or(-1))
    }

    /// Sends SIGTERM, and waits as [`exited`](Self::exited) does.
    pub async fn terminate(mut self) -> Result<i32> {
        kill(to_pid(self.pid()?), Signal::SIGTERM)?;
        self.exited().await
    }

    /// Sends SIGKILL.
    pub fn kill(self) {}

    /// Sends SIGSTOP, which holds until [`thaw`](Self::thaw).
    pub fn freeze(&self) -> Result<()> {
        Ok(kill(to_pid(self.pid()?), Signal::SIGSTOP)?)
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        Ok(kill(to_pid(self.pid()?), Signal::SIGCONT)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The wrapper is not killed, so that it reaps the program: once it has ended, the
        // program's ports are free. The program may be gone already.
        while self.is_running() {
            for child in children(self.wrapper.id()) {
                kill(to_pid(child), Signal::SIGKILL).ok();
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

pub(super) fn to_pid(pid: u32) -> Pid {
    Pid::from_raw(pid.cast_signed())
}

/// The children of a process, oldest first.
pub(super) fn children(parent: u32) -> Vec<u32> {
    let parent_of = |pid: u32| -> Option<u32> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&pid| parent_of(pid) == Some(parent))
        .collect()
}

/// The last lines of a log.
pub(super) fn tail(log: &Path, count: usize) -> String {
    let text = read_lossy(log);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

pub(super) fn read_lossy(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
