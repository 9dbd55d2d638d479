//! What a new kubelet needs besides its program: the cluster's consent, kubeadm's files, and a way back.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use refit_proto::text;

use super::{
    kubeadm::{self, CONFIG, Differences, FLAGS, Files, INSTANCE},
    programs::{Upgrade, check_skew},
};
use crate::{
    disk::{Item, Meta, Tree},
    layout::View,
    machine::{ClusterFacts, Machine},
    operation::kubelet_upgrade::CHECKPOINTS,
    store::{
        Kubelet,
        operations::{KubeletUpgrade, PathEdit},
    },
    sys::Version,
    update::Purpose,
};

/// Checks the skew, and returns what the cluster said. A node that goes back
/// after a failed boot asks nobody, and one with no cluster cannot.
pub async fn ask_cluster(
    machine: &impl Machine,
    kubelet: &Kubelet,
    upgrade: Upgrade,
    purpose: Purpose,
    notes: &mut Vec<String>,
) -> Result<Option<ClusterFacts>> {
    if !purpose.is_from_cluster() && !purpose.is_local() {
        return Ok(None);
    }
    let facts = match machine.cluster(kubelet).await {
        Err(error) if purpose.is_local() => {
            notes.push(format!(
                "the kubelet's version skew was not checked: {error:#}"
            ));
            return Ok(None);
        }
        facts => facts?,
    };
    let server =
        Version::find(&facts.version).context("the API server does not tell its version")?;
    check_skew(upgrade.after, server)?;
    Ok(Some(facts))
}

/// Adds kubeadm's files to the edits and to the view. They stay the node's own, and a file
/// that the config manages stays the config's. Returns whether a setting changes.
pub fn upgrade_kubeadm_files(
    view: &mut View,
    edits: &mut Vec<PathEdit>,
    Upgrade { before, after }: Upgrade,
    cluster: &ClusterFacts,
    notes: &mut Vec<String>,
) -> Result<bool> {
    let files = view.text(CONFIG)?.zip(view.text(FLAGS)?);
    let Some((config, flags)) = files.filter(|_| before.is_none_or(|it| it < after)) else {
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
        let is_taken = view.wants.contains_key(&path) || edits.iter().any(|it| it.path == path);
        taken.extend(is_taken.then_some(given));
    }
    if !taken.is_empty() {
        notes.push(format!(
            "kubeadm's files were not upgraded, since the config manages {}",
            taken.join(" and ")
        ));
        return Ok(false);
    }
    if cluster.kubelet_config.is_none() {
        notes.push(format!("{CONFIG} keeps its settings: the node cannot read the ConfigMap kube-system/kubelet-config"));
    }
    let (new, Differences { added, kept }) =
        kubeadm::upgrade(&old, cluster.kubelet_config.as_deref(), after)?;
    for (given, text) in [
        (CONFIG, Some(new.config)),
        (FLAGS, Some(new.flags)),
        (INSTANCE, new.instance),
    ] {
        let path = view.resolve(given)?;
        let (live, contents) = (
            view.store.tree.item(&path)?,
            text.map(|it| view.objects.add(&*it)),
        );
        let Some(contents) = contents.filter(|it| live.contents() != Some(it)) else {
            continue;
        };
        live.contents()
            .into_iter()
            .for_each(|it| view.objects.add_file(it, &path));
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

pub fn operation(tree: Tree, kubelet: &Kubelet, upgrade: Upgrade) -> Result<KubeletUpgrade> {
    let (root_dir, mut checkpoints) = (tree.resolve(&kubelet.root_dir)?, BTreeMap::new());
    for name in CHECKPOINTS {
        let path = tree.resolve(&format!("{root_dir}/{name}"))?;
        checkpoints.insert(path.clone(), tree.read(&path)?.map(Into::into));
    }
    Ok(KubeletUpgrade {
        unit: kubelet.unit.clone(),
        root_dir,
        is_downgrade: upgrade.is_downgrade(),
        checkpoints,
    })
}
