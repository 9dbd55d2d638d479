//! The file that takes a program's output.
//!
//! A pipe has two faults: a child that the program leaves running holds it open, and a
//! program that outlives this process dies at its next write. The file is in memory, so it
//! works on a full or read-only disk, and keeps credentials off the disk.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    process::Stdio,
};

use nix::{
    fcntl::{FallocateFlags, FcntlArg, OFlag, SealFlag, fallocate, fcntl},
    sys::memfd::{MFdFlags, memfd_create},
};

const NAME: &str = "refit-output";

/// Keeps the end of what is written to it. Once it is dropped, all writes fail.
pub struct Capture {
    file: File,
    limit: u64,
}

impl Capture {
    pub fn new(limit: u64) -> io::Result<Self> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create(NAME, flags)?);
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(Self { file, limit })
    }

    /// The capture that another `refitd` gave to a process as this descriptor, if there is one.
    pub fn of_process(pid: i32, descriptor: u8, limit: u64) -> Option<Self> {
        let link = format!("/proc/{pid}/fd/{descriptor}");
        let target = fs::read_link(&link).ok()?;
        if target.as_os_str() != &*format!("/memfd:{NAME} (deleted)") {
            return None;
        }
        let file = File::options().read(true).write(true).open(link).ok()?;
        Some(Self { file, limit })
    }

    pub fn writer(&self) -> io::Result<Stdio> {
        self.file.try_clone().map(Stdio::from)
    }

    /// Frees all but the end.
    pub fn trim(&self) -> io::Result<()> {
        let excess = self.file.metadata()?.len().saturating_sub(self.limit);
        if excess > 0 {
            let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            fallocate(&self.file, hole, 0, excess as _)?;
        }
        Ok(())
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        let length = self.file.metadata()?.len();
        let start = length.saturating_sub(self.limit);
        let mut bytes = vec![0; (length - start) as usize];
        let count = self.file.read_at(&mut bytes, start)?;
        bytes.truncate(count);
        Ok(bytes)
    }
}

impl Drop for Capture {
    /// A child that is left running must not fill the memory.
    fn drop(&mut self) {
        let sealed = fcntl(&self.file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_GROW));
        if let Err(error) = sealed.map_err(Into::into).and(self.file.set_len(0)) {
            tracing::warn!("cannot close a program's output: {error}");
        }
    }
}
