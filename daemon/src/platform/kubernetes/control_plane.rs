//! The manifests of a control plane's components, which `kubeadm upgrade`
//! rewrites behind Refit's back. An older API server or etcd may not read what
//! a newer version has stored, so neither a config nor an original may downgrade them.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use crate::{
    disk::{Item, Kind, Stat, parent},
    sys::Version,
    view::View,
};

/// The kubelet reads no larger file as a static pod.
pub const MAX_MANIFEST: u64 = 10 << 20;

const COMPONENTS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

#[derive(Deserialize)]
struct Manifest {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    image: String,
}

/// The component whose manifest is at this path, if it is one.
pub fn component(path: &str) -> Option<&'static str> {
    let (directory, file) = path.rsplit_once('/')?;
    let name = file.split_once('.')?.0;
    let known = COMPONENTS.into_iter().find(|known| *known == name);
    known.filter(|_| directory.ends_with("manifests"))
}

/// The image of a component in its manifest.
#[derive(PartialEq, Eq)]
pub struct Image(String);

fn manifest(view: &View, item: &Item) -> Result<Option<Manifest>> {
    let Some(contents) = item.contents() else {
        return Ok(None);
    };
    let text = view.store.read(contents, &view.objects)?;
    Ok(serde_saphyr::from_str(&String::from_utf8_lossy(&text)).ok())
}

/// The image that an item would run as this component.
pub fn image(view: &View, component: &str, item: &Item) -> Result<Option<Image>> {
    Ok(manifest(view, item)?.and_then(|manifest| manifest.image(component)))
}

/// Whether something else has given a component another image since an update was prepared,
/// and going `from` one side of the update `to` the other could take that upgrade back.
pub fn was_upgraded_meanwhile(view: &View, path: &str, from: &Item, to: &Item) -> Result<bool> {
    let Some(name) = component(path) else {
        return Ok(false);
    };
    let tree = view.store.tree;
    let is_manifest = |stat: Stat| stat.kind == Kind::File && stat.size <= MAX_MANIFEST;
    if !tree.stat(path)?.is_some_and(is_manifest) {
        return Ok(false);
    }
    let live = serde_saphyr::from_str::<Manifest>(&tree.text(path)?.unwrap_or_default());
    let Some(live) = live.ok().and_then(|manifest| manifest.image(name)) else {
        return Ok(false);
    };
    Ok(image(view, name, from)?.as_ref() != Some(&live)
        && image(view, name, to)?.is_none_or(|to| to.may_be_older_than(&live)))
}

/// Refuses a new manifest that the kubelet could not read, or whose component has a manifest already.
pub fn refuse_unusable(view: &View, path: &str, live: &Item, wanted: &Item) -> Result<()> {
    let is_new = wanted.contents().is_some() && wanted.contents() != live.contents();
    let Some(name) = component(path).filter(|_| is_new) else {
        return Ok(());
    };
    // The parser's message would quote the file.
    ensure!(
        manifest(view, wanted)?.is_some(),
        "{path} is not the YAML of a Pod with containers, so {name} would stop; \
         check it with `kubectl apply --dry-run=client`"
    );
    if live.contents().is_some() {
        return Ok(());
    }
    let directory = parent(path);
    let mut others = view
        .list(directory)?
        .into_iter()
        .map(|file| format!("{directory}/{file}"));
    if let Some(other) = others.find(|other| other != path && component(other) == Some(name)) {
        bail!("{path} would be a second manifest of {name}; write to {other} instead");
    }
    Ok(())
}

impl Manifest {
    fn image(self, component: &str) -> Option<Image> {
        let mut images = self
            .spec
            .containers
            .into_iter()
            .map(|container| Image(container.image));
        images.find(|image| image.name_and_tag().starts_with(component))
    }
}

impl Image {
    fn name_and_tag(&self) -> &str {
        let undigested = self.0.split('@').next().unwrap_or_default();
        undigested.rsplit('/').next().unwrap_or_default()
    }

    /// Without two versions to compare, any different image counts as older.
    pub fn may_be_older_than(&self, other: &Self) -> bool {
        match self.version().zip(other.version()) {
            Some((own, other)) => own < other,
            None => self != other,
        }
    }

    /// The first three numbers of its tag.
    pub fn version(&self) -> Option<Version> {
        Version::find(self.name_and_tag().split_once(':')?.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_that_of_the_component_s_own_image() {
        for (image, expected) in [
            ("registry.k8s.io/etcd:3.5.16-0", Some([3, 5, 16])),
            (
                "mirror:5000/k8s/etcd-amd64:v3.10.1@sha256:ab",
                Some([3, 10, 1]),
            ),
            ("mirror:5000/etcd@sha256:12", None),
            ("etcd:latest", None),
        ] {
            let manifest =
                format!("spec: {{containers: [{{image: 'log:9.9.9'}}, {{image: '{image}'}}]}}");
            let manifest: Manifest = serde_saphyr::from_str(&manifest).unwrap();
            assert_eq!(
                manifest.image("etcd").unwrap().version(),
                expected.map(|[major, minor, patch]| Version {
                    major,
                    minor,
                    patch
                }),
                "{image}"
            );
        }
    }
}
