//! The files beside a Butane file that it takes in with `local`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::list;
use crate::{field::Field, ignition::data_source, limits};

/// A directory of files. Paths are relative to it, and never lead out of it.
pub trait LocalFiles {
    /// At most `limit` bytes of a file, or the reason why not.
    fn read(&self, path: &str, limit: usize) -> Result<Vec<u8>, String>;
    /// At most `limit` of the files and links below a directory, by their paths within it.
    fn tree(&self, path: &str, limit: usize) -> Result<BTreeMap<String, LocalEntry>, String>;
}

pub enum LocalEntry {
    File { executable: bool },
    Link { target: String },
}

const REMEDY: &str = "give a path within the Butane file's directory, or within --files-dir";
const TOO_MUCH: &str = "ship large files and trees in a package or an image";

/// Reads for one config, within its limits.
pub(super) struct Reader<'a> {
    files: &'a dyn LocalFiles,
    /// `None` once a limit is passed: that is reported once, and ends all reading.
    bytes_left: Option<usize>,
    paths_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(files: &'a dyn LocalFiles) -> Self {
        Self {
            files,
            bytes_left: Some(limits::CONTENT_BYTES),
            paths_left: limits::PATHS,
        }
    }

    pub fn file(&mut self, field: &Field) -> Option<Vec<u8>> {
        self.read(field.text()?, field)
    }

    pub fn text(&mut self, field: &Field) -> Option<String> {
        let text = String::from_utf8(self.file(field)?);
        let refuse = |_: &_| field.error("the file is not UTF-8", "save it as UTF-8 text");
        text.inspect_err(refuse).ok()
    }

    fn read(&mut self, path: &str, field: &Field) -> Option<Vec<u8>> {
        let left = self.bytes_left?;
        let refuse = |why: &_| field.error(format!("cannot read {path}: {why}"), REMEDY);
        let bytes = self.files.read(path, left + 1).inspect_err(refuse).ok()?;
        self.bytes_left = left.checked_sub(bytes.len());
        if self.bytes_left.is_none() {
            let limit = limits::CONTENT_BYTES >> 20;
            field.error(
                format!("the local files pass the limit of {limit} MiB"),
                TOO_MUCH,
            );
        }
        self.bytes_left.map(|_| bytes)
    }

    /// Adds each tree's files and links. An entry that the config has for
    /// one of their paths gives its mode and owner.
    pub fn add_trees(&mut self, trees: &Field, storage: &mut Map<String, Value>) {
        let mut found = [("files", BTreeMap::new()), ("links", BTreeMap::new())];
        for tree in trees.items() {
            tree.expect_keys("local path", &[]);
            let root = tree
                .get("path")
                .filled_text()
                .unwrap_or_default()
                .trim_end_matches('/');
            let field = tree.get("local");
            let Some(directory) = field.required_text(REMEDY) else {
                continue;
            };
            for (name, entry) in self.tree(directory, &field).unwrap_or_default() {
                let (list, members) = match entry {
                    LocalEntry::Link { target } => (1, json!({"target": target})),
                    LocalEntry::File { executable } => {
                        let bytes = self.read(&format!("{directory}/{name}"), &field);
                        let contents = data_source(&bytes.unwrap_or_default(), true);
                        let mode = if executable { 0o755 } else { 0o644 };
                        (0, json!({"contents": contents, "mode": mode}))
                    }
                };
                let path = format!("{root}/{name}");
                if found[list].1.insert(path.clone(), members).is_some() {
                    field.error(format!("{path} is in two trees"), "keep it in one");
                }
            }
        }
        for (key, entries) in found.into_iter().filter(|(_, entries)| !entries.is_empty()) {
            if let Some(declared) = list(storage, key) {
                join(declared, entries, trees);
            }
        }
    }

    fn tree(&mut self, path: &str, field: &Field) -> Option<BTreeMap<String, LocalEntry>> {
        self.bytes_left?;
        let refuse = |why: &_| field.error(format!("cannot read {path}: {why}"), REMEDY);
        let entries = self
            .files
            .tree(path, self.paths_left + 1)
            .inspect_err(refuse)
            .ok()?;
        let Some(left) = self.paths_left.checked_sub(entries.len()) else {
            field.error("the trees pass the limit of 10,000 paths", TOO_MUCH);
            self.bytes_left = None;
            return None;
        };
        self.paths_left = left;
        Some(entries)
    }
}

fn join(declared: &mut Vec<Value>, mut found: BTreeMap<String, Value>, trees: &Field) {
    for entry in declared.iter_mut().filter_map(Value::as_object_mut) {
        let path = entry.get("path").and_then(Value::as_str);
        let Some((path, Value::Object(members))) = path.and_then(|p| found.remove_entry(p)) else {
            continue;
        };
        for (key, value) in members {
            if entry.get(&key).is_none_or(Value::is_null) {
                entry.insert(key, value);
            } else if key != "mode" {
                let remedy = format!("remove {key} from its own entry");
                trees.error(
                    format!("{path} is in a tree, and has {key} of its own"),
                    remedy,
                );
            }
        }
    }
    declared.extend(found.into_iter().map(|(path, mut members)| {
        members["path"] = path.into();
        members
    }));
}
