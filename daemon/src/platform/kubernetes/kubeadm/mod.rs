//! kubeadm, whose files for the kubelet have to follow an upgrade of the kubelet.

mod settings;

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::text;

use self::settings::{CONFIG, Differences, FLAGS, Files, INSTANCE};
use crate::{
    disk::{Item, Meta},
    store::operations::PathEdit,
    sys::Upgrade,
    view::View,
};

/// The ConfigMap in `kube-system` that has the cluster's settings for kubelets.
pub const CONFIG_MAP: &str = "kubelet-config";

/// Adds kubeadm's files to the edits and to the view. They stay the node's own, and a file
/// that the config manages stays the config's. Returns whether a setting changes.
pub fn upgrade_files(
    view: &mut View,
    edits: &mut Vec<PathEdit>,
    Upgrade { before, after }: Upgrade,
    config_map: &BTreeMap<String, String>,
    notes: &mut Vec<String>,
) -> Result<bool> {
    let files = view.text(CONFIG)?.zip(view.text(FLAGS)?);
    let Some((config, flags)) = files.filter(|_| before.is_none_or(|before| before < after)) else {
        return Ok(false);
    };
    let old = Files {
        config,
        flags,
        instance: view.text(INSTANCE)?,
    };
    let mut taken = Vec::new();
    for given in [CONFIG, FLAGS, INSTANCE] {
        let path = view.resolve(given)?;
        let is_taken = view.wants.contains_key(&path) || edits.iter().any(|edit| edit.path == path);
        taken.extend(is_taken.then_some(given));
    }
    if !taken.is_empty() {
        notes.push(format!(
            "kubeadm's files were not upgraded, since the config manages {}",
            taken.join(" and ")
        ));
        return Ok(false);
    }
    let of_cluster = config_map.get("kubelet").map(String::as_str);
    if of_cluster.is_none() {
        notes.push(format!("{CONFIG} keeps its settings: the node cannot read the ConfigMap kube-system/kubelet-config"));
    }
    let (new, Differences { added, kept }) = settings::upgrade(&old, of_cluster, after)?;
    for (given, text) in [
        (CONFIG, Some(new.config)),
        (FLAGS, Some(new.flags)),
        (INSTANCE, new.instance),
    ] {
        let path = view.resolve(given)?;
        let (live, contents) = (
            view.store.tree.item(&path)?,
            text.map(|text| view.objects.add(&*text)),
        );
        let Some(contents) = contents.filter(|digest| live.contents() != Some(digest)) else {
            continue;
        };
        live.contents()
            .into_iter()
            .for_each(|digest| view.objects.add_file(digest, &path));
        let meta = live.meta().cloned().unwrap_or(Meta::root(0o644));
        let after = Item::File { contents, meta };
        // An undo keeps the instance config: no kubelet reads it, and the next kubeadm needs it.
        let before = if given == INSTANCE {
            after.clone()
        } else {
            live
        };
        view.shared.insert(path.clone(), after.clone());
        edits.push(PathEdit {
            path,
            before,
            after,
            blocks: Vec::new(),
        });
    }
    edits.sort_by(|a, b| a.path.cmp(&b.path));
    if !added.is_empty() {
        let added = text::some_of(&added, 8);
        notes.push(format!(
            "as with kubeadm, {CONFIG} now has the cluster's {added}"
        ));
    }
    if !kept.is_empty() {
        let kept = text::some_of(&kept, 8);
        notes.push(format!(
            "{CONFIG} keeps its own {kept}, where the ConfigMap kubelet-config differs"
        ));
    }
    Ok(!added.is_empty())
}
