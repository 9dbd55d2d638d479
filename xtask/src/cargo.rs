//! Running Cargo, and finding what it built.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use refit_packaging::BINARIES;
use refit_tests::lab::checkout;
use serde::Deserialize;

/// A program or a test harness.
#[derive(Debug, Deserialize)]
pub struct Executable {
    #[serde(rename = "executable")]
    pub path: PathBuf,
    manifest_path: PathBuf,
    target: Target,
    profile: Profile,
}

#[derive(Debug, Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

#[derive(Debug, Deserialize)]
struct Profile {
    test: bool,
}

impl Executable {
    pub fn is_harness(&self) -> bool {
        self.profile.test
    }

    /// The directory of its package.
    pub fn package(&self) -> &Path {
        self.manifest_path.parent().unwrap_or(checkout())
    }

    /// Such as `proto/lib` or `tests/main_job`.
    pub fn label(&self) -> String {
        let package = self.package().file_name().unwrap_or_default().display();
        match self.target.kind.first().map(String::as_str) {
            Some(kind @ ("lib" | "bin")) => format!("{package}/{kind}"),
            _ => format!("{package}/{}", self.target.name),
        }
    }
}

/// Cargo, at the root of the workspace.
pub fn command() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // Some build scripts watch the variables that `cargo run` set for this program.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command.current_dir(checkout());
    command
}

/// `cargo build`, with these arguments.
pub fn build(args: &[&str]) -> Result<Vec<Executable>> {
    let output = command()
        .args(["build", "--message-format=json-render-diagnostics"])
        .args(args)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");
    let messages = String::from_utf8_lossy(&output.stdout);
    // Most messages are about libraries, which have no `executable`.
    let executables = messages.lines().flat_map(serde_json::from_str);
    Ok(executables.collect())
}

/// Builds Refit's three programs with a profile, and returns their directory.
pub fn build_programs(profile: &str) -> Result<PathBuf> {
    build_programs_with(&["--profile", profile])
}

/// The same with any options of `cargo build`.
pub fn build_programs_with(options: &[&str]) -> Result<PathBuf> {
    let mut args = options.to_vec();
    args.extend(BINARIES.iter().flat_map(|name| ["--bin", name]));
    let built = build(&args)?;
    let dir = built.first().and_then(|program| program.path.parent());
    Ok(dir.context("cargo built no program")?.to_owned())
}
