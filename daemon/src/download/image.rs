//! One file of an image, from a registry. Each manifest and layer is checked against its digest.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use http::StatusCode;
use refit_proto::config::Image;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Response, Server, arch,
    archive::{self, Lookup},
    credentials::Credentials,
    http::AUTHORIZATION,
    limits,
};
use crate::{
    disk::{Digest, Floors},
    store::Store,
};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
/// The most that registries accept for a manifest.
const MAX_JSON: u64 = 4 << 20;

/// An index has `manifests`, and the manifest of one platform has `layers`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    manifests: Vec<Descriptor>,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

struct Registry<'a, S> {
    store: &'a Store<'a>,
    server: &'a S,
    floors: &'a Floors,
    image: &'a Image,
    login: Option<String>,
    /// The `Authorization` value of the last request.
    authorization: Option<String>,
}

fn authorized(value: Option<&String>) -> Vec<(String, String)> {
    let header = value.map(|value| (AUTHORIZATION.to_owned(), value.clone()));
    header.into_iter().collect()
}

/// `None` if the contents are not JSON of this type.
fn read_json<T: DeserializeOwned>(contents: impl Read) -> Result<Option<T>> {
    let mut json = Vec::new();
    contents.take(MAX_JSON).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json).ok())
}

impl<S: Server> Registry<'_, S> {
    /// Trades the login, or none, for a token where the registry asks for that.
    fn authenticate(&self, challenge: &str) -> Result<Option<String>> {
        let challenges = http_auth::parse_challenges(challenge).unwrap_or_default();
        let Some(bearer) = challenges
            .iter()
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("Bearer"))
        else {
            return Ok(self.login.clone());
        };
        let parameter = |name| {
            let (_, value) = bearer.params.iter().find(|(key, _)| *key == name)?;
            Some(value.to_unescaped())
        };
        let realm = parameter("realm").filter(|realm| realm.starts_with("https://"));
        let realm = realm.context("the registry names no https server to log in at")?;
        let url = format!(
            "{realm}{}scope=repository:{}:pull&service={}",
            if realm.contains('?') { '&' } else { '?' },
            self.image.repository,
            parameter("service").unwrap_or_default().replace(' ', "%20"),
        );
        let response = self.server.get(&url, &authorized(self.login.as_ref()))?;
        let token = read_json::<Token>(response.successful()?.body)?;
        let token = token.and_then(|answer| answer.token.or(answer.access_token));
        Ok(Some(format!(
            "Bearer {}",
            token.context("the registry gave no token")?
        )))
    }

    fn get(&mut self, path: &str) -> Result<Response> {
        let Image {
            registry,
            repository,
            ..
        } = self.image;
        let host = if registry == "docker.io" {
            "registry-1.docker.io"
        } else {
            registry
        };
        let get = |authorization: Option<&String>| {
            let mut headers = authorized(authorization);
            headers.push(("Accept".to_owned(), MANIFEST_TYPES.to_owned()));
            self.server
                .get(&format!("https://{host}/v2/{repository}/{path}"), &headers)
        };
        let response = get(self.authorization.as_ref())?;
        if response.status != StatusCode::UNAUTHORIZED {
            return response.successful();
        }
        self.authorization = self.authenticate(&response.challenge.unwrap_or_default())?;
        get(self.authorization.as_ref())?.successful()
    }

    /// `kind` is `manifests` or `blobs`.
    fn fetch(&mut self, kind: &str, digest: &str) -> Result<Digest> {
        let expected = digest
            .strip_prefix("sha256:")
            .and_then(|hex| hex.to_owned().try_into().ok());
        let expected: Digest = expected.context("the image has a digest that is not a SHA-256")?;
        if !self.store.has_intact(&expected)? {
            let Response { body, length, .. } = self.get(&format!("{kind}/{digest}"))?;
            let name = format!("{}, part {:.12}", self.image.repository, expected.as_str());
            let found = limits::receive(
                self.store,
                self.floors,
                limits::reporting(body, name, length),
                length,
            )?;
            ensure!(
                found == expected,
                "the registry sent other contents for {digest}"
            );
        }
        Ok(expected)
    }

    fn manifest(&mut self, digest: &str) -> Result<Manifest> {
        let stored = self.fetch("manifests", digest)?;
        let manifest = read_json(self.store.open(&stored)?)?;
        manifest.with_context(|| format!("{digest} is not an image's manifest"))
    }

    fn layers(&mut self) -> Result<Vec<Descriptor>> {
        let mut manifest = self.manifest(&format!("sha256:{}", self.image.sha256))?;
        while !manifest.manifests.is_empty() {
            let fits =
                |platform: &Platform| platform.os == "linux" && platform.architecture == arch();
            let own = manifest
                .manifests
                .iter()
                .find(|entry| entry.platform.as_ref().is_none_or(fits));
            let own =
                own.with_context(|| format!("it has no image for linux/{}; build one", arch()))?;
            manifest = self.manifest(&own.digest)?;
        }
        Ok(manifest.layers)
    }
}

