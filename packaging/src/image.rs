//! Image archives. Each is both an OCI layout and what `docker save` writes, so
//! containerd, Podman, Docker and Skopeo can all read it.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Architecture, BINARIES, VERSION, tree::Tree};

/// The name of Refit's image in its archive.
pub const IMAGE: &str = "localhost/refit:dev";

/// Writes the image that `deploy/Containerfile` describes, for the processor of
/// each directory of binaries.
pub fn image(directories: &[&Path], archive: &Path) -> Result<()> {
    let mut layers: Vec<(Architecture, Vec<u8>)> = Vec::new();
    for binaries in directories {
        let architecture = Architecture::of(&binaries.join("refitd"))?;
        let place = binaries.display();
        let taken = layers.iter().any(|(other, _)| *other == architecture);
        ensure!(
            !taken,
            "{place} has a second set of binaries for {architecture}"
        );
        let mut layer = Tree::new();
        for name in BINARIES {
            let program = binaries.join(name);
            let same = Architecture::of(&program)? == architecture;
            ensure!(
                same,
                "in {place}, refitd is for {architecture} and {name} is not"
            );
            layer.program(&format!("usr/bin/{name}"), &program)?;
        }
        layers.push((architecture, layer.tar()?));
    }
    let config = json!({
        "Env": ["PATH=/usr/bin"],
        "User": "65532:65532",
        "Labels": {"org.opencontainers.image.version": VERSION},
    });
    write_image(archive, IMAGE, &config, &layers)
}

/// Writes an image that has one layer, a tar archive, for each processor. `config`
/// has the OCI fields, such as `Entrypoint`. What reads only Docker's format sees the first.
pub fn write_image(
    path: &Path,
    name: &str,
    config: &Value,
    layers: &[(Architecture, Vec<u8>)],
) -> Result<()> {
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

    let (mut manifests, mut docker) = (Vec::new(), Vec::new());
    for (architecture, layer) in layers {
        let (layer, layer_path) = blob("layer.v1.tar", layer)?;
        let architecture = architecture.to_string();
        let config = json!({
            "architecture": architecture,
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
        manifest["platform"] = json!({"architecture": architecture, "os": "linux"});
        manifests.push(manifest);
        docker.push(json!({"Config": config_path, "RepoTags": [name], "Layers": [layer_path]}));
    }
    let mut image = match &manifests[..] {
        [only] => only.clone(),
        several => {
            let kind = "application/vnd.oci.image.index.v1+json";
            let index = json!({"schemaVersion": 2, "mediaType": kind, "manifests": several});
            blob("index.v1+json", index.to_string().as_bytes())?.0
        }
    };
    image["annotations"] = json!({
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": name,
    });

    let index = json!({"schemaVersion": 2, "manifests": [image]});
    let docker = json!([docker.first()]);
    archive.file("oci-layout", 0o644, r#"{"imageLayoutVersion":"1.0.0"}"#)?;
    archive.file("index.json", 0o644, index.to_string())?;
    archive.file("manifest.json", 0o644, docker.to_string())?;
    fs::write(path, archive.tar()?).with_context(|| format!("cannot write {}", path.display()))
}
