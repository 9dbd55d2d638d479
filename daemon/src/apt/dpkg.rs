//! dpkg's database, its lock, and running it unattended.

use std::{
    collections::BTreeSet,
    fs::File,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc,
};

use super::{Installed, State, Status, complaint};
use crate::sys::{
    program::{self, Call, Orphan},
    progress, watchdog,
};

const MARKS: &str = "/var/lib/apt/extended_states";
/// Whoever runs dpkg holds this lock.
const FRONTEND_LOCK: &str = "/var/lib/dpkg/lock-frontend";
/// dpkg itself holds this lock, also after its caller has died.
const DATABASE_LOCK: &str = "/var/lib/dpkg/lock";
/// Long enough for a usual run of unattended-upgrades.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);
const LOCK_POLL: Duration = Duration::from_secs(1);
/// A kernel's modules may be compiled as it is configured.
const TIMEOUT: Duration = Duration::from_secs(1800);

/// Takes dpkg out of the guard's unit, whose processes are all killed when the guard restarts.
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

const FORMAT: &str =
    "${Package} ${Architecture} ${db:Status-Want} ${db:Status-Status} ${Version}\n";

pub(super) async fn query(program: &str, arguments: &[&str]) -> Result<String> {
    let answer = program::run(program, arguments, TIMEOUT).await?;
    ensure!(
        (answer.len() as u64) < program::ANSWER_LIMIT,
        "the answer of {program} is past the limit of 16 MiB; install that package by hand"
    );
    Ok(answer)
}

pub async fn installed() -> Result<Installed> {
    let architecture = query("dpkg", &["--print-architecture"])
        .await?
        .trim()
        .to_owned();
    // Read directly, since an undo must not need apt to work.
    let marks = std::fs::read_to_string(MARKS).unwrap_or_default();
    let automatic = BTreeSet::from_iter(marks.split("\n\n").filter_map(|paragraph| {
        let field = |name| paragraph.lines().find_map(|line| line.strip_prefix(name));
        field("Auto-Installed: 1").and(field("Package: ").zip(field("Architecture: ")))
    }));
    let listed = query("dpkg-query", &["--show", "--showformat", FORMAT]).await?;
    let status = |line: &str| {
        let [package, arch, wanted, state, version] =
            Vec::from_iter(line.split(' ')).try_into().ok()?;
        let id = format!("{package}:{arch}");
        let name = if ["all", &architecture].contains(&arch) {
            package
        } else {
            &id
        }
        .to_owned();
        let status = Status {
            id,
            version: version.to_owned(),
            state: match state {
                "not-installed" => return None,
                "config-files" => State::Removed,
                "installed" => State::Installed,
                "triggers-awaited" | "triggers-pending" => State::Triggered,
                _ => State::Unfinished,
            },
            is_held: wanted == "hold",
            is_automatic: automatic
                .contains(&(package, if arch == "all" { &architecture } else { arch })),
        };
        Some((name, status))
    };
    let packages = listed.lines().filter_map(status).collect();
    Ok(Installed {
        architecture,
        packages,
    })
}

fn open_lock(path: &str) -> Result<File> {
    let file = File::options().create(true).append(true).open(path);
    file.with_context(|| format!("cannot open {path}"))
}

const WHOLE_FILE: libc::flock = libc::flock {
    l_type: libc::F_WRLCK as _,
    l_whence: libc::SEEK_SET as _,
    l_start: 0,
    l_len: 0,
    l_pid: 0,
};

/// The process that has locked the file, which is -1 if the kernel does not know.
fn holder(file: &File) -> nix::Result<Option<i32>> {
    let mut lock = WHOLE_FILE;
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    Ok((lock.l_type != libc::F_UNLCK as libc::c_short).then_some(lock.l_pid))
}

/// Keeps apt and unattended-upgrades away while the result lives. No dpkg runs by then.
pub async fn lock(may_cancel: bool) -> Result<File> {
    let (frontend, database) = (open_lock(FRONTEND_LOCK)?, open_lock(DATABASE_LOCK)?);
    let began = Instant::now();
    loop {
        let found = match fcntl(&frontend, FcntlArg::F_OFD_SETLK(&WHOLE_FILE)) {
            Ok(_) => holder(&database),
            Err(Errno::EAGAIN | Errno::EACCES) => holder(&frontend).map(|pid| pid.or(Some(-1))),
            Err(error) => Err(error),
        };
        let Some(pid) = found.with_context(|| format!("cannot lock {FRONTEND_LOCK}"))? else {
            return Ok(frontend);
        };
        if let Some(dpkg) = Orphan::adopt(pid) {
            progress::say("waiting for the dpkg that began before the guard restarted");
            dpkg.wait("dpkg", TIMEOUT).await?;
            continue;
        }
        let name = std::fs::read_to_string(format!("/proc/{pid}/comm"));
        let holder = name.map_or("another program".to_owned(), |it| {
            format!("{} (process {pid})", it.trim())
        });
        let minutes = LOCK_TIMEOUT.as_secs() / 60;
        if began.elapsed() > LOCK_TIMEOUT {
            bail!(
                "{holder} has held dpkg's lock for {minutes} minutes; end it, and run `refit retry`"
            );
        }
        progress::say(format!(
            "waiting up to {minutes} minutes for dpkg's lock, which {holder} holds"
        ));
        if may_cancel {
            progress::check()?;
        }
        watchdog::during(tokio::time::sleep(LOCK_POLL)).await;
    }
}

/// An undo must be able to run dpkg even where systemd starts no unit.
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

/// Runs dpkg or apt-mark, for a caller that holds the [`lock`]. No hook of apt's runs, and so
/// needrestart does not. `is_offline` keeps the packages' scripts from starting and stopping units.
pub async fn run(program: &str, arguments: &[&str], is_offline: bool) -> Result<()> {
    let mut variables = vec![
        ("DEBIAN_FRONTEND", "noninteractive"),
        ("DPKG_FRONTEND_LOCKED", "1"),
        ("UCF_FORCE_CONFFOLD", "1"),
        ("HOME", "/root"),
    ];
    variables.extend(is_offline.then_some(("SYSTEMD_OFFLINE", "1")));
    let call = Call {
        name: program,
        arguments,
        variables: &variables,
        deadline: TIMEOUT,
    };
    let has_scope = !is_offline && can_make_scope().await;
    let output = call.log(if has_scope { &OWN_SCOPE } else { &[] }).await?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        complaint(&output)
    );
    Ok(())
}
