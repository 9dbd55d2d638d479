//! Files that have no effect on any node, because of their name, place, mode or text.

use crate::{
    block::lacks_last_line_break,
    config::{Account, Entry, HostPath, UnitName},
    paths::{self, is_within},
    unit_file,
};

/// Why a file has no effect, and the remedy.
pub type Cause = (String, String);

/// Directories, who reads them, and the endings of the names that it reads.
#[rustfmt::skip]
const ENDINGS: &[(&str, &str, &str)] = &[
    ("/etc/apt/sources.list.d", "apt", ".list .sources"),
    ("/etc/apt/trusted.gpg.d", "apt", ".asc .gpg"),
    ("/etc/audit/rules.d", "augenrules", ".rules"),
    ("/etc/chrony/conf.d", "chrony", ".conf"),
    ("/etc/chrony/sources.d", "chrony", ".sources"),
    ("/etc/containers/registries.conf.d", "CRI-O", ".conf"),
    (paths::KUBELET_CONFIG_DIR, "the kubelet", ".conf"),
    ("/etc/ld.so.conf.d", "ldconfig", ".conf"),
    ("/etc/modprobe.d", "modprobe", ".conf"),
    ("/etc/NetworkManager/conf.d", "NetworkManager", ".conf"),
    ("/etc/profile.d", "a login shell", ".sh .csh .local"),
    ("/etc/rsyslog.d", "rsyslog", ".conf"),
    ("/etc/security/limits.d", "pam_limits", ".conf"),
    ("/etc/ssh/ssh_config.d /etc/ssh/sshd_config.d", "OpenSSH", ".conf"),
    ("/etc/binfmt.d /etc/modules-load.d /etc/sysctl.d /etc/sysusers.d /etc/tmpfiles.d", "systemd", ".conf"),
    ("/etc/udev/rules.d", "udev", ".rules"),
    ("/etc/yum.repos.d", "dnf", ".repo"),
    ("/usr/local/share/ca-certificates", "update-ca-certificates", ".crt"),
];

const CRON_SCRIPTS: &str = "/etc/cron.hourly /etc/cron.daily /etc/cron.weekly /etc/cron.monthly";

fn is_among(directory: &str, directories: &str) -> bool {
    directories.split(' ').any(|listed| listed == directory)
}

/// Whether a boot empties the directory that the path is in.
pub fn is_temporary(path: &str) -> bool {
    ["/run", "/var/run", "/tmp"]
        .iter()
        .any(|directory| is_within(path, directory))
}

/// Why the program that reads the file's directory skips this name.
pub fn by_name(path: &HostPath) -> Option<Cause> {
    let (directory, name) = (path.parent()?, path.file_name());
    if *directory == *"/etc/sudoers.d" && (name.contains('.') || name.ends_with('~')) {
        let message = "sudo skips a file whose name has a dot or ends in ~";
        return Some((message.into(), "rename it".into()));
    }
    let below = directory
        .strip_prefix(paths::UNIT_DIR)
        .and_then(|rest| rest.strip_prefix('/'));
    let stem = below.and_then(|rest| rest.strip_suffix(".d"));
    // A type alone, as in `timer.d`, stands for all units of that type.
    if let Some(stem) = stem.filter(|stem| format!("a.{stem}").parse::<UnitName>().is_err()) {
        return Some((
            format!("{stem} is not a unit"),
            format!("did you mean {stem}.service.d?"),
        ));
    }
    let of_systemd = directory.starts_with("/etc/systemd/") && directory.ends_with(".d");
    let listed = ENDINGS.iter().find(|(all, ..)| is_among(&directory, all));
    let (_, reader, endings) = listed.or(of_systemd.then_some(&("", "systemd", ".conf")))?;
    let (usual, _) = endings.split_once(' ').unwrap_or((endings, ""));
    (!endings.split(' ').any(|ending| name.ends_with(ending))).then(|| {
        let message = format!("{reader} skips a file of this name in {directory}");
        (message, format!("end the name in {usual}"))
    })
}

fn by_place(path: &str) -> Option<Cause> {
    let remedy = "put it below /etc or /var/lib, or create it with a file in /etc/tmpfiles.d";
    is_temporary(path).then(|| ("it is lost at the next boot".into(), remedy.into()))
}

