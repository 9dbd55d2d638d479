//! `cargo xtask generate`: the files that are written from the code.

mod api;
mod commands;
mod deploy;
mod markdown;
mod names;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use refit_tests::lab::checkout;

const NOTICE: &str = "Written by `cargo xtask generate`. Do not edit.";
const CRDS: &str = "deploy/crds";

/// Every generated file, by its path in the checkout.
fn files() -> Result<BTreeMap<PathBuf, String>> {
    let mut files = BTreeMap::new();
    for crd in refit_proto::api::crds() {
        let path = Path::new(CRDS).join(format!("{}.yaml", crd.spec.names.plural));
        let yaml = serde_saphyr::to_string(&crd)?;
        files.insert(path, format!("# {NOTICE}\n{yaml}"));
    }
    files.extend(deploy::files()?.map(|(name, text)| (Path::new("deploy").join(name), text)));
    for (topic, page) in [
        ("api", api::page()),
        ("annotations", names::annotations()),
        ("commands", commands::page()),
        ("metrics", names::metrics()),
    ] {
        let path = format!("docs/reference-{topic}.md");
        files.insert(path.into(), format!("<!-- {NOTICE} -->\n{page}"));
    }
    Ok(files)
}

/// Writes them all.
pub fn run() -> Result<()> {
    fs::create_dir_all(checkout().join(CRDS))?;
    for (path, text) in files()? {
        fs::write(checkout().join(&path), text)
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("{}", path.display());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_files_are_current() {
        for (path, text) in files().unwrap() {
            let committed = fs::read_to_string(checkout().join(&path)).unwrap_or_default();
            let path = path.display();
            assert!(
                committed == text,
                "{path} is stale; run `cargo xtask generate`"
            );
        }
    }
}
