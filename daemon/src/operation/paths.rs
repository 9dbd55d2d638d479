//! Files, directories and links, which covers units and their enablement too.

use std::time::Duration;

use anyhow::Result;
use refit_proto::{block::Damaged, paths::is_within};
use serde_json::Value;

use super::{Checks, Direction, Kind, Writer};
use crate::{
    disk::{Digest, Item, OnError, Tree, block, converge, file_name},
    health::static_pod_check,
    layout::units,
    machine::Machine,
    platform::{
        kubernetes::control_plane::{MAX_MANIFEST, was_upgraded_meanwhile},
        runtime,
    },
    store::{
        Kubelet,
        operations::{PathEdit, Paths},
    },
    view::View,
};

/// The kubelet rereads static pods every 20 s, and asks for the network's state every 5 s.
const UNTIL_REREAD: Duration = Duration::from_secs(25);

fn parsed(view: &View, path: &str) -> Result<Option<Value>> {
    let text = view.text(path)?;
    Ok(text.map(|text| serde_saphyr::from_str(&text).unwrap_or_default()))
}

/// Whether nobody else has changed the file.
fn is_as_prepared(tree: Tree, edit: &PathEdit) -> Result<bool> {
    let live = tree.item(&edit.path)?;
    Ok(live.satisfies(&edit.before) || live.satisfies(&edit.after))
}

fn write_blocks(tree: Tree, edit: &PathEdit, direction: Direction) -> Result<()> {
    let blocks = edit.blocks.iter();
    let blocks = blocks.map(|block| {
        (
            &*block.name,
            direction.pick(&block.before, &block.after).as_deref(),
        )
    });
    match block::rewrite(tree, &edit.path, blocks) {
        // No attempt would do better, and the file is then reported as drifted.
        Err(error) if direction == Direction::Undo && error.is::<Damaged>() => {
            tracing::warn!("{error:#}");
            Ok(())
        }
        result => result,
    }
}

impl Kind for Paths {
    fn files(&self, direction: Direction) -> Vec<(&str, Option<&Digest>)> {
        let edits = self.edits.iter();
        edits
            .map(|e| (&*e.path, direction.pick(&e.before, &e.after).contents()))
            .collect()
    }

    fn add_checks(
        &self,
        checks: &mut Checks,
        view: &View,
        kubelet: Option<&Kubelet>,
    ) -> Result<()> {
        let paths = || self.edits.iter().map(|edit| &*edit.path);
        let units = paths().filter_map(units::named_by);
        checks.units.extend(units.map(|unit| unit.to_string()));
        let Some(kubelet) = kubelet else {
            return Ok(());
        };
        if paths().any(runtime::affects_pod_network) {
            checks.hold_for(UNTIL_REREAD);
            checks.workloads = true;
        }
        let Some(static_pods) = &kubelet.static_pods else {
            return Ok(());
        };
        let (directory, live) = (view.resolve(static_pods)?, View::live(view.store));
        for edit in self.edits.iter().filter(|e| is_within(&e.path, &directory)) {
            let path = &*edit.path;
            let mut size = 0;
            for digest in [&edit.before, &edit.after]
                .into_iter()
                .filter_map(Item::contents)
            {
                size = size.max(view.store.size(digest, &view.objects)?);
            }
            // The kubelet replaces a pod only if its manifest changes in meaning.
            if size > MAX_MANIFEST || parsed(&live, path)? != parsed(view, path)? {
                let check = static_pod_check(file_name(path));
                checks.replaced.insert(check, String::new());
                checks.hold_for(UNTIL_REREAD);
            }
        }
        Ok(())
    }

    async fn write(&self, writer: &Writer<'_, impl Machine>) -> Result<()> {
        let (store, direction) = (writer.store, writer.direction);
        let edits = self.edits.iter().filter(|e| writer.can_reach(&e.path));
        let (mut targets, mut changed_since) = (Vec::new(), Vec::new());
        for edit in edits {
            let (path, before, after) = (&*edit.path, &edit.before, &edit.after);
            let (from, to) = direction.pick((after, before), (before, after));
            if !edit.blocks.is_empty() && !is_as_prepared(store.tree, edit)? {
                changed_since.push(edit);
            } else if was_upgraded_meanwhile(&View::live(store), path, from, to)? {
                tracing::warn!("{path} stays as it is, since something else has upgraded it");
            } else {
                targets.push((path, to));
            }
        }
        let on_error = direction.pick(OnError::GoOn, OnError::Stop);
        let contents = |digest: &Digest| store.open(digest);
        converge(store.tree, &targets, contents, on_error)?;
        for edit in changed_since {
            write_blocks(store.tree, edit, direction)?;
        }
        let is_new = |e: &&PathEdit| e.before == Item::Absent && e.after != Item::Absent;
        let new = self.edits.iter().filter(is_new);
        writer
            .label(&new.map(|edit| &*edit.path).collect::<Vec<_>>())
            .await
    }
}
