//! From a file's bytes to its text, however an editor or a shell saved it.

use std::borrow::Cow;

use crate::problem::Problem;

const MARK: char = '\u{feff}';

/// Reads UTF-8, or UTF-16 in either byte order, and drops byte-order marks.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Box<Problem>> {
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return Err(unreadable("the file is UTF-32", ""));
        }
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes)?.into(),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes)?.into(),
        _ => Cow::Borrowed(str::from_utf8(bytes).map_err(|error| {
            let before = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
            unreadable("the file is not UTF-8", &before)
        })?),
    };
    if let Some((before, _)) = text.split_once('\0') {
        return Err(unreadable("the file has a NUL character", before));
    }
    if !text.contains(MARK) {
        return Ok(text);
    }
    // Files that were joined with `cat` have a mark at the start of each.
    let lines = text.split_inclusive('\n');
    Ok(lines.map(|line| line.trim_start_matches(MARK)).collect())
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Box<Problem>> {
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for c in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(c.map_err(|_| unreadable("the file is not valid UTF-16", &text))?);
    }
    match rest {
        [] => Ok(text),
        _ => Err(unreadable("the file's UTF-16 is cut short", &text)),
    }
}

fn unreadable(message: &str, before: &str) -> Box<Problem> {
    let line = before.matches('\n').count() + 1;
    Box::new(Problem::error(message, "save it as UTF-8 text").on_line(line))
}
