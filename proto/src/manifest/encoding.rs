//! From a file's bytes to its text, however an editor or a shell saved it.

use std::borrow::Cow;

use crate::problem::Problem;

const MARK: char = '\u{feff}';

/// Reads UTF-8, or UTF-16 that has a byte-order mark, and drops such marks.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Box<Problem>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if let Some((before, _)) = text.split_once('\0') {
        let message =
            "the file has a NUL character, as in UTF-32 or in UTF-16 with no byte-order mark";
        return Err(unreadable(message, before));
    }
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next();
        let message = format!("the file is not {}", encoding.name());
        return Err(unreadable(&message, before.unwrap_or_default()));
    }
    if !text.contains(MARK) {
        return Ok(text);
    }
    // Files that were joined with `cat` have a mark at the start of each.
    let lines = text.split_inclusive('\n');
    Ok(lines.map(|line| line.trim_start_matches(MARK)).collect())
}

fn unreadable(message: &str, before: &str) -> Box<Problem> {
    let line = before.matches('\n').count() + 1;
    Box::new(Problem::error(message, "save it as UTF-8 text").on_line(line))
}
