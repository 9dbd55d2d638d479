//! Finding Refit's own lines in a file that others write too.

/// What lies before a part of a file, the part, and what follows it.
pub type Split<'a> = [&'a [u8]; 3];

/// Each line with its offset.
pub fn lines(file: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = file.split_inclusive(|byte| *byte == b'\n');
    lines.scan(0, |at, line| {
        *at += line.len();
        Some((*at - line.len(), line))
    })
}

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
