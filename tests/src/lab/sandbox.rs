//! The network, mount and PID namespaces that hold one lab.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Stdio},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result};

use super::{Command, Family, Kubernetes, programs, tools};

pub(super) struct Sandbox {
    holder: Mutex<Child>,
    init: u32,
    dir: PathBuf,
    logs: PathBuf,
    path: String,
    pub family: Family,
    pub kubernetes: Kubernetes,
}

impl Sandbox {
    pub fn create(name: &str, kubernetes: Kubernetes, family: Family) -> Result<Self> {
        tools::require_root()?;
        tools::install(tools::SANDBOX)?;
        let programs = kubernetes.programs()?;
        let logs = programs::target_dir()?.join("lab").join(unique(name));
        if logs.exists() {
            fs::remove_dir_all(&logs)?;
        }
        fs::create_dir_all(&logs)?;

        let dir = tempfile::Builder::new()
            .prefix("refit-lab-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?
            .keep();
        let log = logs.join("sandbox.log");
        let mut holder = std::process::Command::new("sh")
            .args(["-c", include_str!("sandbox.sh"), "refit-lab"])
            .arg(&dir)
            .args([&family.on_bridge(family.gateway()), family.api_service()])
            .env("PATH", tools::SYSTEM_PATH)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(&log)?)
            .spawn()?;
        let mut line = String::new();
        BufReader::new(holder.stdout.take().context("no pipe")?).read_line(&mut line)?;
        let init = line.trim().parse().ok().with_context(|| {
            let cause = fs::read_to_string(&log).unwrap_or_default();
            format!("cannot make the lab's namespaces (a container must be privileged): {cause}")
        })?;
        Ok(Self {
            holder: Mutex::new(holder),
            init,
            dir,
            logs,
            path: format!("{}:{}", programs.display(), tools::SYSTEM_PATH),
            family,
            kubernetes,
        })
    }

    /// Its first process, which adopts those that detach themselves.
    pub fn init(&self) -> u32 {
        self.init
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn logs(&self) -> &Path {
        &self.logs
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.dir.join("admin.conf")
    }

    pub fn network_namespace(&self) -> PathBuf {
        format!("/proc/{}/ns/net", self.init).into()
    }

    /// A command that runs inside, with none of the caller's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let target = format!("--target={}", self.init);
        let directory = format!("--wd=/proc/{}/root{}", self.init, self.dir.display());
        let enter = [&target, "--net", "--mount", "--pid", &directory];
        Command::entering(&enter, program.as_ref(), &self.logs)
            .env("PATH", &self.path)
            .env("HOME", &self.dir)
            .env("KUBECONFIG", self.admin_kubeconfig())
    }

    /// Kills everything inside, and waits until it is gone.
    pub fn destroy(&self) {
        let mut holder = self.holder.lock().unwrap_or_else(PoisonError::into_inner);
        // Waiting closes the holder's standard input first.
        if let Err(error) = holder.wait() {
            eprintln!("cannot remove {}: {error}", self.dir.display());
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.destroy();
    }
}

/// Tells apart the labs of one test.
fn unique(name: &str) -> String {
    static USED: Mutex<BTreeMap<String, u32>> = Mutex::new(BTreeMap::new());
    let mut used = USED.lock().unwrap_or_else(PoisonError::into_inner);
    let count = used.entry(name.to_owned()).or_default();
    *count += 1;
    match count {
        1 => format!("{name}.logs"),
        _ => format!("{name}.{count}.logs"),
    }
}
