//! A [`Disk`] in memory that can fail at any call, and can lose in a power cut
//! all that POSIX allows it to lose.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, ErrorKind},
};

use super::{Body, Disk, FileSystem, Kind, Meta, Space, Stat, Stream, file_name, parent};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process dies, half way through the call if that is a write.
    Kill,
    /// The same, and what is not flushed is lost, in whole or in part.
    PowerCut,
    /// The call fails, once.
    Error,
    /// From now on nothing fits but in the space that is freed.
    Full,
}

/// Counts the calls to a host, and makes some of them fail.
#[derive(Clone, Default)]
pub struct Faults {
    pub count: Cell<usize>,
    pub planned: RefCell<Vec<(usize, Fault)>>,
    /// The fault that has ended the process.
    pub dead: Cell<Option<Fault>>,
    /// The calls that changed nothing.
    pub reads: RefCell<BTreeSet<usize>>,
    filling: Cell<bool>,
}

impl Faults {
    pub fn pass(&self) -> io::Result<()> {
        if self.dead.get().is_some() {
            return Err(io::Error::other("the process is dead"));
        }
        let now = self.count.replace(self.count.get() + 1);
        let planned = self.planned.borrow();
        match planned.iter().find(|(at, _)| *at == now) {
            None => return Ok(()),
            Some((_, Fault::Full)) => {
                self.filling.set(true);
                return Ok(());
            }
            Some((_, Fault::Error)) => {}
            Some((_, fatal)) => self.dead.set(Some(*fatal)),
        }
        Err(io::Error::other("injected fault"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    pub kind: Kind,
    pub meta: Meta,
    pub bytes: Vec<u8>,
}

#[derive(Clone)]
struct State {
    contents: Contents,
    entries: BTreeMap<String, usize>,
}

#[derive(Clone)]
struct Inode {
    live: State,
    flushed: State,
}

#[derive(Clone)]
pub struct MemoryDisk {
    pub faults: Faults,
    inodes: RefCell<Vec<Inode>>,
    /// The bytes that still fit, once the disk is full.
    room: Cell<Option<usize>>,
    /// The size that the disk tells, which limits no write.
    capacity: Cell<Option<u64>>,
}

fn state(kind: Kind, meta: Meta, bytes: &[u8]) -> State {
    let (bytes, entries) = (bytes.to_vec(), BTreeMap::new());
    let contents = Contents { kind, meta, bytes };
    State { contents, entries }
}

impl MemoryDisk {
    pub fn new() -> Self {
        let live = state(Kind::Directory, Meta::root(0o755), &[]);
        let flushed = live.clone();
        Self {
            faults: Faults::default(),
            inodes: RefCell::new(vec![Inode { live, flushed }]),
            room: Cell::new(None),
            capacity: Cell::new(None),
        }
    }

    fn find(&self, path: &str) -> io::Result<usize> {
        let inodes = self.inodes.borrow();
        let mut names = path.split('/').filter(|name| !name.is_empty());
        let found = names.try_fold(0, |at, name| inodes[at].live.entries.get(name).copied());
        found.ok_or(ErrorKind::NotFound.into())
    }

    fn link(&self, path: &str, inode: Option<usize>) -> io::Result<()> {
        let directory = self.find(parent(path))?;
        let mut inodes = self.inodes.borrow_mut();
        if inodes[directory].live.contents.kind != Kind::Directory {
            return Err(ErrorKind::NotADirectory.into());
        }
        let entries = &mut inodes[directory].live.entries;
        let old = match inode {
            Some(inode) => entries.insert(file_name(path).to_owned(), inode),
            None => entries.remove(file_name(path)),
        };
        let freed = old.map_or(0, |old| inodes[old].live.contents.bytes.len());
        self.room.set(self.room.get().map(|room| room + freed));
        Ok(())
    }

    fn pass(&self) -> io::Result<()> {
        let passed = self.faults.pass();
        if self.faults.filling.take() {
            self.room.set(Some(0));
        }
        passed
    }

    fn pass_read(&self) -> io::Result<()> {
        self.faults
            .reads
            .borrow_mut()
            .insert(self.faults.count.get());
        self.pass()
    }

    /// Does work that is not the guard's: no fault strikes it, and its calls are not counted.
    pub fn unobserved<T>(&self, work: impl FnOnce() -> T) -> T {
        let faults = &self.faults;
        let (planned, reads) = (faults.planned.take(), faults.reads.take());
        let (count, dead, room) = (faults.count.get(), faults.dead.take(), self.room.take());
        let filling = faults.filling.take();
        let result = work();
        faults.planned.replace(planned);
        faults.reads.replace(reads);
        faults.count.set(count);
        faults.dead.set(dead);
        faults.filling.set(filling);
        self.room.set(room);
        result
    }

    /// What is at a path. This is not counted, and cannot fail.
    pub fn peek(&self, path: &str) -> Option<Contents> {
        let at = self.find(path).ok()?;
        Some(self.inodes.borrow()[at].live.contents.clone())
    }

    /// Every path below this one.
    pub fn snapshot(&self, path: &str) -> BTreeMap<String, Contents> {
        let entries = self.inodes.borrow()[self.find(path).unwrap()]
            .live
            .entries
            .clone();
        let mut all = BTreeMap::new();
        for path in entries.keys().map(|name| format!("{path}/{name}")) {
            all.extend(self.snapshot(&path));
            all.insert(path.clone(), self.peek(&path).unwrap());
        }
        all
    }

    pub fn flush_all(&self) {
        for inode in self.inodes.borrow_mut().iter_mut() {
            inode.flushed = inode.live.clone();
        }
    }

    fn used(&self) -> u64 {
        let files = self.snapshot("").into_values();
        files.map(|file| file.bytes.len() as u64).sum()
    }

    /// Gives the disk a size, of which so many bytes are free now.
    pub fn leave_free(&self, bytes: u64) {
        self.capacity.set(Some(self.used() + bytes));
    }

    pub fn free_up_space(&self) {
        self.room.set(None);
    }

    /// `survives` decides for each name and each inode whether its last change does.
    pub fn cut_power(&self, mut survives: impl FnMut() -> bool) {
        for Inode { live, flushed } in self.inodes.borrow_mut().iter_mut() {
            if survives() {
                flushed.contents = live.contents.clone();
            }
            let names = live.entries.keys().chain(flushed.entries.keys());
            for name in names.cloned().collect::<BTreeSet<_>>() {
                match (survives(), live.entries.get(&name)) {
                    (false, _) => None,
                    (true, Some(inode)) => flushed.entries.insert(name, *inode),
                    (true, None) => flushed.entries.remove(&name),
                };
            }
            *live = flushed.clone();
        }
    }
}

impl Disk for MemoryDisk {
    fn stat(&self, path: &str) -> io::Result<Option<Stat>> {
        self.pass_read()?;
        Ok(self.peek(path).map(|Contents { kind, meta, bytes }| Stat {
            kind,
            meta,
            size: bytes.len() as u64,
            hard_links: 1,
            modified: 0,
            // This disk has no clock, so every file may just have changed.
            changed: i128::MAX,
        }))
    }

    fn open_file(&self, path: &str) -> io::Result<Stream> {
        self.pass_read()?;
        let file = self.peek(path).ok_or(ErrorKind::NotFound)?;
        Ok(Box::new(io::Cursor::new(file.bytes)))
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        self.pass_read()?;
        let at = self.find(path)?;
        Ok(self.inodes.borrow()[at]
            .live
            .entries
            .keys()
            .cloned()
            .collect())
    }

    fn space(&self, _: &str) -> io::Result<Space> {
        self.pass_read()?;
        let left = self
            .capacity
            .get()
            .map(|capacity| capacity.saturating_sub(self.used()));
        let free = self
            .room
            .get()
            .map(|room| room as u64)
            .or(left)
            .unwrap_or(u64::MAX);
        Ok(Space {
            file_system: FileSystem::Device(0),
            capacity: self.capacity.get().unwrap_or_default(),
            free,
            available: free,
            is_read_only: false,
        })
    }

    fn create(&self, path: &str, body: Body, meta: &Meta) -> io::Result<()> {
        let was_dead = self.faults.dead.get().is_some();
        let mut result = self.pass();
        if self.find(path).is_ok() {
            return result.and(Err(ErrorKind::AlreadyExists.into()));
        }
        let mut bytes = Vec::new();
        let kind = match body {
            Body::File(contents) => {
                result = result.and(contents.read_to_end(&mut bytes).map(drop));
                Kind::File
            }
            Body::Directory => Kind::Directory,
            Body::Link(target) => Kind::Link(target.to_owned()),
        };
        let bare = match kind {
            Kind::Link(_) => state(kind.clone(), meta.clone(), &[]),
            _ => state(kind.clone(), Meta::root(0o700), &[]),
        };
        match self.room.get().map(|room| room.checked_sub(bytes.len())) {
            _ if was_dead => return result,
            Some(None) => result = result.and(Err(ErrorKind::StorageFull.into())),
            Some(left) if result.is_ok() => self.room.set(left),
            _ => {}
        }
        let live = match result {
            Ok(()) => state(kind, meta.clone(), &bytes),
            Err(_) => bare.clone(),
        };
        self.inodes.borrow_mut().push(Inode {
            live,
            flushed: bare,
        });
        let inode = self.inodes.borrow().len() - 1;
        self.link(path, Some(inode)).and(result)
    }

    fn set_meta(&self, path: &str, meta: &Meta) -> io::Result<()> {
        self.pass()?;
        let at = self.find(path)?;
        let own = &mut self.inodes.borrow_mut()[at].live.contents.meta;
        let mut xattrs = std::mem::take(&mut own.xattrs);
        xattrs.extend(meta.xattrs.clone());
        *own = Meta {
            xattrs,
            ..meta.plain()
        };
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.pass()?;
        if self.peek(to).is_some_and(|old| old.kind == Kind::Directory) {
            return Err(ErrorKind::IsADirectory.into());
        }
        self.link(to, Some(self.find(from)?))?;
        let room = self.room.get();
        self.link(from, None).inspect(|()| self.room.set(room))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.pass()?;
        let at = self.find(path)?;
        if !self.inodes.borrow()[at].live.entries.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.link(path, None)
    }

    fn sync(&self, path: &str) -> io::Result<()> {
        self.pass()?;
        let at = self.find(path)?;
        let inode = &mut self.inodes.borrow_mut()[at];
        inode.flushed = inode.live.clone();
        Ok(())
    }

    fn lock_accounts(&self) -> io::Result<Option<File>> {
        self.pass().map(|()| None)
    }
}
