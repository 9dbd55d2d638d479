//! Refit's keys in a user's `authorized_keys`. The user owns the file, and may do anything to it.

use anyhow::Result;

use super::{
    Kind, Tree,
    block::{self, Split},
    parent, staged,
};

const BEGIN: &[u8] = b"# BEGIN keys that Refit manages\n";
const END: &[u8] = b"# END keys that Refit manages\n";
/// The file is read into memory.
const MAX_SIZE: u64 = 16 << 20;

/// Why the file at a path cannot be read and replaced, if it cannot. No link is followed.
pub fn obstacle(tree: Tree, path: &str) -> Result<Option<String>> {
    let staging = staged(path);
    for place in [parent(path), path, &staging] {
        let Some(stat) = tree.stat(place)? else {
            continue;
        };
        let problem = match stat.kind {
            Kind::Directory if place == parent(path) => continue,
            Kind::Directory => "is a directory",
            _ if place == staging => continue,
            Kind::Link(_) => "is a symbolic link",
            _ if place == parent(path) => "is not a directory",
            Kind::Special => "is not a regular file",
            Kind::File if stat.size > MAX_SIZE => "is larger than 16 MiB",
            Kind::File => continue,
        };
        return Ok(Some(format!("{place} {problem}")));
    }
    Ok(None)
}

/// Splits the file around the keys between Refit's markers.
pub fn split(file: &[u8]) -> Split<'_> {
    block::split(file, BEGIN, END)
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// The key of a line, without its options and comment. In base64 every key begins with `AAAA`.
fn key(line: &[u8]) -> Option<&[u8]> {
    let line = line.trim_ascii();
    if line.is_empty() || line.starts_with(b"#") {
        return None;
    }
    let mut words = line.split(u8::is_ascii_whitespace);
    Some(words.find(|word| word.starts_with(b"AAAA")).unwrap_or(line))
}

/// How many lines of the text have the key of this line.
pub fn count(text: &[u8], line: &[u8]) -> usize {
    let wanted = key(line);
    lines(text)
        .filter(|other| wanted.is_some() && key(other) == wanted)
        .count()
}

/// What a person would call the key of a line: its comment, or else its end.
pub fn name(line: &[u8]) -> String {
    let key = key(line).unwrap_or_default();
    let words = line
        .split(u8::is_ascii_whitespace)
        .skip_while(|word| *word != key);
    let comment = words.skip(1).collect::<Vec<_>>().join(&b' ');
    match comment.trim_ascii() {
        [] => format!(
            "…{}",
            String::from_utf8_lossy(&key[key.len().saturating_sub(12)..])
        ),
        comment => String::from_utf8_lossy(comment).into_owned(),
    }
}

/// The keys that Refit has `written` and that are now outside its markers.
/// A key that the file has twice is the user's own as well, and is not among them.
pub fn unmarked(file: &[u8], written: &[u8]) -> Vec<u8> {
    let [_, marked, _] = split(file);
    let lost = lines(written).filter(|line| count(marked, line) == 0 && count(file, line) == 1);
    lost.flatten().copied().collect()
}

/// The file with these keys between the markers, and with no `unmarked` key outside them.
pub fn with_keys(file: &[u8], keys: &[u8], unmarked: &[u8]) -> Vec<u8> {
    let [before, _, after] = split(file);
    let [before, after] = [before, after].map(|part| {
        let kept =
            lines(part).filter(|line| ![BEGIN, END].contains(line) && count(unmarked, line) == 0);
        kept.flatten().copied().collect::<Vec<_>>()
    });
    match keys {
        [] => [before, after].concat(),
        keys => [&before, BEGIN, keys, END, &after].concat(),
    }
}
