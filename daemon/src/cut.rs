//! Finding Refit's own part in a file that others write too.

/// A file cut into what lies before a part, the part, and what follows.
pub type Cut<'a> = [&'a [u8]; 3];

pub fn lines(file: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = file.split_inclusive(|byte| *byte == b'\n');
    lines.scan(0, |at, line| {
        *at += line.len();
        Some((*at - line.len(), line))
    })
}

/// Cuts out the marked block, less its markers. A new one goes first, where it
/// needs no final line break of anyone else's.
pub fn cut_block<'a>(file: &'a [u8], begin: &[u8], end: &[u8]) -> Cut<'a> {
    let Some((start, _)) = lines(file).find(|(_, line)| *line == begin) else {
        return [&[], &[], file];
    };
    let rest = &file[start + begin.len()..];
    match lines(rest).find(|(_, line)| *line == end) {
        Some((stop, _)) => [&file[..start], &rest[..stop], &rest[stop + end.len()..]],
        None => [&file[..start], &[], rest],
    }
}
