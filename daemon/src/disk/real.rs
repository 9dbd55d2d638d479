//! The [`Disk`] of a real directory.
//!
//! Each path is walked one component at a time with `O_NOFOLLOW`. So an
//! absolute link cannot lead out of `--root`, and a user who swaps `~/.ssh`
//! for a link cannot redirect root's writes.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, BufReader, ErrorKind, Read},
    os::{
        fd::OwnedFd,
        unix::fs::{MetadataExt, PermissionsExt, fchown},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    fcntl::{AtFlags, FcntlArg, OFlag, fcntl, open, openat, readlinkat, renameat},
    libc,
    sys::{
        stat::{Mode, mkdirat},
        statfs::{BTRFS_SUPER_MAGIC, fstatfs},
        statvfs::{FsFlags, fstatvfs},
    },
    unistd::{UnlinkatFlags, fchownat, getegid, geteuid, symlinkat, unlinkat},
};
use xattr::FileExt;

use super::{Body, Disk, FileSystem, Kind, Meta, Space, Stat, Stream};
use crate::sys::{self, watchdog};

/// How much of a file is in memory at a time.
const CHUNK: usize = 64 << 10;

pub struct RealDisk {
    path: PathBuf,
    root: OwnedFd,
    /// Who stands for root: whoever runs the program, so that `--root` needs no privilege.
    owner: (u32, u32),
}

impl RealDisk {
    pub fn open(root: &Path) -> Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let fd = open(root, flags, Mode::empty())
            .with_context(|| format!("cannot use {} as the root directory", root.display()))?;
        let privileged = geteuid().is_root();
        let group = if privileged { 0 } else { getegid().as_raw() };
        Ok(Self {
            path: root.to_owned(),
            root: fd,
            owner: (geteuid().as_raw(), group),
        })
    }

    /// Where this process finds a path that has no links in it.
    pub fn outside(&self, path: &str) -> PathBuf {
        self.path.join(path.trim_start_matches('/'))
    }

    /// Keeps every other refitd from the directory while the result lives.
    pub fn lock(&self, path: &str) -> Result<File> {
        let directory = self.file(path, OFlag::O_DIRECTORY);
        let directory = directory.with_context(|| format!("cannot open {path}"))?;
        let locked = directory.try_lock().ok();
        locked.with_context(|| format!("another refitd is using {path}; wait until it ends"))?;
        Ok(directory)
    }

    fn parent<'a>(&self, path: &'a str) -> io::Result<(OwnedFd, &'a str)> {
        watchdog::beat();
        let mut parts = path.split('/').filter(|part| !part.is_empty());
        let name = parts.next_back().unwrap_or(".");
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mut directory = self.root.try_clone()?;
        for part in parts {
            directory = openat(&directory, part, flags, Mode::empty())?;
        }
        Ok((directory, name))
    }

    fn file(&self, path: &str, flags: OFlag) -> io::Result<File> {
        let (directory, name) = self.parent(path)?;
        let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
        Ok(openat(&directory, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
    }

    fn real_owner(&self, meta: &Meta) -> (u32, u32) {
        let real = |id, root| if id == 0 { root } else { id };
        (real(meta.uid, self.owner.0), real(meta.gid, self.owner.1))
    }

    /// The owner goes first: changing it clears set-id bits and capabilities.
    fn set_attributes(&self, file: &File, meta: &Meta) -> io::Result<()> {
        let (uid, gid) = self.real_owner(meta);
        let found = file.metadata()?;
        if (found.uid(), found.gid()) != (uid, gid) {
            fchown(file, Some(uid), Some(gid))?;
        }
        if file.metadata()?.mode() & 0o7777 != meta.mode {
            file.set_permissions(Permissions::from_mode(meta.mode))?;
        }
        let mut xattrs = meta.xattrs.iter();
        xattrs.try_for_each(|(name, value)| file.set_xattr(name, value))
    }
}

fn xattrs(path: &Path) -> io::Result<BTreeMap<String, refit_proto::config::Bytes>> {
    let names = match xattr::list(path) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(BTreeMap::new()),
        names => names?,
    };
    let mut found = BTreeMap::new();
    for name in names {
        if let (Some(text), Some(value)) = (name.to_str(), xattr::get(path, &name)?) {
            found.insert(text.to_owned(), value.into());
        }
    }
    Ok(found)
}

fn is_missing(error: &io::Error) -> bool {
    let codes = [libc::ENOENT, libc::ENOTDIR, libc::ELOOP];
    error.raw_os_error().is_some_and(|c| codes.contains(&c))
}

/// Reading a large file is progress too.
struct Watched(File);

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        watchdog::beat();
        self.0.read(buffer)
    }
}

