//! Blocks of lines in files that others write too.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use refit_proto::block;

use crate::{
    disk::{Item, Kind, Meta, parent},
    store::{Config, SharedFile, Subject, operations::BlockEdit},
    view::View,
};

#[derive(Default)]
pub struct Blocks {
    /// What Refit manages afterwards.
    pub files: BTreeMap<String, SharedFile>,
    /// By path, the blocks that change, and what in the config they are for.
    pub edits: BTreeMap<String, (Subject, Vec<BlockEdit>)>,
}

/// A block that has drifted, and is wanted as it was before, is written only to `repair` it.
pub fn lay_out(
    view: &mut View,
    config: &Config,
    old: &BTreeMap<String, SharedFile>,
    repair: bool,
) -> Result<Blocks> {
    let mut blocks = Blocks {
        files: wanted(view, config, old)?,
        edits: BTreeMap::new(),
    };
    for path in old
        .keys()
        .chain(blocks.files.keys())
        .cloned()
        .collect::<BTreeSet<_>>()
    {
        let (old, new) = (old.get(&path), blocks.files.get_mut(&path));
        let subject = new.as_deref().or(old).map(|file| file.subject.clone());
        let edits = splice(view, &path, old, new, repair).with_context(|| path.clone())?;
        if let Some(subject) = subject.filter(|_| !edits.is_empty()) {
            blocks.edits.insert(path, (subject, edits));
        }
    }
    Ok(blocks)
}

fn wanted(
    view: &mut View,
    config: &Config,
    old: &BTreeMap<String, SharedFile>,
) -> Result<BTreeMap<String, SharedFile>> {
    let mut files = BTreeMap::<String, SharedFile>::new();
    for (given, blocks) in &config.blocks {
        let (path, subject) = (view.resolve(given)?, Subject::Path(given.clone()));
        view.refuse_protected(given, &path)?;
        let whole = view.wants.get(&path).and_then(|want| want.subject.as_ref());
        if let Some(other) = whole.or(files.get(&path).map(|file| &file.subject)) {
            bail!(
                "{other} and the blocks of {given} both decide what is at {path}; keep one of them"
            );
        }
        if view.kind(&path)?.is_some_and(|kind| kind != Kind::File) {
            bail!("{given} is not a regular file, so it cannot hold a block; choose another path");
        }
        if blocks.values().any(|block| block.text.is_some()) {
            view.want_directory(parent(&path), Meta::root(0o755))?;
        }
        let blocks = blocks
            .iter()
            .map(|(name, block)| (name.clone(), block.text.clone()));
        let old = old.get(&path);
        let file = SharedFile {
            subject,
            blocks: blocks.collect(),
            created: old.is_some_and(|old| old.created),
            added_line_break: old.is_some_and(|old| old.added_line_break),
        };
        files.insert(path, file);
    }
    Ok(files)
}

/// Shows the view the file with its new blocks, and returns those that change.
fn splice(
    view: &mut View,
    path: &str,
    old: Option<&SharedFile>,
    new: Option<&mut SharedFile>,
    repair: bool,
) -> Result<Vec<BlockEdit>> {
    let none = BTreeMap::new();
    let [was, is] = [old, new.as_deref()].map(|file| file.map_or(&none, |file| &file.blocks));
    let mut names: BTreeSet<_> = was.keys().chain(is.keys()).collect();
    let packaged = view.beneath_blocks.get(path).cloned();
    names.retain(|name| repair || packaged.is_some() || was.get(*name) != is.get(*name));
    if names.is_empty() {
        return Ok(Vec::new());
    }
    // What the config wants at the path from now on is no part of the file that is there.
    let whole = view.wants.remove(path);
    let live = view.read(path)?.unwrap_or_default();
    // Nothing that Refit added to the old file has to be taken back from the package's.
    let old = old.filter(|_| packaged.is_none());
    view.shared
        .extend(packaged.clone().map(|item| (path.to_owned(), item)));
    let (found, meta) = (view.read(path)?, view.meta(path)?);
    view.wants.extend(whole.map(|want| (path.to_owned(), want)));

    let before = found.as_deref().unwrap_or_default();
    let (mut after, mut edits, mut ended_file) = (before.to_vec(), Vec::new(), false);
    for name in names {
        let text = is.get(name).and_then(Option::as_ref);
        let text = text
            .map(|text| view.store.read(text, &view.objects))
            .transpose()?;
        let present = block::read(&live, name)?;
        if present != text.as_deref() || packaged.is_some() {
            ended_file |= block::is_last(before, name);
            after = block::write(&after, name, text.as_deref())?;
            edits.push(BlockEdit {
                name: name.clone(),
                before: present.map(|text| text.to_vec().into()),
                after: text.map(Into::into),
            });
        }
    }
    if edits.is_empty() {
        return Ok(edits);
    }
    let has_blocks = block::has_marker(&after);
    if let Some(new) = new {
        new.created = old.is_some_and(|old| old.created) || found.is_none();
        new.added_line_break = has_blocks
            && (old.is_some_and(|old| old.added_line_break)
                || block::lacks_last_line_break(before));
    }
    if !has_blocks && ended_file && old.is_some_and(|old| old.added_line_break) {
        after.pop();
    }
    let item = if after.is_empty() && old.is_some_and(|old| old.created) {
        Item::Absent
    } else {
        Item::File {
            contents: view.objects.add(after),
            meta: meta.unwrap_or(Meta::root(0o644)),
        }
    };
    view.shared.insert(path.to_owned(), item);
    Ok(edits)
}
