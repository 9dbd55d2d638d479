//! Reading what `-f` names: files, directories and standard input.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use refit_proto::{
    butane::{LocalEntry, LocalFiles},
    limits,
    manifest::{Manifests, Offline},
    problem::{Problem, Problems},
};

/// What is read from a directory. A file that is named is read whatever it is called.
const EXTENSIONS: [&str; 5] = ["yaml", "yml", "json", "bu", "butane"];

/// Renders one pool from files alone, for a node to apply. See [`Manifests::render`].
///
/// Files with no object at all are refused: a failed export would otherwise
/// take everything off the node.
pub fn render_pool(
    paths: &[PathBuf],
    pool: Option<&str>,
) -> Result<(Manifests, Offline), Problems> {
    let manifests = load(paths, None);
    let offline = manifests.render(pool)?;
    if manifests.objects.0.is_empty() {
        let remedy = "to remove everything, apply a MachineConfig with an empty spec";
        return Err(Problem::error("the files hold no config", remedy).into());
    }
    Ok((manifests, offline))
}

/// Reads every path. What cannot be read is among the result's problems.
///
/// Butane's `local` files are sought in `files_dir`, or else beside the file that names them.
pub fn load(paths: &[PathBuf], files_dir: Option<&Path>) -> Manifests {
    let mut loader = Loader {
        manifests: Manifests::default(),
        seen: BTreeSet::new(),
        files_dir,
    };
    for path in paths {
        if path.as_os_str() == "-" {
            loader.read("<stdin>", Ok(io::stdin().lock()), Path::new("."));
        } else if loader.visit(path) == 0 {
            let remedy = format!("name the files in it *.{}", EXTENSIONS.join(", *."));
            loader.fail(
                path,
                Problem::error("the directory has no manifests", remedy),
            );
        }
    }
    loader.manifests
}

struct Loader<'a> {
    manifests: Manifests,
    /// So that a link neither loops nor brings in a file twice.
    seen: BTreeSet<PathBuf>,
    files_dir: Option<&'a Path>,
}

impl Loader<'_> {
    /// Returns how many files it met.
    fn visit(&mut self, path: &Path) -> usize {
        if path
            .canonicalize()
            .is_ok_and(|real| !self.seen.insert(real))
        {
            return 1;
        }
        if !path.is_dir() {
            let beside = path.parent().filter(|dir| !dir.as_os_str().is_empty());
            let beside = beside.unwrap_or(Path::new("."));
            self.read(&path.to_string_lossy(), File::open(path), beside);
            return 1;
        }
        match entries(path) {
            Ok(entries) => {
                let wanted = entries.iter().filter(|entry| is_wanted(entry));
                wanted.map(|entry| self.visit(entry)).sum()
            }
            Err(error) => {
                self.fail(path, unreadable(&error));
                1
            }
        }
    }

    fn read(&mut self, name: &str, source: io::Result<impl Read>, beside: &Path) {
        match source.and_then(|source| read_up_to(source, limits::MANIFEST_BYTES + 1)) {
            Ok(bytes) => {
                let local = Directory(self.files_dir.unwrap_or(beside));
                self.manifests.add(name, &bytes, &local);
            }
            Err(error) => self.fail(Path::new(name), unreadable(&error)),
        }
    }

    fn fail(&mut self, path: &Path, problem: Problem) {
        let placed = problem.in_file(&path.to_string_lossy());
        self.manifests.problems.push(placed);
    }
}

/// Hidden entries are Git's, an editor's or macOS's. A pipe or a device would never end.
fn is_wanted(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let extension = path.extension().unwrap_or_default();
    let is_manifest = EXTENSIONS.iter().any(|e| extension.eq_ignore_ascii_case(e));
    !name.as_encoded_bytes().starts_with(b".")
        && (path.is_dir() || is_manifest && (path.is_file() || !path.exists()))
}

fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn read_up_to(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn unreadable(error: &io::Error) -> Problem {
    Problem::error(
        format!("cannot be read: {error}"),
        "check the path and its permissions",
    )
}

/// Confines `local`, so that a pull request cannot have CI print the runner's own files.
struct Directory<'a>(&'a Path);

impl Directory<'_> {
    fn resolve(&self, path: &str) -> io::Result<PathBuf> {
        let root = self.0.canonicalize()?;
        let real = root.join(path.trim_start_matches('/')).canonicalize()?;
        if !real.starts_with(&root) {
            return Err(io::Error::other(format!(
                "it lies outside {}",
                self.0.display()
            )));
        }
        Ok(real)
    }

    fn open(&self, path: &str) -> io::Result<File> {
        let real = self.resolve(path)?;
        if !real.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(real)
    }

    fn walk(&self, path: &str, limit: usize) -> io::Result<BTreeMap<String, LocalEntry>> {
        let text = |path: &Path| {
            let refused = || io::Error::other(format!("{} is not UTF-8", path.display()));
            path.to_str().map(str::to_owned).ok_or_else(refused)
        };
        let root = self.resolve(path)?;
        let (mut found, mut pending) = (BTreeMap::new(), entries(&root)?);
        while let Some(path) = pending.pop().filter(|_| found.len() < limit) {
            let metadata = path.symlink_metadata()?;
            let entry = if metadata.is_dir() {
                pending.extend(entries(&path)?);
                continue;
            } else if metadata.is_symlink() {
                let target = text(&path.read_link()?)?;
                LocalEntry::Link { target }
            } else {
                let executable = metadata.permissions().mode() & 0o111 != 0;
                LocalEntry::File { executable }
            };
            found.insert(text(path.strip_prefix(&root).unwrap_or(&path))?, entry);
        }
        Ok(found)
    }
}

impl LocalFiles for Directory<'_> {
    fn read(&self, path: &str, limit: usize) -> Result<Vec<u8>, String> {
        let bytes = self.open(path).and_then(|file| read_up_to(file, limit));
        bytes.map_err(|error| error.to_string())
    }

    fn tree(&self, path: &str, limit: usize) -> Result<BTreeMap<String, LocalEntry>, String> {
        self.walk(path, limit).map_err(|error| error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_file_is_not_the_empty_config() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let refusal = render_pool(&[file.path().into()], None).err().unwrap();
        assert!(refusal.to_string().contains("no config"), "{refusal}");
    }
}
