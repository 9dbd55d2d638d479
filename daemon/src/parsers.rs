//! The daemon's parsers of a node's own files, for the fuzzer.

use crate::{
    boot::{command_line, grub_script},
    cut, layout, logins,
};

/// Reads the bytes as each kind of file. Returns whether the cuts lost nothing.
pub fn read_all(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    layout::assignments(&text);
    let words = command_line::words(&text);
    if let Some(entry) = grub_script::default_entry(&text, "/vmlinuz") {
        entry.copy("id", &entry.arguments(), &grub_script::quote(&words));
    }
    let [before, block, after] = cut::cut_block(bytes, b"<\n", b">\n");
    let markers = bytes.len() - before.len() - block.len() - after.len();
    let whole = logins::cut_hash(bytes, "a").is_none_or(|cut| cut.concat() == bytes);
    whole && markers <= 4 && command_line::contains(&words, &words)
}
