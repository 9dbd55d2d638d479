//! Writing images straight into a registry's directory.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use refit_packaging::Architecture;
use serde_json::{Value, json};

use super::sha256;

const OCI: &str = "application/vnd.oci.image";

pub(in crate::lab) struct Storage(PathBuf);

impl Storage {
    pub fn new(root: &Path) -> Self {
        Self(root.join("docker/registry/v2"))
    }

    /// Puts a blob or a manifest into the registry's storage, and returns its descriptor.
    fn store(&self, name: &str, kind: &str, bytes: &[u8]) -> Result<Value> {
        let hex = sha256(bytes);
        let is_manifest = kind.starts_with("manifest") || kind.starts_with("index");
        let links = if is_manifest {
            "_manifests/revisions"
        } else {
            "_layers"
        };
        let digest = format!("sha256:{hex}");
        for (directory, file, contents) in [
            (format!("blobs/sha256/{}/{hex}", &hex[..2]), "data", bytes),
            (
                format!("repositories/{name}/{links}/sha256/{hex}"),
                "link",
                digest.as_bytes(),
            ),
        ] {
            let directory = self.0.join(directory);
            // A node may be reading a blob that images share.
            if !directory.join(file).exists() {
                fs::create_dir_all(&directory)?;
                fs::write(directory.join(file), contents)?;
            }
        }
        Ok(json!({"mediaType": format!("{OCI}.{kind}"), "digest": digest, "size": bytes.len()}))
    }

    fn document(&self, name: &str, kind: &str, mut value: Value) -> Result<Value> {
        value["schemaVersion"] = 2.into();
        value["mediaType"] = format!("{OCI}.{kind}").into();
        self.store(name, kind, value.to_string().as_bytes())
    }

    fn manifest(
        &self,
        name: &str,
        config: &Value,
        layer_kind: &str,
        layers: &[Vec<u8>],
    ) -> Result<Value> {
        let config = self.store(name, "config.v1+json", config.to_string().as_bytes())?;
        let layers = layers
            .iter()
            .map(|layer| self.store(name, layer_kind, layer));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let manifest = json!({"config": config, "layers": layers});
        self.document(name, "manifest.v1+json", manifest)
    }

    /// Adds an image with these gzipped layers for each processor, and returns its digest.
    pub fn add_index(&self, name: &str, platforms: &[(&str, Vec<Vec<u8>>)]) -> Result<String> {
        let mut manifests = Vec::new();
        for (architecture, layers) in platforms {
            let platform = json!({"os": "linux", "architecture": architecture});
            let mut manifest = self.manifest(name, &platform, "layer.v1.tar+gzip", layers)?;
            manifest["platform"] = platform;
            manifests.push(manifest);
        }
        let index = self.document(name, "index.v1+json", json!({"manifests": manifests}))?;
        Ok(digest_of(&index).to_owned())
    }

    /// Adds an image that this machine can run, from plain tar archives. `config`
    /// has the OCI fields, such as `Entrypoint`.
    pub fn add_tagged(
        &self,
        name: &str,
        tag: &str,
        config: &Value,
        layers: &[Vec<u8>],
    ) -> Result<()> {
        let digest = |layer| format!("sha256:{}", sha256(layer));
        let config = json!({
            "architecture": Architecture::host()?.to_string(),
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": layers.iter().map(digest).collect::<Vec<_>>()},
        });
        let manifest = self.manifest(name, &config, "layer.v1.tar", layers)?;
        let current = self
            .0
            .join(format!("repositories/{name}/_manifests/tags/{tag}/current"));
        fs::create_dir_all(&current)?;
        Ok(fs::write(current.join("link"), digest_of(&manifest))?)
    }
}

fn digest_of(descriptor: &Value) -> &str {
    descriptor["digest"].as_str().unwrap_or_default()
}
