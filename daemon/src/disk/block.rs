//! Refit's own lines in a file that others write too.

use anyhow::{Context, Result};
use refit_proto::block::{self, lines};

use super::{Meta, Tree};

/// What lies before a part of a file, the part, and what follows it.
pub type Split<'a> = [&'a [u8]; 3];

/// Splits a file around the marked block, and drops the markers. A new block
/// goes first, so it does not depend on the file's last line ending in a line break.
pub fn split<'a>(file: &'a [u8], begin: &[u8], end: &[u8]) -> Split<'a> {
    let Some((start, _)) = lines(file).find(|(_, line)| *line == begin) else {
        return [&[], &[], file];
    };
    let rest = &file[start + begin.len()..];
    match lines(rest).find(|(_, line)| *line == end) {
        Some((stop, _)) => [&file[..start], &rest[..stop], &rest[stop + end.len()..]],
        None => [&file[..start], &[], rest],
    }
}

/// Gives each named block of the file its lines, or removes it. All else stays.
pub fn rewrite<'a>(
    tree: Tree,
    path: &str,
    blocks: impl IntoIterator<Item = (&'a str, Option<&'a [u8]>)>,
) -> Result<()> {
    let old = tree.read(path)?;
    let mut new = old.clone().unwrap_or_default();
    for (name, text) in blocks {
        new = block::write(&new, name, text).with_context(|| path.to_owned())?;
    }
    if old.is_none() && new.is_empty() {
        Ok(())
    } else {
        tree.rewrite(path, &new, Meta::root(0o644))
    }
}
