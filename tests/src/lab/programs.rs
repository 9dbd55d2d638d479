//! `kubectl` and Refit's own programs, run in a lab.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{Command, Lab, Process};

/// The root of this repository.
pub fn checkout() -> &'static Path {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    tests.parent().unwrap_or(tests)
}

/// The directory of this build's profile, where Cargo leaves the binaries.
fn profile_dir() -> Result<PathBuf> {
    let mut dir = env::current_exe()?;
    dir.pop();
    if dir.ends_with("deps") || dir.ends_with("examples") {
        dir.pop();
    }
    Ok(dir)
}

/// Cargo's `target` directory.
pub fn target_dir() -> Result<PathBuf> {
    let profile = profile_dir()?;
    let dir = profile.ancestors().nth(2);
    Ok(dir.context("not run from Cargo's directories")?.to_owned())
}

/// The path of `refit`, `refitd` or `refit-agent`: the one built with this
/// program, or the one in the directory that `REFIT_BINARIES` names.
pub fn binary(name: &str) -> PathBuf {
    let given = env::var_os("REFIT_BINARIES").and_then(|dir| std::path::absolute(dir).ok());
    let dir = given.or_else(|| profile_dir().ok());
    dir.unwrap_or_default().join(name)
}

impl Lab {
    /// Any program, inside the lab, as the cluster's administrator, in [`Lab::dir`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.sandbox.command(program)
    }

    pub fn kubectl(&self, args: &[&str]) -> Command {
        self.command("kubectl").args(args)
    }

    pub fn refit(&self, args: &[&str]) -> Command {
        self.command(binary("refit")).args(args)
    }

    /// `refit-agent`, as the administrator unless given another identity.
    pub fn agent(&self, args: &[&str]) -> Command {
        self.command(binary("refit-agent")).args(args)
    }

    /// `kubectl apply`, for YAML or JSON.
    pub async fn apply(&self, manifests: &str) -> Result<()> {
        let apply = self.kubectl(&["apply", "-f", "-"]).stdin(manifests);
        apply.run().await.map(drop)
    }

    /// `kubectl delete`, for the same text that was applied.
    pub async fn delete(&self, manifests: &str) -> Result<()> {
        let delete = self.kubectl(&["delete", "-f", "-"]).stdin(manifests);
        delete.run().await.map(drop)
    }

    /// `refit install --no-workloads`.
    pub async fn install(&self) -> Result<()> {
        let install = self.refit(&["install", "--no-workloads"]);
        install.run().await.map(drop)
    }

    /// Starts the agent with only the rights that [`Lab::install`] gave it.
    pub async fn start_agent(&self, args: &[&str]) -> Result<Process> {
        let identity = self.service_account("refit-system", "refit-agent").await?;
        self.agent(args).identity(&identity).spawn("refit-agent")
    }
}
