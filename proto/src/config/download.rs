//! Files that each node fetches for itself.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::secret::SecretRef;

const DOCKER_HUB: &str = "docker.io";

/// Where the nodes of one processor get a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Download {
    /// As Kubernetes names it. `None` is for every node that no other entry is for.
    pub arch: Option<String>,
    pub location: Location,
    /// A file in the archive or the image, with no slash in front.
    pub member: Option<String>,
    /// An `Authorization` value, or a Docker config.
    pub secret: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Location {
    Url(Url),
    Image(Image),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Url {
    pub url: String,
    /// Of the bytes after `gzip`, and before a member is taken from them.
    pub checksum: Checksum,
    /// Ignition's `compression` and `httpHeaders`.
    pub gzip: bool,
    pub headers: Vec<(String, String)>,
}

/// In lower-case hex.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "camelCase")]
pub enum Checksum {
    #[display("sha256-{_0}")]
    Sha256(String),
    #[display("sha512-{_0}")]
    Sha512(String),
}

/// An image by digest. A tag beside the digest has no effect, and is not kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(deny_unknown_fields)]
#[display("{registry}/{repository}@sha256:{sha256}")]
pub struct Image {
    pub registry: String,
    pub repository: String,
    /// The SHA-256 of its manifest or index, in hex.
    pub sha256: String,
}

fn hex(text: &str, digits: usize) -> Option<String> {
    let is_valid = text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_valid.then(|| text.to_ascii_lowercase())
}

impl Checksum {
    pub fn sha256(digits: &str) -> Option<Self> {
        hex(digits, 64).map(Self::Sha256)
    }

    /// Reads Ignition's `sha256-HEX` or `sha512-HEX`.
    pub fn from_ignition(text: &str) -> Option<Self> {
        match text.split_once('-')? {
            ("sha256", digits) => Self::sha256(digits),
            ("sha512", digits) => hex(digits, 128).map(Self::Sha512),
            _ => None,
        }
    }
}

impl FromStr for Image {
    /// The remedy.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, digest) = text
            .split_once("@sha256:")
            .ok_or("a tag can move, so name it by digest, as in REGISTRY/NAME@sha256:HEX")?;
        let sha256 = hex(digest, 64).ok_or("give all 64 hex digits of its digest")?;
        let (registry, path) = match name.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DOCKER_HUB, name),
        };
        let path = path.split(':').next().unwrap_or(path);
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
        let is_component =
            |part: &str| part.starts_with(char::is_alphanumeric) && part.chars().all(is_plain);
        let is_host = !registry.contains('@') && registry.parse::<http::uri::Authority>().is_ok();
        if !is_host || !path.split('/').all(is_component) {
            return Err("write REGISTRY/NAME@sha256:HEX, in lower case and with no https://");
        }
        let is_official = registry == DOCKER_HUB && !path.contains('/');
        Ok(Self {
            registry: registry.to_owned(),
            repository: format!("{}{path}", if is_official { "library/" } else { "" }),
            sha256,
        })
    }
}

/// For messages. It leaves out a URL's query, which may hold a token.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(Url { url, .. }) => f.write_str(url.split('?').next().unwrap_or(url)),
            Self::Image(image) => image.fmt(f),
        }
    }
}

impl Download {
    /// The entry for a node with this processor.
    pub fn for_arch<'a>(all: &'a [Self], arch: &str) -> Option<&'a Self> {
        let own = all
            .iter()
            .find(|download| download.arch.as_deref() == Some(arch));
        own.or_else(|| all.iter().find(|download| download.arch.is_none()))
    }

    /// Equal for two entries that give the same bytes, from whichever server.
    pub fn identity(&self) -> String {
        let whole = match &self.location {
            Location::Url(url) => url.checksum.to_string(),
            Location::Image(image) => format!("image-{}", image.sha256),
        };
        format!("{whole}/{}", self.member.as_deref().unwrap_or_default())
    }

    /// The URL of an entry that only Ignition's fields can express.
    pub(crate) fn ignition_url(all: &[Self]) -> Option<&Url> {
        let Location::Url(url) = &all.first()?.location else {
            return None;
        };
        let is_sha512 = matches!(url.checksum, Checksum::Sha512(_));
        (url.gzip || is_sha512 || !url.headers.is_empty()).then_some(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_are_named_as_container_runtimes_name_them() {
        let digest = format!("@sha256:{}", "a".repeat(64));
        let full = |name: &str| {
            let image = format!("{name}{digest}").parse::<Image>().ok()?;
            Some(image.to_string().replace(&digest, ""))
        };
        for (name, expected) in [
            ("busybox:1", Some("docker.io/library/busybox")),
            ("a/b", Some("docker.io/a/b")),
            ("localhost/a", Some("localhost/a")),
            ("[::1]:5000/a/b:v1", Some("[::1]:5000/a/b")),
            ("https://example.com/a", None),
            ("example.com/a/../b", None),
            ("me:password@example.com/a", None),
        ] {
            assert_eq!(full(name).as_deref(), expected, "{name}");
        }
    }
}
