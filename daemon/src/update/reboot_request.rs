//! The file by which a node asks for a reboot.
//!
//! A file that outlives its reboot has had its answer, and asks again only
//! after it has been removed. So no file can cause a reboot loop.

use crate::disk::Tree;

/// What tells this request from the next, if the file exists.
pub fn token(tree: Tree, path: &str) -> Option<String> {
    let stat = tree.resolve(path).and_then(|path| tree.stat(&path));
    let stat = stat.inspect_err(|error| tracing::warn!("rebootWhen: {error:#}"));
    Some(stat.ok()??.modified.to_string())
}
