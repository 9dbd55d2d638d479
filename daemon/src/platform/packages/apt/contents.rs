//! Reading from a package its config files, units, programs and kernels.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use refit_proto::{
    paths::{below_unit_directory, is_within},
    plan::Component,
};
use tar::EntryType;

use super::{dpkg, workspace::Workspace};
use crate::{
    disk::{Item, Kind, Meta, parent},
    platform::packages::{Contents, kernel_at, without_usr},
    store::{PackageFile, Store},
    sys::{program, watchdog},
};

const TIMEOUT: Duration = Duration::from_secs(60);

/// `managed` are the paths of a config.
fn needs_contents(path: &str, managed: &BTreeSet<String>) -> bool {
    let plain = without_usr(path);
    is_within(path, "/etc")
        || below_unit_directory(path).is_some()
        || managed.contains(plain)
        || managed.contains(&format!("/usr{plain}"))
}

fn is_program(path: &str) -> bool {
    parent(path).ends_with("bin") || kernel_at(path).is_some() || Component::at_path(path).is_some()
}

/// Returns the contents, and the files among them that it has unpacked into `directory`.
fn unpack(
    deb: &str,
    directory: &Path,
    managed: &BTreeSet<String>,
) -> Result<(Contents, Vec<(String, PathBuf)>)> {
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--fsys-tarfile", deb])
        .env("PATH", program::PATH);
    let mut child = dpkg.stdout(Stdio::piped()).spawn()?;
    let mut archive = tar::Archive::new(child.stdout.take().context("dpkg-deb has no output")?);
    let (mut contents, mut unpacked) = (Contents::default(), Vec::new());
    let mut read = || {
        for entry in archive.entries()? {
            let mut entry = entry?;
            let path = String::from_utf8_lossy(&entry.path_bytes())
                .trim_start_matches('.')
                .trim_end_matches('/')
                .to_owned();
            let header = entry.header();
            let meta = Meta::new(
                header.mode()? & 0o7777,
                header.uid()?.try_into()?,
                header.gid()?.try_into()?,
            );
            contents.bytes += entry.size();
            let is_kernel = kernel_at(&path).is_some();
            if is_kernel || is_within(&path, "/boot") {
                contents.boot_bytes += entry.size();
            }
            contents.builds_initramfs |= is_kernel;
            if !header.entry_type().is_dir() {
                let present = Path::new(&path).symlink_metadata();
                if present.is_ok_and(|metadata| !metadata.is_dir()) {
                    contents.occupied.push(path.clone());
                }
                contents.new_paths.push(path.clone());
            }
            let is_needed = needs_contents(&path, managed);
            let item = match header.entry_type() {
                _ if !is_needed && !is_program(&path) => continue,
                EntryType::Directory => Item::Directory { meta },
                EntryType::Symlink => Item::link(String::from_utf8_lossy(
                    &entry.link_name_bytes().unwrap_or_default(),
                )),
                EntryType::Regular if is_needed => {
                    let copy = directory.join(unpacked.len().to_string());
                    io::copy(&mut entry, &mut File::create(&copy)?)?;
                    unpacked.push((path.clone(), copy));
                    Item::Attributes { meta }
                }
                _ => Item::Attributes { meta },
            };
            contents.items.insert(path, item);
        }
        anyhow::Ok(())
    };
    let result = read();
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    ensure!(child.wait()?.success(), "dpkg-deb cannot read it");
    result.map(|()| (contents, unpacked))
}

/// `old` is dpkg's name for the installed version.
pub(super) async fn read(
    store: &Store<'_>,
    apt: &Workspace,
    old: Option<&str>,
    new: Option<&PackageFile>,
    managed: &BTreeSet<String>,
) -> Result<Contents> {
    let mut contents = Contents::default();
    if let Some(deb) = new {
        let file = store.object_path(&deb.file);
        let (path, directory, managed) = (file.clone(), apt.path("files"), managed.clone());
        let unpacking = tokio::task::spawn_blocking(move || unpack(&path, &directory, &managed));
        let unpacked;
        (contents, unpacked) = watchdog::during(unpacking).await??;
        for (path, copy) in unpacked {
            if let Some(Item::Attributes { meta }) = contents.items.remove(&path) {
                let digest = store.receive(File::open(copy)?)?;
                contents.items.insert(
                    path,
                    Item::File {
                        contents: digest,
                        meta,
                    },
                );
            }
        }
        let control = program::output("dpkg-deb", &["--ctrl-tarfile", &file], &[], TIMEOUT).await?;
        contents.builds_initramfs |=
            String::from_utf8_lossy(&control.stdout).contains("update-initramfs");
    }
    if let Some(id) = old {
        let listed = dpkg::query("dpkg-query", &["--listfiles", id]).await?;
        contents.old_paths = listed
            .lines()
            .map(|path| without_usr(path).to_owned())
            .collect();
        // Config files outlive their package.
        let paths = listed
            .lines()
            .filter(|path| path.starts_with('/') && !is_within(path, "/etc"));
        for path in paths.filter(|path| needs_contents(path, managed) || is_program(path)) {
            if store.tree.kind(&store.tree.resolve(path)?)? != Some(Kind::Directory) {
                contents
                    .items
                    .entry(path.to_owned())
                    .or_insert(Item::Absent);
            }
        }
    }
    Ok(contents)
}
