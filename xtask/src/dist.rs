//! `cargo xtask dist`: what a release consists of.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use refit_packaging::{Architecture, BINARIES, VERSION};
use refit_tests::lab::target_dir;
use sha2::{Digest, Sha256};

use crate::cargo;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also build for the other processor, amd64 or arm64. It needs Rust's target, and a C
    /// cross compiler
    #[arg(long)]
    cross: bool,
    /// Take the other processor's binaries from here, such as a copy of its own target/dist
    #[arg(long, value_name = "DIR", conflicts_with = "cross")]
    with: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let dist = target_dir()?.join("dist");
    let mut sources = Vec::new();
    if let Some(directory) = args.with {
        let found = fs::canonicalize(&directory);
        let found = found.with_context(|| format!("cannot use {}", directory.display()))?;
        ensure!(
            !found.starts_with(&dist),
            "{} is made anew; move it first",
            dist.display()
        );
        let is_other = Architecture::of(&found.join("refitd"))? != Architecture::host()?;
        ensure!(
            is_other,
            "{} is for this machine's processor",
            directory.display()
        );
        sources.push(found);
    }
    if args.cross {
        sources.push(cross_build()?);
    }
    sources.insert(0, cargo::build_programs("release")?);
    for path in assemble(&sources, &dist)? {
        let mebibytes = fs::metadata(&path)?.len() as f64 / f64::from(1 << 20);
        println!("{mebibytes:5.1} MiB  {}", path.display());
    }
    Ok(())
}

fn cross_build() -> Result<PathBuf> {
    let target = Architecture::host()?.other().target();
    let compiler = target.replace("unknown-", "") + "-gcc";
    let linker = format!("target.{target}.linker='{compiler}'");
    let built = cargo::build_programs_with(&["--release", "--target", target, "--config", &linker]);
    built.with_context(|| format!("it needs `rustup target add {target}`, and {compiler}"))
}

/// The first directory's binaries go at the top, and any other's below its processor's name.
fn assemble(sources: &[PathBuf], dist: &Path) -> Result<Vec<PathBuf>> {
    if dist.exists() {
        fs::remove_dir_all(dist)?;
    }
    let mut files = Vec::new();
    for (index, source) in sources.iter().enumerate() {
        let architecture = Architecture::of(&source.join("refitd"))?;
        let directory = match index {
            0 => dist.to_owned(),
            _ => dist.join(architecture.to_string()),
        };
        fs::create_dir_all(&directory)?;
        for name in BINARIES {
            let path = source.join(name);
            let program =
                fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                !needs_loader(&program)
                    .with_context(|| format!("{name} is not a 64-bit ELF file"))?,
                "{name} is not static, so it would not run in the image; RUSTFLAGS replaces the \
                 flags of .cargo/config.toml: unset it, or add `-C target-feature=+crt-static`"
            );
            fs::copy(path, directory.join(name))?;
            files.push(directory.join(name));
        }
        let deb = dist.join(format!("refitd_{VERSION}_{architecture}.deb"));
        let tarball = dist.join(format!("refitd-{VERSION}-linux-{architecture}.tar.gz"));
        refit_packaging::deb(source, &deb)?;
        refit_packaging::tarball(source, &tarball)?;
        files.extend([deb, tarball]);
    }
    let image = dist.join("refit-image.tar");
    refit_packaging::image(
        &sources.iter().map(|source| &**source).collect::<Vec<_>>(),
        &image,
    )?;
    files.push(image);

    let mut sums = String::new();
    for path in &files {
        let sum = hex::encode(Sha256::digest(fs::read(path)?));
        writeln!(sums, "{sum}  {}", path.strip_prefix(dist)?.display())?;
    }
    fs::write(dist.join("SHA256SUMS"), sums)?;
    Ok(files)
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

    /// Only the headers of these programs are real.
    #[test]
    fn two_processors_give_two_packages_and_one_image() {
        let temporary = tempfile::tempdir().unwrap();
        let sources = [62, 183].map(|machine| {
            let directory = temporary.path().join(machine.to_string());
            let mut program = [0; 64];
            program[..6].copy_from_slice(b"\x7fELF\x02\x01");
            program[18] = machine;
            fs::create_dir(&directory).unwrap();
            for name in BINARIES {
                fs::write(directory.join(name), program).unwrap();
            }
            directory
        });
        let dist = temporary.path().join("dist");
        assemble(&sources, &dist).unwrap();
        let sums = fs::read_to_string(dist.join("SHA256SUMS")).unwrap();
        for name in ["  refitd\n", "  arm64/refitd\n", "_amd64.deb", "_arm64.deb"] {
            assert!(sums.contains(name), "{sums}");
        }
        let image = fs::read(dist.join("refit-image.tar")).unwrap();
        for architecture in ["amd64", "arm64"] {
            let platform = format!(r#""platform":{{"architecture":"{architecture}""#);
            assert!(String::from_utf8_lossy(&image).contains(&platform));
        }
        let twice = [sources[0].clone(), sources[0].clone()];
        assert!(assemble(&twice, &dist).is_err());
    }

    #[test]
    fn tells_static_programs_from_dynamic_ones() {
        let of = |path| needs_loader(&fs::read(path).unwrap());
        assert_eq!(of("/proc/self/exe"), Some(false));
        assert_eq!(of("/usr/bin/env"), Some(true));
        assert_eq!(of("Cargo.toml"), None);
    }
}
