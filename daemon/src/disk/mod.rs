//! A node's file system, in three layers.
//!
//! [`Disk`] is the handful of system calls, and the place where tests inject
//! faults. [`Tree`] adds symbolic links and durable writes. [`converge`] puts
//! many paths into a recorded state, however far an earlier attempt got.

pub mod authorized_keys;
pub mod block;
mod converge;
mod digest;
mod item;
#[cfg(test)]
pub mod memory;
mod real;
mod space;
mod tree;

use std::{
    fs::File,
    io::{self, Read},
};

pub use converge::{OnError, converge};
pub use digest::Digest;
pub use item::{Item, Meta};
pub use real::RealDisk;
pub use space::{FileSystem, Floors, SMALL_CHANGE, Space, Threshold};
pub use tree::{Tree, file_name, is_staged, locate, parent, resolve, staged};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Link(String),
    /// A device, a socket or a pipe.
    Special,
}

#[derive(Clone, Debug)]
pub struct Stat {
    pub kind: Kind,
    pub meta: Meta,
    pub size: u64,
    pub hard_links: u64,
    /// Nanoseconds since 1970.
    pub modified: i128,
    /// The same for the last change of any kind. No program can set this time.
    pub changed: i128,
}

/// What to create.
pub enum Body<'a> {
    File(&'a mut dyn Read),
    Directory,
    Link(&'a str),
}

/// A file's contents, on their way from one place to another.
pub type Stream = Box<dyn Read>;

/// Paths are absolute within the node's root. No call follows a symbolic link,
/// in any component, and nothing is durable until [`Disk::sync`].
pub trait Disk {
    fn stat(&self, path: &str) -> io::Result<Option<Stat>>;
    fn open_file(&self, path: &str) -> io::Result<Stream>;
    fn list(&self, path: &str) -> io::Result<Vec<String>>;
    /// The directory's file system.
    fn space(&self, path: &str) -> io::Result<Space>;
    /// The bytes that root can write in the directory. An error if it is read-only.
    fn free_space(&self, path: &str) -> io::Result<u64> {
        self.space(path)?.writable()
    }
    /// Fails if the path exists.
    fn create(&self, path: &str, body: Body, meta: &Meta) -> io::Result<()>;
    fn set_meta(&self, path: &str, meta: &Meta) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file, a link or an empty directory.
    fn remove(&self, path: &str) -> io::Result<()>;
    fn sync(&self, path: &str) -> io::Result<()>;
    /// Keeps `passwd` and `useradd` away from `/etc/shadow` while the result lives.
    fn lock_accounts(&self) -> io::Result<Option<File>>;
}
