//! The files of an installed package as it was shipped, where the disk no longer has them.

use std::fs::{self, File};

use anyhow::{Context, Result};

use super::{contents, workspace::Workspace};
use crate::{
    platform::packages::{Contents, Setup},
    store::{PackageFile, Store},
};

/// Takes the package from the store if it is there, and else from the node's repositories.
pub async fn shipped(
    store: &Store<'_>,
    name: &str,
    version: &str,
    setup: &Setup,
) -> Result<Contents> {
    let mut apt = Workspace::create(setup)?;
    let deb = match setup.stored.get(name).filter(|deb| deb.version == version) {
        Some(deb) => deb.clone(),
        None => download(store, &mut apt, name, version).await?,
    };
    contents::read(store, &apt, None, Some(&deb), &setup.managed_paths).await
}

async fn download(
    store: &Store<'_>,
    apt: &mut Workspace,
    name: &str,
    version: &str,
) -> Result<PackageFile> {
    apt.update().await?;
    apt.download(&["install", "--reinstall"], &[format!("{name}={version}")])
        .await?;
    let prefix = format!("{}_", name.split(':').next().unwrap_or(name));
    let mut archives = fs::read_dir(apt.path("archives"))?.flatten();
    let archive = archives.find(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
    let archive = archive.with_context(|| format!("no repository has {name} {version}"))?;
    let file = store.receive(File::open(archive.path())?)?;
    Ok(PackageFile {
        version: version.to_owned(),
        file,
    })
}
