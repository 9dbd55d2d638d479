//! `refitd` as a host service: a Debian package, and a tarball for the rest.

use std::{fs, io::Write, path::Path};

use anyhow::{Context, Result};

use super::{
    Architecture, VERSION,
    tree::{DATE, Tree},
};

macro_rules! source {
    ($path:literal) => {
        include_str!(concat!("../../", $path))
    };
}

/// Writes a tarball to unpack at `/`.
pub fn tarball(binaries: &Path, archive: &Path) -> Result<()> {
    write(archive, &payload(binaries)?)
}

/// Writes a Debian package, which also starts the service.
pub fn deb(binaries: &Path, package: &Path) -> Result<()> {
    let mut control = Tree::new();
    let kibibytes = fs::metadata(binaries.join("refitd")).map_or(0, |file| file.len() / 1024);
    let fields = format!(
        "{}Version: {VERSION}\nArchitecture: {}\nInstalled-Size: {kibibytes}\n",
        source!("deploy/debian/control"),
        Architecture::of(&binaries.join("refitd"))?,
    );
    control.file("control", 0o644, fields)?;
    control.file("postinst", 0o755, source!("deploy/debian/postinst"))?;
    control.file("prerm", 0o755, source!("deploy/debian/prerm"))?;

    // A .deb is an `ar` archive of these three members, each of an even length.
    let mut bytes = b"!<arch>\n".to_vec();
    for (name, contents) in [
        ("debian-binary", b"2.0\n".to_vec()),
        ("control.tar.gz", control.tar_gz()?),
        ("data.tar.gz", payload(binaries)?),
    ] {
        let size = contents.len();
        writeln!(bytes, "{name:<16}{DATE:<12}0     0     100644  {size:<10}`")?;
        bytes.extend(contents);
        bytes.resize(bytes.len().next_multiple_of(2), b'\n');
    }
    write(package, &bytes)
}

/// The guard's unit is not here: `refitd` writes it, along with the guard.
fn payload(binaries: &Path) -> Result<Vec<u8>> {
    let mut tree = Tree::new();
    tree.program("usr/bin/refitd", &binaries.join("refitd"))?;
    let unit = source!("systemd/refitd.service");
    tree.file("usr/lib/systemd/system/refitd.service", 0o644, unit)?;
    tree.file("usr/share/doc/refitd/copyright", 0o644, source!("LICENSE"))?;
    tree.tar_gz()
}

fn write(path: &Path, contents: &[u8]) -> Result<()> {
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}
