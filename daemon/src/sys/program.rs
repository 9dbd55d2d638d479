//! Running the node's own programs: never through a shell, always with a deadline.

use std::{
    io::Write,
    path::PathBuf,
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use refit_proto::text;
use tokio::{process::Command, time::timeout};

use super::{capture::Capture, timed_out, watchdog};

/// How much of a program's standard output is kept, counted from its end.
const ANSWER_LIMIT: u64 = 16 << 20;
/// The same for output that only explains a failure.
const LOG_LIMIT: u64 = 256 << 10;
const TRIM_INTERVAL: Duration = Duration::from_millis(20);

pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SYSTEMD_PATH: &str = "/usr/lib/systemd:/lib/systemd";

pub fn find(name: &str) -> Option<PathBuf> {
    let directories = PATH.split(':').chain(SYSTEMD_PATH.split(':'));
    let mut places = directories.map(|directory| PathBuf::from(directory).join(name));
    places.find(|path| path.is_file())
}

/// A program that leads a process group of its own. Dropping it kills the group.
struct Running {
    /// `None` once the program has ended by itself. Its children may be services, and stay.
    group: Option<Pid>,
    outputs: [Capture; 2],
}

impl Running {
    /// Keeps the output small until `end` is ready.
    async fn until<T>(&mut self, end: impl Future<Output = T>) -> std::io::Result<T> {
        let mut end = std::pin::pin!(end);
        loop {
            watchdog::beat();
            if let Ok(result) = timeout(TRIM_INTERVAL, &mut end).await {
                self.group = None;
                return Ok(result);
            }
            self.outputs.iter().try_for_each(Capture::trim)?;
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.group.map(|group| killpg(group, Signal::SIGKILL)) {
            tracing::warn!("cannot end a program: {error}");
        }
    }
}

fn too_slow(name: &str, deadline: Duration) -> anyhow::Error {
    timed_out(format!(
        "{name} did not end within {} s",
        deadline.as_secs()
    ))
}

/// One run of a program.
pub struct Call<'a> {
    pub name: &'a str,
    pub arguments: &'a [&'a str],
    pub variables: &'a [(&'a str, &'a str)],
    pub deadline: Duration,
}

impl Call<'_> {
    /// For a program whose output only explains a failure. `launcher` is a command
    /// that executes the program in its own place, or is empty.
    pub async fn log(&self, launcher: &[&str]) -> Result<Output> {
        self.capture(launcher, Stdio::null(), LOG_LIMIT).await
    }

    /// For a program that answers a request on its standard input. The request must fit into a pipe.
    pub async fn answer(&self, request: &[u8]) -> Result<Output> {
        let (reader, mut writer) = std::io::pipe()?;
        writer.write_all(request)?;
        drop(writer);
        self.capture(&[], reader.into(), ANSWER_LIMIT).await
    }

    async fn capture(&self, launcher: &[&str], input: Stdio, stdout_limit: u64) -> Result<Output> {
        let name = self.name;
        let path_of =
            |name| find(name).with_context(|| format!("this node has no {name}; install it"));
        let mut command = Command::new(path_of(launcher.first().unwrap_or(&name))?);
        if let [_, options @ ..] = launcher {
            command.args(options).arg(path_of(name)?);
        }
        let run = async {
            let outputs = [Capture::new(stdout_limit)?, Capture::new(LOG_LIMIT)?];
            let mut child = command
                .args(self.arguments)
                .env_clear()
                .envs([("PATH", PATH), ("LC_ALL", "C")])
                .envs(self.variables.iter().copied())
                .stdin(input)
                .stdout(outputs[0].writer()?)
                .stderr(outputs[1].writer()?)
                .process_group(0)
                .spawn()?;
            let group = child.id().map(|id| Pid::from_raw(id as i32));
            let mut running = Running { group, outputs };
            std::io::Result::Ok(Output {
                status: running.until(child.wait()).await??,
                stdout: running.outputs[0].read()?,
                stderr: running.outputs[1].read()?,
            })
        };
        timeout(self.deadline, run)
            .await
            .map_err(|_| too_slow(name, self.deadline))?
            .with_context(|| format!("cannot run {name}"))
    }
}

/// A program that has outlived the `refitd` that started it.
pub struct Orphan(Running);

impl Orphan {
    /// `None` if no `refitd` started the process.
    pub fn adopt(pid: i32) -> Option<Self> {
        let group = Pid::from_raw(pid);
        nix::unistd::getpgid(Some(group))
            .ok()
            .filter(|own| *own == group)?;
        let output = |descriptor| Capture::of_process(pid, descriptor, LOG_LIMIT);
        Some(Self(Running {
            outputs: [output(1)?, output(2)?],
            group: Some(group),
        }))
    }

