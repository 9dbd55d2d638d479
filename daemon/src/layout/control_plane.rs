//! The manifests of a control plane's components, which `kubeadm upgrade`
//! rewrites behind Refit's back. An older API server or etcd may not read what
//! a newer one has stored, so neither a config nor an original takes one back.

use std::fmt;

use anyhow::Result;
use serde::Deserialize;

use super::View;
use crate::disk::Item;

const COMPONENTS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version([u32; 3]);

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

/// The version that an item at this path would run, going by its image's tag.
pub fn version(view: &View, path: &str, item: &Item) -> Result<Option<Version>> {
    let Some((component, contents)) = component(path).zip(item.contents()) else {
        return Ok(None);
    };
    let manifest = view.store.read(contents, &view.objects)?;
    Ok(Version::of(component, &String::from_utf8_lossy(&manifest)))
}

impl Version {
    fn of(component: &str, manifest: &str) -> Option<Self> {
        let Manifest { spec } = serde_saphyr::from_str(manifest).ok()?;
        spec.containers.iter().find_map(|Container { image }| {
            let name = image.split('@').next()?.rsplit('/').next()?;
            let tag = name.strip_prefix(component)?.split_once(':')?.1;
            let numbers = tag
                .trim_start_matches('v')
                .split(|c: char| !c.is_ascii_digit());
            let mut numbers = numbers.map(|number| number.parse().ok());
            Some(Self([numbers.next()??, numbers.next()??, numbers.next()??]))
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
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
            assert_eq!(
                Version::of("etcd", &manifest),
                expected.map(Version),
                "{image}"
            );
        }
    }
}