/// Why a block, which goes last in its file, may not do what it seems to.
pub fn cause_for_block(path: &HostPath) -> Option<Cause> {
    if ["/etc/ssh/sshd_config", "/etc/ssh/ssh_config"].contains(&&**path) {
        let message = "OpenSSH takes the first value of a setting, and a block goes last";
        return Some((message.into(), format!("write a file in {path}.d")));
    }
    by_place(path).or_else(|| by_name(path))
}

/// Why an entry will not do what it seems to.
pub fn cause(path: &HostPath, entry: &Entry) -> Option<Cause> {
    let found = |message: &str, remedy: &str| Some((message.to_owned(), remedy.to_owned()));
    if let Some(cause) = by_place(path).filter(|_| *entry != Entry::Absent) {
        return Some(cause);
    }
    if *entry == Entry::Absent && path.contains(['*', '?']) {
        return found("a path is not a pattern", "list each file");
    }
    let (contents, mode, owner) = match entry {
        Entry::File {
            contents,
            mode,
            owner,
        } => (Some(&**contents), mode, owner),
        Entry::Unresolved { mode, owner, .. } => (None, mode, owner),
        _ => return None,
    };
    let directory = path.parent()?;
    let only_root_writes = owner.user == Account::Id(0) && mode & 0o022 == 0;
    let first_line = contents
        .unwrap_or_default()
        .split(|byte| *byte == b'\n')
        .next()?;
    let is_script = first_line.starts_with(b"#!");
    let is_for_cron = *directory == *"/etc/cron.d";
    let is_cron_script = is_among(&directory, CRON_SCRIPTS);
    let must_run = is_cron_script || is_script && paths::is_program_directory(&directory);
    match by_name(path) {
        Some(cause) => Some(cause),
        None if is_among(&directory, "/etc/sudoers.d /etc/cron.d /etc/logrotate.d")
            && !only_root_writes =>
        {
            found(
                "a file here is skipped unless it is root's, and only root may write it",
                "leave out the user, and use the mode 0440 for sudoers, or else 0644",
            )
        }
        None if (is_for_cron || is_cron_script) && path.file_name().contains('.') => found(
            "Debian's and Ubuntu's cron skip a file whose name has a dot",
            "rename it",
        ),
        None if is_for_cron && contents.is_some_and(lacks_last_line_break) => found(
            "cron skips a file whose last line has no line break",
            "add one, as `text: |` does",
        ),
        None if must_run && mode & 0o111 == 0 => {
            found("this script is not executable", "give it the mode 0755")
        }
        None if is_script && first_line.ends_with(b"\r") => found(
            "this script has Windows line ends, so its interpreter will not be found",
            "save it with Unix line ends",
        ),
        None => by_text(path, &directory, str::from_utf8(contents?).ok()?),
    }
}

fn by_text(path: &str, directory: &str, text: &str) -> Option<Cause> {
    let lacks_section = || {
        unit_file::parse(text)
            .first()
            .is_some_and(|(section, ..)| section.is_empty())
    };
    let (message, remedy) = match path {
        "/etc/hosts" if !text.contains("localhost") => (
            "this replaces the node's file, and lacks localhost",
            "add lines with `block`",
        ),
        "/etc/sudoers" if !text.contains("includedir") => (
            "this replaces the node's file, so that nothing reads /etc/sudoers.d",
            "write a file in that directory",
        ),
        _ if directory == "/etc/cron.d" && text.lines().any(lacks_user) => (
            "a job here needs a user between its time and its command",
            "add one, such as root",
        ),
        _ if directory.starts_with("/etc/systemd/")
            && directory.ends_with(".conf.d")
            && lacks_section() =>
        {
            (
                "systemd ignores a setting that comes before any section",
                "begin with the section's name, such as [Journal]",
            )
        }
        _ => return None,
    };
    Some((message.into(), remedy.into()))
}

/// Whether a line of a system crontab has a path where its user belongs.
fn lacks_user(line: &str) -> bool {
    let time_fields = match line.trim_start().chars().next() {
        Some('@') => 1,
        Some('*' | '0'..='9') => 5,
        _ => return false,
    };
    line.split_whitespace()
        .nth(time_fields)
        .is_some_and(|user| user.contains('/'))
}
