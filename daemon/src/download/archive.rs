//! Taking one file from a tar archive, or from a layer of an image. No name in an
//! archive ever becomes a path on the node.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use refit_proto::paths::is_within;
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};
use tar::EntryType;

use super::{MapError, limits};
use crate::{
    disk::{Digest, Floors, Stream, file_name},
    store::Store,
    sys::progress,
};

const NOT_AN_ARCHIVE: &str = "it is not a tar archive, whether plain, gzip or zstd";
/// In a layer, a file of this name hides all that earlier layers have in its directory.
const OPAQUE: &str = ".wh..wh..opq";
const WHITEOUT: &str = ".wh.";

pub enum Lookup {
    Found(Digest),
    /// The layer removes the file from the layers below.
    Deleted,
    /// With a file of the same name in another directory, if there is one.
    Missing {
        namesake: Option<String>,
    },
}

pub fn missing(whole: &str, member: &str, namesake: Option<String>) -> anyhow::Error {
    match namesake {
        Some(other) => anyhow!("the {whole} has no {member}; did you mean {other}?"),
        None => anyhow!("the {whole} has no {member}; correct `member`"),
    }
}

/// A parser's errors are about the contents, so trying again would not help.
pub fn permanent(error: io::Error) -> io::Error {
    match error.kind() {
        _ if error.raw_os_error().is_some() => error,
        ErrorKind::InvalidInput | ErrorKind::UnexpectedEof | ErrorKind::Other => io::Error::new(
            ErrorKind::InvalidData,
            "its contents are damaged, or of another format",
        ),
        _ => error,
    }
}

/// Reads all frames. The decoder takes only one, and a layer may have one for each file.
struct Zstd(Option<StreamingDecoder<BufReader<Stream>, FrameDecoder>>);

impl Zstd {
    fn at_next_frame(mut contents: BufReader<Stream>) -> io::Result<Self> {
        // A frame that is to be skipped has its length after its magic number.
        while let [0x50..=0x5f, ..] = contents.fill_buf()? {
            let mut header = [0; 8];
            contents.read_exact(&mut header)?;
            io::copy(
                &mut (&mut contents).take(u64::from_le_bytes(header) >> 32),
                &mut io::sink(),
            )?;
        }
        if contents.fill_buf()?.is_empty() {
            return Ok(Self(None));
        }
        let frame = StreamingDecoder::new(contents);
        Ok(Self(Some(frame.map_err(|_| {
            io::Error::new(ErrorKind::InvalidData, NOT_AN_ARCHIVE)
        })?)))
    }
}

impl Read for Zstd {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(frame) = self.0.as_mut().filter(|_| !buffer.is_empty()) {
            let count = frame.read(buffer)?;
            match self.0.take_if(|_| count == 0) {
                Some(ended) => *self = Self::at_next_frame(ended.into_inner())?,
                None => return Ok(count),
            }
        }
        Ok(0)
    }
}

fn decompressed(contents: Stream) -> Result<Stream> {
    let mut contents = BufReader::new(contents);
    Ok(match contents.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(contents)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(Zstd::at_next_frame(contents)?),
        _ => Box::new(contents),
    })
}

fn clean_name(raw: &[u8]) -> Result<String> {
    let name = String::from_utf8_lossy(raw);
    let parts: Vec<_> = name
        .split('/')
        .filter(|part| !["", "."].contains(part))
        .collect();
    ensure!(
        !parts.contains(&".."),
        "its member {name} leads out of the archive; pack it anew"
    );
    Ok(parts.join("/"))
}

/// What an entry of this name removes from earlier layers.
fn removed_by(name: &str) -> Option<String> {
    let (directory, file) = name.split_at(name.len() - file_name(name).len());
    match file {
        OPAQUE => Some(format!("/{directory}")),
        _ => Some(format!("/{directory}{}", file.strip_prefix(WHITEOUT)?)),
    }
}

/// As with tar, the last entry of a name counts.
pub fn extract(store: &Store, floors: &Floors, archive: &Digest, member: &str) -> Result<Lookup> {
    progress::say(format!("unpacking {member}"));
    let mut archive = tar::Archive::new(decompressed(store.open(archive)?)?);
    let (mut found, mut namesake, mut is_deleted, mut bytes) = (None, None, false, 0_u64);
    for entry in archive.entries()? {
        progress::check()?;
        let entry = match entry.map_err(permanent) {
            Err(error) if error.kind() == ErrorKind::InvalidData => bail!(NOT_AN_ARCHIVE),
            entry => entry?,
        };
        let (name, size) = (clean_name(&entry.path_bytes())?, entry.size());
        bytes = bytes.saturating_add(size);
        limits::check_size(bytes)?;
        let removed = removed_by(&name);
        is_deleted |= removed.is_some_and(|removed| is_within(&format!("/{member}"), &removed));
        if name.is_empty() || !is_within(member, &name) {
            namesake = namesake.or((file_name(&name) == file_name(member)).then_some(name));
            continue;
        }
        match (entry.header().entry_type(), name == member) {
            (EntryType::Symlink | EntryType::Link, _) => {
                let target = entry.link_name_bytes().unwrap_or_default();
                let target = String::from_utf8_lossy(&target);
                bail!("its {name} is a link to {target}; name the file itself as `member`");
            }
            (EntryType::Regular | EntryType::GNUSparse, true) => {
                let digest = limits::receive(store, floors, MapError(entry, permanent), Some(size));
                let digest = digest.with_context(|| format!("cannot unpack {member}"))?;
                ensure!(
                    store.size(&digest, &Default::default())? == size,
                    "the archive ends within {member}"
                );
                found = Some(digest);
            }
            (_, true) => bail!("its {name} is not a regular file; name one file as `member`"),
            (kind, false) => is_deleted |= !kind.is_dir(),
        }
    }
    Ok(match found {
        Some(digest) => Lookup::Found(digest),
        None if is_deleted => Lookup::Deleted,
        None => Lookup::Missing { namesake },
    })
}
