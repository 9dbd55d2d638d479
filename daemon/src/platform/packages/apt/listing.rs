//! The checksums that dpkg and ucf keep of the installed packages' files.
//! They are read from the disk, so this works under `--root` too.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
};

use anyhow::Result;
use md5::{Digest, Md5};
use refit_proto::paths::is_within;

use crate::{
    disk::Tree,
    platform::packages::{Listed, without_usr},
};

/// dpkg replaces this file at the end of each run.
pub const DATABASE: &str = "/var/lib/dpkg/status";
const INFO: &str = "/var/lib/dpkg/info";
const DIVERSIONS: &str = "/var/lib/dpkg/diversions";
const UCF: &str = "/var/lib/ucf";

pub fn checksum_of(mut contents: impl Read) -> io::Result<String> {
    let mut hasher = Md5::new();
    io::copy(&mut contents, &mut hasher)?;
    Ok(hex::encode(hasher.finalize()))
}

/// The package, path and checksum of each config file in dpkg's status file.
fn config_files(status: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    status.split("\n\n").flat_map(|paragraph| {
        let package = paragraph
            .lines()
            .find_map(|line| line.strip_prefix("Package: "));
        let lines = paragraph
            .lines()
            .skip_while(|line| *line != "Conffiles:")
            .skip(1);
        let files = lines.map_while(|line| line.strip_prefix(' ')?.rsplit_once(' '));
        // In place of a checksum, a line can end in a word such as "obsolete".
        let files = files.filter(|(_, md5)| md5.len() == 32);
        files.filter_map(move |(path, md5)| Some((package?, path, md5)))
    })
}

/// The checksum and the path in each line that `md5sum` wrote.
fn checksums(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once("  "))
}

/// Calls `visit` with the package, path and checksum of every file that is not a config file.
fn each_ordinary_file(tree: Tree, mut visit: impl FnMut(&str, &str, &str)) -> Result<()> {
    for name in tree.list(&tree.resolve(INFO)?)? {
        if let Some(package) = name.strip_suffix(".md5sums") {
            let text = tree.text(&format!("{INFO}/{name}"))?.unwrap_or_default();
            checksums(&text).for_each(|(md5, path)| visit(package, &format!("/{path}"), md5));
        }
    }
    Ok(())
}

/// What the installed packages have for those of the paths that they have anything for.
pub fn listed(tree: Tree, paths: &BTreeSet<String>) -> Result<BTreeMap<String, Listed>> {
    let mut found = BTreeMap::new();
    if paths.is_empty() {
        return Ok(found);
    }
    let text = |path: &str| tree.text(path).map(Option::unwrap_or_default);
    let mut asked: BTreeMap<_, _> = paths.iter().map(|path| (without_usr(path), path)).collect();
    // A package's file for a diverted path is somewhere else.
    for diverted in text(DIVERSIONS)?.lines().step_by(3) {
        asked.remove(without_usr(diverted));
    }
    let mut add = |package: Option<&str>, path: &str, md5: &str, is_config| {
        if let Some(path) = asked.get(without_usr(path)) {
            let (package, checksum) = (package.map(str::to_owned), md5.to_owned());
            found.insert(
                (*path).clone(),
                Listed {
                    package,
                    checksum,
                    is_config,
                },
            );
        }
    };
    if paths.iter().any(|path| !is_within(path, "/etc")) {
        each_ordinary_file(tree, |package, path, md5| {
            add(Some(package), path, md5, false)
        })?;
    }
    for (md5, path) in checksums(&text(&format!("{UCF}/hashfile"))?) {
        add(None, path, md5, true);
    }
    for (package, path, md5) in config_files(&text(DATABASE)?) {
        add(Some(package), path, md5, true);
    }
    Ok(found)
}

/// The paths at which the node may have a copy of a package's file for `path`.
pub fn places_of(tree: Tree, path: &str, listed: &Listed) -> Result<Vec<String>> {
    let mut places = vec![path.to_owned(), format!("{path}.dpkg-dist")];
    if listed.package.is_none() {
        places.extend([
            format!("{path}.ucf-dist"),
            format!("{UCF}/cache/{}", path.replace('/', ":")),
        ]);
        // The file that a script gives to ucf is often one of the package's own.
        each_ordinary_file(tree, |_, other, md5| {
            places.extend((md5 == listed.checksum).then(|| other.to_owned()))
        })?;
    }
    Ok(places)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_config_files_that_a_package_still_has_are_listed() {
        let status = "Package: a\nDescription: one\n /etc/not 0123456789abcdef0123456789abcdef\n\n\
            Package: b\nConffiles:\n /etc/b c.conf 0123456789abcdef0123456789abcdef\n \
            /etc/old 0123456789abcdef0123456789abcdef obsolete\n /etc/new newconffile\nDescription: two\n";
        let found: Vec<_> = config_files(status).collect();
        assert_eq!(
            found,
            [("b", "/etc/b c.conf", "0123456789abcdef0123456789abcdef")]
        );
    }
}
