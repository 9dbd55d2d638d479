//! Linux and systemd facilities that every other module may use.

pub mod program;
pub mod watch;
pub mod watchdog;

use std::io::{self, ErrorKind};

/// The error for a deadline that has passed.
pub fn timed_out(message: impl Into<String>) -> anyhow::Error {
    io::Error::new(ErrorKind::TimedOut, message.into()).into()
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
