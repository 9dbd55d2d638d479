//! How much of a download may reach the disk, and how much has.

use std::io::{self, ErrorKind, Read};

use anyhow::{Result, bail, ensure};
use refit_proto::limits::DOWNLOAD_BYTES;

use crate::{
    disk::{Digest, Floors},
    store::Store,
    sys::progress,
};

/// Left free even where the kubelet has no eviction threshold.
const MARGIN: u64 = 64 << 20;

fn mib(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}

pub fn check_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= DOWNLOAD_BYTES,
        "unpacked, it is past the limit of 4 GiB for a download; split it"
    );
    Ok(())
}

/// Stores contents of this length, or of an unknown one, if they fit.
pub fn receive(
    store: &Store,
    floors: &Floors,
    contents: impl Read,
    length: Option<u64>,
) -> Result<Digest> {
    let space = store.tree.space(&store.directory)?;
    let free = space.writable()?;
    let usable = free.saturating_sub(MARGIN);
    let check = |bytes| {
        check_size(bytes)?;
        if bytes > usable {
            let (directory, free, needed) = (&store.directory, free >> 20, mib(bytes + MARGIN));
            bail!("{directory} has {free} MiB free, and needs at least {needed}; make room");
        }
        floors.check(&store.directory, space, bytes)
    };
    length.map_or(Ok(()), check)?;
    store.receive(Counting::new(contents, |bytes| {
        check(bytes).map_err(|error| io::Error::new(ErrorKind::FileTooLarge, error.to_string()))
    }))
}

/// Passes a response through, and says how far it has got.
pub fn reporting(body: impl Read, name: String, length: Option<u64>) -> impl Read {
    let of = length
        .map(|bytes| format!(" of {}", mib(bytes)))
        .unwrap_or_default();
    Counting::new(body, move |bytes| {
        progress::say(format!("{name}: {}{of} MiB", bytes >> 20));
        Ok(())
    })
}

/// Tells `each` the bytes so far after every read, and ends when the work is cancelled.
struct Counting<R, F> {
    contents: R,
    bytes: u64,
    each: F,
}

impl<R, F: Fn(u64) -> io::Result<()>> Counting<R, F> {
    fn new(contents: R, each: F) -> Self {
        Self {
            contents,
            bytes: 0,
            each,
        }
    }
}

impl<R: Read, F: Fn(u64) -> io::Result<()>> Read for Counting<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        progress::check()?;
        let count = self.contents.read(buffer)?;
        self.bytes += count as u64;
        (self.each)(self.bytes).map(|()| count)
    }
}
