//! The node's own logins for a registry, found where the kubelet finds them: in a Docker
//! config on the node, and from the kubelet's credential providers. No message quotes a login.

use std::{collections::BTreeMap, fs, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::json;

use crate::{
    download::{DockerConfig, DockerLogin},
    health::cri::Login,
    store::{CredentialProviders, Kubelet},
    sys::program::Call,
};

const PROVIDER_TIMEOUT: Duration = Duration::from_secs(20);

/// By the pattern of the images that each login is for.
type Entries = BTreeMap<String, DockerLogin>;

#[derive(Deserialize)]
struct ProviderConfig {
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Provider {
    name: String,
    api_version: String,
    match_images: Vec<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: Vec<Variable>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Deserialize)]
struct ProviderResponse {
    #[serde(default)]
    auth: Entries,
}

fn decode(entry: DockerLogin) -> Login {
    let decoded = BASE64_STANDARD.decode(&entry.auth).unwrap_or_default();
    let (username, password) = match String::from_utf8_lossy(&decoded).split_once(':') {
        Some((username, password)) => (username.to_owned(), password.to_owned()),
        None => (entry.username, entry.password),
    };
    Login { username, password }
}

/// The kubelet's rule: each part of the host may have `*`, the ports are equal, and the path is a prefix.
fn is_for(pattern: &str, repository: &str) -> bool {
    fn parts(name: &str) -> (Vec<&str>, Option<&str>, &str) {
        let name = name.rsplit("://").next().unwrap_or(name);
        let (authority, path) = name.split_once('/').unwrap_or((name, ""));
        let path = match path.split_once('/') {
            Some(("v1" | "v2", rest)) => rest,
            _ => path,
        };
        let (host, port) = authority
            .rsplit_once(':')
            .map_or((authority, None), |(host, port)| (host, Some(port)));
        let host = if host == "index.docker.io" {
            "docker.io"
        } else {
            host
        };
        (host.split('.').collect(), port, path)
    }
    let ((globs, wanted_port, prefix), (labels, port, path)) = (parts(pattern), parts(repository));
    globs.len() == labels.len()
        && globs
            .iter()
            .zip(labels)
            .all(|(glob, label)| *glob == label || fast_glob::glob_match(glob, label))
        && wanted_port == port
        && path.starts_with(prefix)
}

/// The kubelet reads only the first config that it finds.
fn from_docker_config(kubelet: &Kubelet) -> Entries {
    let read = |directory: &str, name| fs::read(format!("{directory}/{name}")).ok();
    let current = [&*kubelet.root_dir, "", "/root/.docker", "/.docker"]
        .into_iter()
        .find_map(|directory| {
            serde_json::from_slice::<DockerConfig>(&read(directory, "config.json")?).ok()
        });
    let legacy = || {
        [&*kubelet.root_dir, "", "/root"]
            .into_iter()
            .find_map(|directory| serde_json::from_slice(&read(directory, ".dockercfg")?).ok())
    };
    current
        .map(|config| config.auths)
        .or_else(legacy)
        .unwrap_or_default()
}

async fn ask(provider: &Provider, directory: &str, repository: &str) -> Result<Entries> {
    let request = json!({
        "apiVersion": provider.api_version,
        "kind": "CredentialProviderRequest",
        "image": repository,
    });
    let arguments: Vec<_> = provider.args.iter().map(String::as_str).collect();
    let variables = provider
        .env
        .iter()
        .map(|variable| (&*variable.name, &*variable.value));
    let call = Call {
        name: &format!("{directory}/{}", provider.name),
        arguments: &arguments,
        variables: &variables.collect::<Vec<_>>(),
        deadline: PROVIDER_TIMEOUT,
    };
    let output = call.answer(request.to_string().as_bytes()).await?;
    ensure!(output.status.success(), "it ended with {}", output.status);
    let response = serde_json::from_slice::<ProviderResponse>(&output.stdout).ok();
    Ok(response
        .context("it gave no CredentialProviderResponse")?
        .auth)
}

async fn from_providers(
    setup: &CredentialProviders,
    repository: &str,
) -> Vec<(String, DockerLogin)> {
    // The kubelet takes one file, or a directory of them.
    let listed = fs::read_dir(&setup.config).into_iter().flatten().flatten();
    let files = listed
        .map(|entry| entry.path())
        .chain([setup.config.clone().into()]);
    let configs =
        files.filter_map(|path| serde_saphyr::from_str(&fs::read_to_string(path).ok()?).ok());
    let providers = configs.flat_map(|config: ProviderConfig| config.providers);
    let mut entries = Vec::new();
    for provider in providers {
        if provider
            .match_images
            .iter()
            .any(|pattern| is_for(pattern, repository))
        {
            match ask(&provider, &setup.directory, repository).await {
                Ok(answer) => entries.extend(answer),
                Err(error) => tracing::warn!(
                    "the credential provider {} failed: {error:#}",
                    provider.name
                ),
            }
        }
    }
    entries
}

/// The most specific login comes first.
pub async fn for_image(kubelet: &Kubelet, image: &str) -> Vec<Login> {
    let repository = image.split('@').next().unwrap_or(image);
    let mut entries: Vec<_> = from_docker_config(kubelet).into_iter().rev().collect();
    if let Some(setup) = &kubelet.credential_providers {
        entries.extend(from_providers(setup, repository).await);
    }
    entries.retain(|(pattern, _)| is_for(pattern, repository));
    entries
        .into_iter()
        .map(|(_, entry)| decode(entry))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn patterns_match_as_in_the_kubelet() {
        for (pattern, repository, matches) in [
            (
                "https://index.docker.io/v1/",
                "docker.io/library/busybox",
                true,
            ),
            (
                "*.dkr.ecr.*.amazonaws.com",
                "1.dkr.ecr.eu-west-1.amazonaws.com/app",
                true,
            ),
            ("*.example", "a.b.example/app", false),
            ("a.example:5000", "a.example/app", false),
            ("a.example:5000/team", "a.example:5000/team/app", true),
            ("a.example/team", "a.example/other/app", false),
        ] {
            assert_eq!(is_for(pattern, repository), matches, "{pattern}");
        }
    }

    #[tokio::test]
    async fn logins_come_from_the_docker_config_and_from_providers() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().join(name).display().to_string();
        let auths = json!({"auths": {
            "a.example": {"auth": BASE64_STANDARD.encode("all:pass:word")},
            "a.example/team": {"username": "team", "password": "2"},
            "b.example": {"username": "other", "password": "3"},
        }});
        fs::write(path("config.json"), auths.to_string()).unwrap();
        let config = "providers:\n- {name: cloud, apiVersion: v1, matchImages: ['*.example'], env: [{name: WHO, value: cloud}]}";
        fs::write(path("providers.yaml"), config).unwrap();
        let script = r#"#!/bin/sh
            grep -q '"a.example/team/app"' && printf '{"auth": {"a.example": {"username": "%s", "password": "4"}}}' "$WHO""#;
        fs::write(path("cloud"), script).unwrap();
        fs::set_permissions(path("cloud"), fs::Permissions::from_mode(0o755)).unwrap();
        let kubelet = Kubelet {
            root_dir: path(""),
            credential_providers: Some(CredentialProviders {
                config: path("providers.yaml"),
                directory: path(""),
            }),
            ..Kubelet::default()
        };
        let logins = for_image(&kubelet, "a.example/team/app@sha256:1").await;
        let logins: Vec<_> = logins
            .iter()
            .map(|login| (&*login.username, &*login.password))
            .collect();
        assert_eq!(
            logins,
            [("team", "2"), ("all", "pass:word"), ("cloud", "4")]
        );
    }
}