    /// Waits for its end, and kills it with its children at the deadline.
    pub async fn wait(mut self, name: &str, deadline: Duration) -> Result<()> {
        let leader = self.0.group;
        let end = async {
            while leader.is_some_and(|pid| kill(pid, None).is_ok()) {
                tokio::time::sleep(TRIM_INTERVAL).await;
            }
        };
        let ended = timeout(deadline, self.0.until(end)).await;
        Ok(ended.map_err(|_| too_slow(name, deadline))??)
    }
}

/// Returns what a program wrote, however it exits.
pub async fn output(
    name: &str,
    arguments: &[&str],
    variables: &[(&str, &str)],
    deadline: Duration,
) -> Result<Output> {
    let call = Call {
        name,
        arguments,
        variables,
        deadline,
    };
    call.capture(&[], Stdio::null(), ANSWER_LIMIT).await
}

/// Returns the standard output of a program that exits 0.
pub async fn run(name: &str, arguments: &[&str], timeout: Duration) -> Result<String> {
    let output = output(name, arguments, &[], timeout).await?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let mut lines = stdout.lines().chain(stderr.lines()).map(str::trim);
        let last = lines.rfind(|line| !line.is_empty());
        let printed = last.map(|line| format!(": {}", text::excerpt(line, 300)));
        bail!(
            "{name} ended with {}{}",
            output.status,
            printed.unwrap_or_default()
        );
    }
    ensure!(
        (stdout.len() as u64) < ANSWER_LIMIT,
        "the answer of {name} is past the limit of 16 MiB"
    );
    Ok(stdout)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    async fn shell(script: &str, deadline: Duration) -> Result<Output> {
        let call = Call {
            name: "sh",
            arguments: &["-c", script],
            variables: &[],
            deadline,
        };
        call.log(&[]).await
    }

    fn is_running(pid: &str) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", pid.trim()));
        status.is_ok_and(|status| !status.contains("zombie"))
    }

    async fn until_ended(pid: &str) {
        let ended = async {
            while is_running(pid) {
                tokio::time::sleep(TRIM_INTERVAL).await;
            }
        };
        timeout(PATIENCE, ended).await.unwrap();
    }

    #[tokio::test]
    async fn a_child_that_is_left_running_delays_nothing_and_can_write_no_more() {
        let output = shell("sleep 300 & echo $!", PATIENCE).await.unwrap();
        let pid = String::from_utf8(output.stdout).unwrap();
        let written = fs::write(format!("/proc/{}/fd/1", pid.trim()), "more");
        assert!(is_running(&pid));
        kill(Pid::from_raw(pid.trim().parse().unwrap()), Signal::SIGKILL).unwrap();
        assert_eq!(
            written.unwrap_err().kind(),
            std::io::ErrorKind::PermissionDenied
        );
    }

    #[tokio::test]
    async fn only_the_end_of_a_long_output_takes_memory() {
        let script = "head -c 200M /dev/zero >&2
            until [ $(stat -L -c %b /proc/$$/fd/2) -lt 2048 ]; do sleep 0.1; done
            echo the cause >&2";
        let output = shell(script, PATIENCE).await.unwrap();
        assert_eq!(output.stderr.len() as u64, LOG_LIMIT);
        assert!(output.stderr.ends_with(b"the cause\n"));
    }

    #[tokio::test]
    async fn the_deadline_ends_the_children_too() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let script = format!("sleep 300 & echo $! >{}; wait", file.path().display());
        let error = shell(&script, Duration::from_secs(2)).await.unwrap_err();
        assert_eq!(error.to_string(), "sh did not end within 2 s");
        let pid = fs::read_to_string(&file).unwrap();
        assert!(!pid.is_empty());
        until_ended(&pid).await;
    }

    #[tokio::test]
    async fn only_a_program_of_refit_is_adopted_and_it_keeps_a_deadline() {
        let start = |stdout: Stdio, stderr: Stdio| {
            let mut sleep = Command::new("sleep");
            sleep.arg("300").stdout(stdout).stderr(stderr);
            sleep.process_group(0).kill_on_drop(true).spawn().unwrap()
        };
        let foreign = start(Stdio::null(), Stdio::null());
        assert!(Orphan::adopt(foreign.id().unwrap() as i32).is_none());

        let capture = Capture::new(LOG_LIMIT).unwrap();
        let mut own = start(capture.writer().unwrap(), capture.writer().unwrap());
        let orphan = Orphan::adopt(own.id().unwrap() as i32).unwrap();
        orphan.wait("sleep", TRIM_INTERVAL).await.unwrap_err();
        assert!(
            !timeout(PATIENCE, own.wait())
                .await
                .unwrap()
                .unwrap()
                .success()
        );
    }
}
