//! Making a package of what is installed. Debian drops a version from its mirrors
//! when the next one comes, so often that is the only way back.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Seek,
    path::Path,
    time::Duration,
};

use anyhow::Result;

use super::{dpkg::query, workspace::Workspace};
use crate::{
    disk::parent,
    sys::{program, watchdog},
};

const TIMEOUT: Duration = Duration::from_secs(1800);
/// The fields of dpkg's database that a package does not have.
const STATUS_FIELDS: [&str; 5] = [
    "Status:",
    "Conffiles:",
    "Config-Version:",
    "Triggers-Awaited:",
    "Triggers-Pending:",
];

struct Parts {
    control: String,
    conffiles: Vec<String>,
    /// The paths of the scripts and the like, whose extensions are their names.
    control_files: Vec<String>,
    /// Each path in the package, and where its contents are.
    paths: Vec<(String, String)>,
}

/// Splits `dpkg-query --status` into a control file and the config files.
fn split_status(status: &str) -> (String, Vec<String>) {
    let (mut control, mut conffiles, mut field) = (String::new(), Vec::new(), "");
    for line in status.lines().filter(|line| !line.is_empty()) {
        if !line.starts_with(' ') {
            field = line.split(' ').next().unwrap_or(line);
        } else if field == "Conffiles:" && !line.ends_with(" obsolete") {
            conffiles.extend(
                line.trim()
                    .rsplit_once(' ')
                    .map(|(path, _)| path.to_owned()),
            );
        }
        if !STATUS_FIELDS.contains(&field) {
            control.extend([line, "\n"]);
        }
    }
    (control, conffiles)
}

/// Reads `dpkg-query --listfiles`.
fn listed_paths(listing: &str) -> Vec<(String, String)> {
    let mut paths: Vec<(String, String)> = Vec::new();
    for line in listing.lines().filter(|line| *line != "/.") {
        if line.starts_with('/') {
            paths.push((line.to_owned(), line.to_owned()));
        } else if let Some(((how, place), last)) = line.split_once(" to: ").zip(paths.last_mut())
            && how.contains("diverted")
        {
            last.1 = place.to_owned();
        }
    }
    paths
}

pub async fn repack(apt: &Workspace, id: &str, output: &Path) -> Result<()> {
    let (control, mut conffiles) = split_status(&query("dpkg-query", &["--status", id]).await?);
    let mut paths = listed_paths(&query("dpkg-query", &["--listfiles", id]).await?);
    // Packed, an edited config file would pass for the package's own, and the next upgrade would replace it.
    let differing = program::output("dpkg", &["--verify", id], &[], TIMEOUT).await?;
    for line in String::from_utf8_lossy(&differing.stdout).lines() {
        if let Some((_, edited)) = line.split_once(" c ") {
            paths.retain(|(path, _)| path != edited);
        }
    }
    conffiles.retain(|conffile| paths.iter().any(|(path, _)| path == conffile));
    let files = paths
        .iter()
        .filter_map(|(_, source)| fs::symlink_metadata(source).ok());
    let bytes: u64 = files
        .filter(fs::Metadata::is_file)
        .map(|file| file.len())
        .sum();
    // The archive of the files is written first, and then copied into the package.
    apt.check_space(2 * bytes)?;
    let control_files = query("dpkg-query", &["--control-path", id]).await?;
    let control_files = control_files.lines().map(str::to_owned).collect();
    let (parts, output) = (
        Parts {
            control,
            conffiles,
            control_files,
            paths,
        },
        output.to_owned(),
    );
    watchdog::during(tokio::task::spawn_blocking(move || parts.write(&output))).await?
}

impl Parts {
    fn control_tar(&self) -> Result<Vec<u8>> {
        let mut tar = tar::Builder::new(Vec::new());
        let conffiles: String = self
            .conffiles
            .iter()
            .flat_map(|path| [&**path, "\n"])
            .collect();
        for (name, text) in [("control", &self.control), ("conffiles", &conffiles)] {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            header.set_size(text.len() as u64);
            tar.append_data(&mut header, name, text.as_bytes())?;
        }
        for path in &self.control_files {
            tar.append_path_with_name(path, path.rsplit('.').next().unwrap_or(path))?;
        }
        Ok(tar.into_inner()?)
    }

    fn data_tar(&self, directory: &Path) -> Result<File> {
        let mut tar = tar::Builder::new(tempfile::tempfile_in(directory)?);
        tar.sparse(false);
        let directories: BTreeSet<_> = self.paths.iter().map(|(path, _)| parent(path)).collect();
        for (path, source) in &self.paths {
            // `/lib` is a directory in the package and a link on the node. Manuals may be missing.
            tar.follow_symlinks(directories.contains(&**path));
            if fs::symlink_metadata(source).is_ok() {
                tar.append_path_with_name(source, &path[1..])?;
            }
        }
        let mut file = tar.into_inner()?;
        file.rewind()?;
        Ok(file)
    }

    fn write(&self, output: &Path) -> Result<()> {
        let mut deb = ar::Builder::new(File::create(output)?);
        let (control, data) = (
            self.control_tar()?,
            self.data_tar(output.parent().unwrap_or(output))?,
        );
        let header = |name: &str, size| ar::Header::new(name.into(), size);
        deb.append(&header("debian-binary", 4), &b"2.0\n"[..])?;
        deb.append(&header("control.tar", control.len() as u64), &*control)?;
        Ok(deb.append(&header("data.tar", data.metadata()?.len()), data)?)
    }
}
