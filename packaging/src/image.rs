//! Image archives. Each is both an OCI layout and what `docker save` writes, so
//! containerd, Podman, Docker and Skopeo can all read it.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{BINARIES, VERSION, architecture, tree::Tree};

/// The name of Refit's image in its archive.
pub const IMAGE: &str = "localhost/refit:dev";

/// Writes the image that `deploy/Containerfile` describes.
pub fn image(binaries: &Path, archive: &Path) -> Result<()> {
    let mut layer = Tree::new();
    for name in BINARIES {
        layer.program(&format!("usr/bin/{name}"), &binaries.join(name))?;
    }
    let config = json!({
        "Env": ["PATH=/usr/bin"],
        "User": "65532:65532",
        "Labels": {"org.opencontainers.image.version": VERSION},
    });
    write_image(archive, IMAGE, &config, layer)
}

/// Writes an image of one layer. `config` has the OCI fields, such as `Entrypoint`.
pub fn write_image(path: &Path, name: &str, config: &Value, layer: Tree) -> Result<()> {
    let mut archive = Tree::new();
    let mut blob = |kind: &str, contents: &[u8]| -> Result<(Value, String)> {
        let digest = hex::encode(Sha256::digest(contents));
        let path = format!("blobs/sha256/{digest}");
        archive.file(&path, 0o644, contents)?;
        let descriptor = json!({
            "mediaType": format!("application/vnd.oci.image.{kind}"),
            "digest": format!("sha256:{digest}"),
            "size": contents.len(),
        });
        Ok((descriptor, path))
    };

    let (layer, layer_path) = blob("layer.v1.tar", &layer.tar()?)?;
    let config = json!({
        "architecture": architecture(),
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let (config, config_path) = blob("config.v1+json", config.to_string().as_bytes())?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config,
        "layers": [layer],
    });
    let (mut manifest, _) = blob("manifest.v1+json", manifest.to_string().as_bytes())?;
    manifest["annotations"] = json!({
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": name,
    });

    let index = json!({"schemaVersion": 2, "manifests": [manifest]});
    let docker = json!([{"Config": config_path, "RepoTags": [name], "Layers": [layer_path]}]);
    archive.file("oci-layout", 0o644, r#"{"imageLayoutVersion":"1.0.0"}"#)?;
    archive.file("index.json", 0o644, index.to_string())?;
    archive.file("manifest.json", 0o644, docker.to_string())?;
    fs::write(path, archive.tar()?).with_context(|| format!("cannot write {}", path.display()))
}