/// Fetches layers from the top, and only until one has the file.
pub fn fetch(
    store: &Store,
    server: &impl Server,
    floors: &Floors,
    image: &Image,
    member: &str,
    credentials: Option<&Credentials>,
) -> Result<Digest> {
    let login = credentials
        .map(|credentials| credentials.for_host(&image.registry))
        .transpose()?;
    let mut registry = Registry {
        store,
        server,
        floors,
        image,
        authorization: login.clone(),
        login,
    };
    let mut other = None;
    for layer in registry.layers()?.iter().rev() {
        match archive::extract(
            store,
            floors,
            &registry.fetch("blobs", &layer.digest)?,
            member,
        )? {
            Lookup::Found(digest) => return Ok(digest),
            Lookup::Deleted => {
                bail!("the image has no {member}, since a later layer deletes it; correct `member`")
            }
            Lookup::Missing { namesake } => other = other.or(namesake),
        }
    }
    Err(archive::missing("image", member, other))
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;
    use crate::disk::{Tree, memory::MemoryDisk};

    /// A registry that wants a token, as Docker Hub and most others do.
    struct WithTokens(Vec<Vec<u8>>);

    impl Server for WithTokens {
        fn get(&self, url: &str, headers: &[(String, String)]) -> Result<Response> {
            let has = |value: &str| headers.contains(&(AUTHORIZATION.into(), value.into()));
            let body = match url {
                "https://auth.example.com/token?scope=repository:library/a:pull&service=hub"
                    if has("Basic bWU6cHc=") =>
                {
                    Some(br#"{"access_token": "t"}"#.to_vec())
                }
                _ if !has("Bearer t")
                    || !url.starts_with("https://registry-1.docker.io/v2/library/a/") =>
                {
                    None
                }
                _ => self
                    .0
                    .iter()
                    .find(|blob| url.ends_with(Digest::of(blob).as_str()))
                    .cloned(),
            };
            Ok(Response {
                status: body
                    .as_ref()
                    .map_or(StatusCode::UNAUTHORIZED, |_| StatusCode::OK),
                length: None,
                challenge: Some(
                    r#"Bearer realm="https://auth.example.com/token",service="hub""#.into(),
                ),
                body: Box::new(Cursor::new(body.unwrap_or_default())),
            })
        }
    }

    fn layer(names: &[&str]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for name in names {
            let mut header = tar::Header::new_gnu();
            header.set_size(0);
            tar.append_data(&mut header, name, std::io::empty())
                .unwrap();
        }
        tar.into_inner().unwrap()
    }

    #[test]
    fn a_login_is_traded_for_a_token_and_whiteouts_hide_earlier_layers() {
        let mut blobs = vec![
            layer(&["a/old", "b/old", "bb/old"]),
            layer(&["a/.wh..wh..opq", "a/new", ".wh.b"]),
        ];
        let layers = blobs
            .iter()
            .map(|blob| serde_json::json!({"digest": format!("sha256:{}", Digest::of(blob))}));
        blobs.push(
            serde_json::json!({"layers": layers.collect::<Vec<_>>()})
                .to_string()
                .into(),
        );
        let image = format!("a@sha256:{}", Digest::of(&blobs[2]))
            .parse()
            .unwrap();
        let login = Credentials::read(
            br#"{"auths": {"https://index.docker.io/v1/": {"auth": "bWU6cHc="}}}"#,
        )
        .unwrap();
        let (disk, server) = (MemoryDisk::new(), WithTokens(blobs));
        let store = Store::at(Tree(&disk)).unwrap();
        store.initialize().unwrap();
        let has = |member| {
            fetch(
                &store,
                &server,
                &Floors::default(),
                &image,
                member,
                Some(&login),
            )
            .is_ok()
        };
        assert_eq!(
            ["a/new", "a/old", "b/old", "bb/old"].map(has),
            [true, false, false, true]
        );
    }
}
