//! Remembering what was found out about a file until the file changes, so that it is not read again.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use crate::disk::Tree;

/// A file system's clock is coarse, so a second write this soon after the first may not show in the file's times.
const CLOCK_TICK: Duration = Duration::from_secs(1);

/// When a file last changed, and its size. `None` if the file is missing or has only just changed.
type Fingerprint = Option<(i128, u64)>;

#[derive(Default)]
pub struct UntilChanged<T>(BTreeMap<String, (Fingerprint, T)>);

fn fingerprint(tree: Tree, path: &str, now: SystemTime) -> Fingerprint {
    let stat = tree.stat(path).ok()??;
    let settled = now
        .duration_since(SystemTime::UNIX_EPOCH)
        .ok()?
        .checked_sub(CLOCK_TICK)?;
    (stat.changed < settled.as_nanos().cast_signed()).then_some((stat.changed, stat.size))
}

impl<T: Clone> UntilChanged<T> {
    /// What `compute` gave when the file at `path` was last as it is now.
    pub fn get(
        &mut self,
        tree: Tree,
        path: &str,
        now: SystemTime,
        compute: impl FnOnce() -> T,
    ) -> T {
        let present = fingerprint(tree, path, now);
        match self.0.get(path) {
            Some((then, value)) if present.is_some() && *then == present => value.clone(),
            _ => {
                let value = compute();
                self.0.insert(path.to_owned(), (present, value.clone()));
                value
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;
    use crate::disk::RealDisk;

    #[test]
    fn a_file_is_read_again_only_after_a_change_even_one_that_keeps_its_time_and_size() {
        let root = tempfile::tempdir().unwrap();
        let (disk, file) = (RealDisk::open(root.path()).unwrap(), root.path().join("a"));
        let (mut known, mut reads) = (UntilChanged::default(), 0);
        let mut read = |now| {
            known.get(Tree(&disk), "/a", now, || {
                reads += 1;
                fs::read_to_string(&file).unwrap()
            })
        };
        let write = |text| {
            fs::write(&file, text).unwrap();
            File::open(&file)
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH)
                .unwrap();
            Tree(&disk).stat("/a").unwrap().unwrap().changed
        };
        let (first, later) = (write("1"), SystemTime::now() + CLOCK_TICK * 60);
        assert_eq!([read(later), read(later), read(later)], ["1"; 3]);
        while write("2") == first {}
        assert_eq!([read(later), read(later)], ["2"; 2]);
        assert_eq!(reads, 2);
    }
}
