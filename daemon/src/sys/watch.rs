//! Waiting for paths to change, through inotify.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use inotify::{EventMask, Inotify, WatchMask};
use tokio::io::unix::AsyncFd;

/// How often to look where inotify cannot be had, as on a node that has used up its watches.
const FALLBACK: Duration = Duration::from_secs(5);

const CHANGES: WatchMask = WatchMask::MODIFY
    .union(WatchMask::ATTRIB)
    .union(WatchMask::CREATE)
    .union(WatchMask::DELETE)
    .union(WatchMask::MOVE);

/// Watches each name on the way to its paths, since a rename replaces an inode.
/// A directory that appears later counts as a change, and needs a new watcher.
pub struct Watcher(Option<Watches>);

struct Watches {
    inotify: AsyncFd<Inotify>,
    /// By watch, the names that matter in its directory.
    names: HashMap<i32, HashSet<OsString>>,
}

impl Watcher {
    pub fn new(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let watches = Watches::new(paths.into_iter().collect());
        let watches =
            watches.inspect_err(|error| tracing::warn!("polling, as inotify fails: {error}"));
        Self(watches.ok())
    }

    /// Ends once something has changed since the last call. It may end for nothing.
    pub async fn changed(&mut self) {
        let Some(watches) = &mut self.0 else {
            return tokio::time::sleep(FALLBACK).await;
        };
        if let Err(error) = watches.changed().await {
            tracing::warn!("polling, as inotify fails: {error}");
            self.0 = None;
        }
    }
}

impl Watches {
    fn new(paths: Vec<PathBuf>) -> io::Result<Self> {
        let inotify = Inotify::init()?;
        let mut names: HashMap<_, HashSet<_>> = HashMap::new();
        let mut seen = HashSet::new();
        // From the top down, so that a directory made meanwhile is either seen or watched.
        let steps = paths
            .iter()
            .flat_map(|path| path.ancestors().collect::<Vec<_>>().into_iter().rev());
        for (directory, name) in steps.filter(|p| seen.insert(*p)).filter_map(split) {
            match inotify
                .watches()
                .add(directory, CHANGES | WatchMask::ONLYDIR)
            {
                Ok(watch) => {
                    let names = names.entry(watch.get_watch_descriptor_id());
                    names.or_default().insert(name);
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                Err(error) => return Err(error),
            }
        }
        #[allow(
            deprecated,
            reason = "its successor is unsafe, and `Inotify` owns its descriptor"
        )]
        let inotify = AsyncFd::new(inotify)?;
        Ok(Self { inotify, names })
    }

    async fn changed(&mut self) -> io::Result<()> {
        let mut buffer = [0; 4096];
        loop {
            let mut ready = self.inotify.readable_mut().await?;
            let read = ready.try_io(|inotify| {
                Ok(inotify.get_mut().read_events(&mut buffer)?.any(|event| {
                    let names = self.names.get(&event.wd.get_watch_descriptor_id());
                    event
                        .mask
                        .intersects(EventMask::Q_OVERFLOW | EventMask::UNMOUNT)
                        || event
                            .name
                            .zip(names)
                            .is_some_and(|(name, names)| names.contains(name))
                }))
            });
            if read.unwrap_or(Ok(false))? {
                return Ok(());
            }
        }
    }
}

fn split(path: &Path) -> Option<(&Path, OsString)> {
    Some((path.parent()?, path.file_name()?.to_owned()))
}
