//! The daemon's parsers of a node's own files, for the fuzzer.

use crate::{
    disk::block,
    operation::login,
    platform::boot::{command_line, grub_script},
};

/// Reads the bytes as each kind of file. Returns whether splitting them lost nothing.
pub fn read_all(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    refit_proto::unit_file::parse(&text);
    let words = command_line::words(&text);
    if let Some(entry) = grub_script::default_entry(&text, "/vmlinuz") {
        entry.copy("id", &entry.arguments(), &grub_script::quote(&words));
    }
    let [before, own, after] = block::split(bytes, b"<\n", b">\n");
    let markers = bytes.len() - before.len() - own.len() - after.len();
    let whole = login::split_hash(bytes, "a").is_none_or(|parts| parts.concat() == bytes);
    whole && markers <= 4 && command_line::contains(&words, &words)
}
