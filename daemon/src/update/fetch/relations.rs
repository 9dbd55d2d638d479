//! Which packages cannot go back, because other packages need them as they are.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use crate::{
    apt::{Installed, Relations},
    machine::Machine,
    store::{Deb, Store},
    way_back,
};

/// `back` has each package with the version to go back to. `None` is a removal.
pub async fn needed<'a>(
    store: &Store<'_>,
    machine: &impl Machine,
    installed: &Installed,
    back: impl IntoIterator<Item = (&'a String, Option<&'a Deb>)>,
) -> Result<BTreeSet<String>> {
    let mut wanted = BTreeMap::new();
    for (name, deb) in back {
        let mut relations = None;
        if let Some(deb) = deb {
            let file = store.object_path(&deb.file);
            let line = machine
                .run("dpkg-deb", &["--show", Relations::FORMAT, &file])
                .await?;
            relations = Some(
                Relations::parse(&line)
                    .with_context(|| format!("dpkg-deb does not describe {file}"))?,
            );
        }
        wanted.insert(name.clone(), relations);
    }
    if wanted.is_empty() {
        return Ok(BTreeSet::new());
    }
    let lines = machine
        .run("dpkg-query", &["--show", Relations::FORMAT])
        .await?;
    let known = lines.lines().filter_map(Relations::parse);
    let named = known.map(|package| {
        (
            installed.name_of(&package.package, &package.architecture),
            package,
        )
    });
    let present = named.filter(|(name, _)| installed.get(name).is_some());
    Ok(way_back::packages::needed(&present.collect(), wanted))
}
