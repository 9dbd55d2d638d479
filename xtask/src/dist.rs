//! `cargo xtask dist`: what a release consists of.

use std::{fmt::Write, fs};

use anyhow::{Context, Result, ensure};
use refit_packaging::{BINARIES, VERSION};
use refit_tests::lab::target_dir;
use sha2::{Digest, Sha256};

use crate::cargo;

pub fn run() -> Result<()> {
    let built = cargo::build_programs("release")?;
    let dist = target_dir()?.join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    fs::create_dir_all(&dist)?;

    for name in BINARIES {
        let program = fs::read(built.join(name))?;
        ensure!(
            !needs_loader(&program).with_context(|| format!("{name} is not a 64-bit ELF file"))?,
            "{name} is not static, so it would not run in the image; RUSTFLAGS replaces the \
             flags of .cargo/config.toml: unset it, or add `-C target-feature=+crt-static`"
        );
        fs::copy(built.join(name), dist.join(name))?;
    }
    let architecture = refit_packaging::architecture();
    let image = "refit-image.tar";
    let deb = &format!("refitd_{VERSION}_{architecture}.deb");
    let tarball = &format!("refitd-{VERSION}-linux-{architecture}.tar.gz");
    refit_packaging::image(&dist, &dist.join(image))?;
    refit_packaging::deb(&dist, &dist.join(deb))?;
    refit_packaging::tarball(&dist, &dist.join(tarball))?;

    let mut sums = String::new();
    for name in BINARIES.into_iter().chain([image, deb, tarball]) {
        let path = dist.join(name);
        let contents = fs::read(&path)?;
        writeln!(sums, "{}  {name}", hex::encode(Sha256::digest(&contents)))?;
        let mebibytes = contents.len() as f64 / f64::from(1 << 20);
        println!("{mebibytes:5.1} MiB  {}", path.display());
    }
    Ok(fs::write(dist.join("SHA256SUMS"), sums)?)
}

/// Whether a little-endian 64-bit ELF file names a dynamic loader.
fn needs_loader(elf: &[u8]) -> Option<bool> {
    const PT_INTERP: usize = 3;
    let number = |at: usize, size: usize| -> Option<usize> {
        let bytes = elf.get(at..at + size)?.iter().rev();
        Some(bytes.fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    };
    elf.strip_prefix(b"\x7fELF\x02\x01")?;
    let (table, size, count) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    Some((0..count).any(|index| number(table + index * size, 4) == Some(PT_INTERP)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_static_programs_from_dynamic_ones() {
        let of = |path| needs_loader(&fs::read(path).unwrap());
        assert_eq!(of("/proc/self/exe"), Some(false));
        assert_eq!(of("/usr/bin/env"), Some(true));
        assert_eq!(of("Cargo.toml"), None);
    }
}
