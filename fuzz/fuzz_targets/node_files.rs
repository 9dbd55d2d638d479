//! A node's own files: units, shadow, authorized_keys, grub.cfg and the kernel's command line.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| assert!(refitd::parsers::read_all(bytes)));
