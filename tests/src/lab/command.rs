//! Programs run inside a lab or one of its nodes.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{Seek, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{Identity, Process, tools};

/// Longer than any command takes on a loaded machine, so that only a hang reaches it.
const HANG_TIMEOUT: Duration = Duration::from_secs(600);

/// A program to run. End with [`run`](Self::run), [`output`](Self::output) or [`spawn`](Self::spawn).
#[derive(Clone, Debug)]
#[must_use]
pub struct Command {
    enter: Vec<String>,
    through: Vec<OsString>,
    words: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    stdin: Vec<u8>,
    logs: PathBuf,
}

/// What a program did.
#[derive(Clone, Debug)]
pub struct Output {
    /// The exit status, or -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Command {
    /// `enter` holds the arguments of `nsenter`.
    pub(super) fn entering(enter: &[&str], program: &OsStr, logs: &Path) -> Self {
        Self {
            enter: enter.iter().map(|&word| word.to_owned()).collect(),
            through: Vec::new(),
            words: vec![program.to_owned()],
            env: vec![("PATH".into(), tools::SYSTEM_PATH.into())],
            stdin: Vec::new(),
            logs: logs.to_owned(),
        }
    }

    /// Runs it under a wrapper, such as `setpriv`, that takes it as its last arguments.
    pub(super) fn through(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.through = words.into_iter().map(Into::into).collect();
        self
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.words.push(arg.as_ref().to_owned());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().to_owned()));
        self
    }

    /// Runs it with these credentials in place of the administrator's.
    pub fn identity(self, identity: &Identity) -> Self {
        self.env("KUBECONFIG", identity.kubeconfig())
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    /// Runs it, fails unless it exits with 0, and returns its standard output.
    pub async fn run(self) -> Result<String> {
        let words = self.words.join(OsStr::new(" "));
        let Output {
            code,
            stdout,
            stderr,
        } = self.output().await?;
        ensure!(code == 0, "{words:?} exited with {code}:\n{stdout}{stderr}");
        Ok(stdout)
    }

    /// Runs it, and accepts any exit status.
    pub async fn output(self) -> Result<Output> {
        let words = self.words.join(OsStr::new(" "));
        let output = tokio::process::Command::from(self.to_std()?).output();
        let output = tokio::time::timeout(HANG_TIMEOUT, output)
            .await
            .with_context(|| format!("{words:?} hangs"))?
            .with_context(|| format!("cannot run {words:?}"))?;
        Ok(Output {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    /// Starts it in the background. Its output is added to the log `NAME.log`.
    pub fn spawn(self, name: &str) -> Result<Process> {
        let log = self.logs.join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log)?;
        let mut command = self.to_std()?;
        command.process_group(0);
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot start {name}"))?;
        Ok(Process::new(child, log))
    }

    /// The same as a standard command, for a caller that wants its pipes or the terminal.
    pub fn to_std(&self) -> Result<std::process::Command> {
        let mut command = std::process::Command::new("nsenter");
        // A process enters a PID namespace by forking. `unshare` does that here
        // because `nsenter` would stop along with a frozen child, and not reap it.
        command.args(&self.enter).arg("--no-fork");
        command.args(["unshare", "--fork", "--"]);
        command.args(&self.through).args(&self.words);
        command.env_clear().envs(self.env.iter().cloned());
        if self.stdin.is_empty() {
            command.stdin(Stdio::null());
        } else {
            let mut input = tempfile::tempfile()?;
            input.write_all(&self.stdin)?;
            input.rewind()?;
            command.stdin(input);
        }
        Ok(command)
    }
}
