//! Running a program that runs packages' scripts: under its lock, and so that it outlives the guard.

use std::{
    fs::File,
    process::Output,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc,
};

use crate::sys::{
    self,
    program::{Call, Orphan},
    progress, watchdog,
};

/// Long enough for a usual run of the distribution's automatic updates.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);
const LOCK_POLL: Duration = Duration::from_secs(1);
/// A kernel's modules may be compiled as it is configured.
const SCRIPTS_TIMEOUT: Duration = Duration::from_secs(1800);

/// Takes the program out of the guard's unit, whose processes are all killed when the guard restarts.
const OWN_SCOPE: [&str; 8] = [
    "systemd-run",
    "--scope",
    "--quiet",
    "--collect",
    "--slice=-.slice",
    "--property=TasksMax=infinity",
    "--description=Refit is changing packages",
    "--",
];
const SCOPE_TIMEOUT: Duration = Duration::from_secs(30);

/// The files that are locked while a program changes packages.
pub struct Lock {
    pub program: &'static str,
    /// Whoever runs the program holds this lock.
    pub of_caller: &'static str,
    /// The program itself holds this lock, also after its caller has died.
    pub of_program: &'static str,
}

fn open_lock(path: &str) -> Result<File> {
    let file = File::options().create(true).append(true).open(path);
    file.with_context(|| format!("cannot open {path}"))
}

/// The process that has locked the file, which is -1 if the kernel does not know.
fn holder(file: &File) -> nix::Result<Option<i32>> {
    let mut lock = sys::WHOLE_FILE;
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    Ok((lock.l_type != libc::F_UNLCK as libc::c_short).then_some(lock.l_pid))
}

/// Waits until the program is not running, and locks out its other callers while the result lives.
pub async fn take(lock: &Lock, may_cancel: bool) -> Result<File> {
    let Lock { program, .. } = lock;
    let (frontend, database) = (open_lock(lock.of_caller)?, open_lock(lock.of_program)?);
    let began = Instant::now();
    loop {
        let found = match fcntl(&frontend, FcntlArg::F_OFD_SETLK(&sys::WHOLE_FILE)) {
            Ok(_) => holder(&database),
            Err(Errno::EAGAIN | Errno::EACCES) => holder(&frontend).map(|pid| pid.or(Some(-1))),
            Err(error) => Err(error),
        };
        let Some(pid) = found.with_context(|| format!("cannot lock {}", lock.of_caller))? else {
            return Ok(frontend);
        };
        if let Some(orphan) = Orphan::adopt(pid) {
            progress::say(format!(
                "waiting for the {program} that began before the guard restarted"
            ));
            orphan.wait(program, SCRIPTS_TIMEOUT).await?;
            continue;
        }
        let name = std::fs::read_to_string(format!("/proc/{pid}/comm"));
        let holder = name.map_or("another program".to_owned(), |name| {
            format!("{} (process {pid})", name.trim())
        });
        let minutes = LOCK_TIMEOUT.as_secs() / 60;
        if began.elapsed() > LOCK_TIMEOUT {
            bail!(
                "{holder} has held {program}'s lock for {minutes} minutes; end it, and run `refit retry`"
            );
        }
        progress::say(format!(
            "waiting up to {minutes} minutes for {program}'s lock, which {holder} holds"
        ));
        if may_cancel {
            progress::check()?;
        }
        watchdog::during(tokio::time::sleep(LOCK_POLL)).await;
    }
}

/// An undo must be able to change packages even where systemd starts no unit.
async fn can_make_scope() -> bool {
    let call = Call {
        name: "true",
        arguments: &[],
        variables: &[],
        deadline: SCOPE_TIMEOUT,
    };
    let output = call.log(&OWN_SCOPE).await;
    output.is_ok_and(|output| output.status.success())
}

/// `is_offline` keeps the scripts from starting and stopping units.
pub async fn run(
    name: &str,
    arguments: &[&str],
    variables: &[(&str, &str)],
    is_offline: bool,
) -> Result<Output> {
    let mut variables = variables.to_vec();
    variables.extend(is_offline.then_some(("SYSTEMD_OFFLINE", "1")));
    let call = Call {
        name,
        arguments,
        variables: &variables,
        deadline: SCRIPTS_TIMEOUT,
    };
    let has_scope = !is_offline && can_make_scope().await;
    call.log(if has_scope { &OWN_SCOPE } else { &[] }).await
}