impl Disk for RealDisk {
    fn stat(&self, path: &str) -> io::Result<Option<Stat>> {
        let file = match self.file(path, OFlag::O_PATH) {
            Err(error) if is_missing(&error) => return Ok(None),
            file => file?,
        };
        let found = file.metadata()?;
        let kind = if found.is_file() {
            Kind::File
        } else if found.is_dir() {
            Kind::Directory
        } else if found.is_symlink() {
            let invalid = || io::Error::new(ErrorKind::InvalidFilename, "its target is not UTF-8");
            let target = readlinkat(&file, "")?.into_string();
            Kind::Link(target.map_err(|_| invalid())?)
        } else {
            Kind::Special
        };
        let shown = |id, root| if id == root { 0 } else { id };
        Ok(Some(Stat {
            kind,
            meta: Meta {
                mode: found.mode() & 0o7777,
                uid: shown(found.uid(), self.owner.0),
                gid: shown(found.gid(), self.owner.1),
                xattrs: xattrs(&self.outside(path))?,
            },
            size: found.len(),
            hard_links: found.nlink(),
            modified: i128::from(found.mtime()) * 1_000_000_000 + i128::from(found.mtime_nsec()),
            changed: i128::from(found.ctime()) * 1_000_000_000 + i128::from(found.ctime_nsec()),
        }))
    }

    fn open_file(&self, path: &str) -> io::Result<Stream> {
        Ok(Box::new(Watched(self.file(path, OFlag::O_RDONLY)?)))
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.outside(path))?;
        entries
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn space(&self, path: &str) -> io::Result<Space> {
        let directory = self.file(path, OFlag::O_PATH)?;
        let found = fstatvfs(&directory)?;
        let bytes = |blocks: u64| blocks.saturating_mul(found.fragment_size());
        // Some file systems, such as a tmpfs with no limit, tell no size.
        let left = |blocks| {
            if found.blocks() == 0 {
                u64::MAX
            } else {
                bytes(blocks)
            }
        };
        let capacity = bytes(found.blocks());
        Ok(Space {
            file_system: if fstatfs(&directory)?.filesystem_type() == BTRFS_SUPER_MAGIC {
                FileSystem::Btrfs { capacity }
            } else {
                FileSystem::Device(directory.metadata()?.dev())
            },
            capacity,
            free: left(found.blocks_free()),
            available: left(found.blocks_available()),
            is_read_only: found.flags().contains(FsFlags::ST_RDONLY),
        })
    }

    fn create(&self, path: &str, body: Body, meta: &Meta) -> io::Result<()> {
        match body {
            Body::File(contents) => {
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
                let mut file = self.file(path, flags)?;
                io::copy(&mut BufReader::with_capacity(CHUNK, contents), &mut file)?;
                self.set_attributes(&file, meta)
            }
            Body::Directory => {
                let (directory, name) = self.parent(path)?;
                mkdirat(&directory, name, Mode::S_IRWXU)?;
                self.set_meta(path, meta)
            }
            Body::Link(target) => {
                let (directory, name) = self.parent(path)?;
                symlinkat(target, &directory, name)?;
                let (uid, gid) = self.real_owner(meta);
                let flags = AtFlags::AT_SYMLINK_NOFOLLOW;
                fchownat(&directory, name, Some(uid.into()), Some(gid.into()), flags)?;
                let mut xattrs = meta.xattrs.iter();
                xattrs.try_for_each(|(name, value)| xattr::set(self.outside(path), name, value))
            }
        }
    }

    fn set_meta(&self, path: &str, meta: &Meta) -> io::Result<()> {
        let file = self.file(path, OFlag::O_RDONLY)?;
        // A user could make a hard link to a file of root's, in order to be given it.
        let found = file.metadata()?;
        if !found.is_dir() && found.nlink() > 1 {
            return Err(io::Error::other("it has more than one hard link"));
        }
        self.set_attributes(&file, meta)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let (from, to) = (self.parent(from)?, self.parent(to)?);
        Ok(renameat(&from.0, from.1, &to.0, to.1)?)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let (directory, name) = self.parent(path)?;
        match unlinkat(&directory, name, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::EISDIR) => Ok(unlinkat(&directory, name, UnlinkatFlags::RemoveDir)?),
            result => Ok(result?),
        }
    }

    fn sync(&self, path: &str) -> io::Result<()> {
        self.file(path, OFlag::O_RDONLY)?.sync_all()
    }

    fn lock_accounts(&self) -> io::Result<Option<File>> {
        let file = match self.file("/etc/.pwd.lock", OFlag::O_WRONLY) {
            Err(error) if is_missing(&error) => return Ok(None),
            file => file?,
        };
        fcntl(&file, FcntlArg::F_OFD_SETLKW(&sys::WHOLE_FILE))?;
        Ok(Some(file))
    }
}
