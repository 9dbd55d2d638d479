//! Running a program on a copy of files that are not in place yet.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};

use crate::sys::program;

const TIMEOUT: Duration = Duration::from_secs(60);

/// In arguments, variables and texts, it stands for the directory that holds the copy.
pub const COPY: &str = "/@refit-copy@";

#[derive(Debug, PartialEq, Eq)]
pub enum CopyEntry {
    Text(String),
    Link(String),
}

/// By paths relative to the copy's directory.
pub type CopyFiles = BTreeMap<String, CopyEntry>;

#[derive(Default)]
pub struct CopyRun<'a> {
    pub program: &'a str,
    pub arguments: Vec<String>,
    pub variables: &'a [(&'a str, &'a str)],
    /// The files to read once the program has ended.
    pub results: &'a [&'a str],
}

#[derive(Debug, Default)]
pub struct CopyOutput {
    pub succeeded: bool,
    /// All that it printed, with the copy's directory taken out of each path.
    pub printed: String,
    pub results: Vec<String>,
}

fn write(path: &Path, entry: &CopyEntry, place: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match entry {
        CopyEntry::Text(text) => fs::write(path, text.replace(COPY, place)),
        CopyEntry::Link(target) => symlink(target, path),
    }
}

/// Makes the copy below `parent`.
pub async fn run_on_copy_in(
    parent: &Path,
    files: &CopyFiles,
    run: &CopyRun<'_>,
) -> Result<CopyOutput> {
    let temporary = tempfile::TempDir::with_prefix_in("refit-copy-", parent);
    let parent = parent.display();
    let temporary = temporary.with_context(|| format!("cannot make a directory in {parent}"))?;
    // Only root may enter, because a file can hold a password.
    fs::set_permissions(&temporary, fs::Permissions::from_mode(0o700))?;
    let place = temporary.path().display().to_string();
    for (name, entry) in files {
        write(&temporary.path().join(name), entry, &place)
            .with_context(|| format!("cannot copy {name} to {parent}"))?;
    }
    let arguments: Vec<_> = run
        .arguments
        .iter()
        .map(|argument| argument.replace(COPY, &place))
        .collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let values: Vec<_> = run
        .variables
        .iter()
        .map(|(_, value)| value.replace(COPY, &place))
        .collect();
    let names = run.variables.iter().map(|(name, _)| *name);
    let variables: Vec<_> = names.zip(values.iter().map(String::as_str)).collect();
    let output = program::output(run.program, &arguments, &variables, TIMEOUT).await?;
    let read = |name: &&str| {
        fs::read(temporary.path().join(name))
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok(CopyOutput {
        succeeded: output.status.success(),
        printed: String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
            .replace(&format!("{place}/"), ""),
        results: run.results.iter().map(read).collect::<Result<_, _>>()?,
    })
}
