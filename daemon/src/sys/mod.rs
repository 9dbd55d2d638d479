//! Linux and systemd facilities that every other module may use.

mod capture;
pub mod program;
pub mod progress;
mod version;
pub mod watch;
pub mod watchdog;

use std::io::{self, ErrorKind};

use nix::libc;
pub use version::{Upgrade, Version};

/// For `fcntl`: a lock for writing, on all of a file.
pub const WHOLE_FILE: libc::flock = libc::flock {
    l_type: libc::F_WRLCK as _,
    l_whence: libc::SEEK_SET as _,
    l_start: 0,
    l_len: 0,
    l_pid: 0,
};

/// The error for a deadline that has passed.
pub fn timed_out(message: impl Into<String>) -> anyhow::Error {
    io::Error::new(ErrorKind::TimedOut, message.into()).into()
}

/// The error for a server that fails to deliver. That is not the config's fault, however long it lasts.
pub fn unavailable(message: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::HostUnreachable, message.into())
}

pub fn is_unavailable(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|c| c.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == ErrorKind::HostUnreachable)
}

/// Whether trying again may help. That holds for a timeout and for a failed
/// system call, unless someone must first change the node. Every other error
/// is about the config.
pub fn is_transient(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|c| c.downcast_ref::<io::Error>());
    causes.any(|cause| {
        !matches!(
            cause.kind(),
            ErrorKind::StorageFull
                | ErrorKind::QuotaExceeded
                | ErrorKind::ReadOnlyFilesystem
                | ErrorKind::PermissionDenied
                | ErrorKind::NotADirectory
                | ErrorKind::InvalidData
                | ErrorKind::InvalidFilename
                | ErrorKind::FileTooLarge
        )
    })
}
