//! Fetching a file into the store: from a URL, from an archive, or from an image.
//!
//! All is streamed, and an archive is opened only once its hash has matched. The
//! calls block, so the guard makes them on a thread of their own.

mod archive;
mod credentials;
mod http;
mod image;
mod limits;

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use refit_proto::config::{Bytes, Checksum, Download, Location, Url};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha512};

use self::{archive::Lookup, credentials::Credentials};
pub use self::{
    credentials::{DockerConfig, DockerLogin},
    http::{Http, Network, Response, Server},
};
use crate::{
    disk::{Digest, Floors},
    store::Store,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub download: Download,
    /// The value of its Secret.
    pub credentials: Option<Bytes>,
}

/// A reader whose errors pass through a function.
struct MapError<R>(R, fn(io::Error) -> io::Error);

impl<R: Read> Read for MapError<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(self.1)
    }
}

/// This node's processor, as Kubernetes and images name it.
pub fn arch() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

/// Returns the digest of the file, which is then in the store.
pub fn fetch(store: &Store, server: &impl Server, floors: &Floors, job: &Job) -> Result<Digest> {
    let (download, identity) = (&job.download, job.download.identity());
    if let Some(digest) = store.downloaded(&identity)? {
        return Ok(digest);
    }
    let fetched = fetch_anew(store, server, floors, job);
    let digest = fetched.with_context(|| format!("cannot download {}", download.location))?;
    store.note_download(&identity, &digest)?;
    Ok(digest)
}

fn fetch_anew(store: &Store, server: &impl Server, floors: &Floors, job: &Job) -> Result<Digest> {
    let credentials = job
        .credentials
        .as_deref()
        .map(Credentials::read)
        .transpose()?;
    let (credentials, member) = (credentials.as_ref(), job.download.member.as_deref());
    let url = match &job.download.location {
        Location::Url(url) => url,
        Location::Image(name) => {
            return image::fetch(
                store,
                server,
                floors,
                name,
                member.unwrap_or_default(),
                credentials,
            );
        }
    };
    let whole = fetch_url(store, server, floors, url, credentials)?;
    let Some(member) = member else {
        return Ok(whole);
    };
    match archive::extract(store, floors, &whole, member)? {
        Lookup::Found(digest) => Ok(digest),
        Lookup::Deleted => Err(archive::missing("archive", member, None)),
        Lookup::Missing { namesake } => Err(archive::missing("archive", member, namesake)),
    }
}

/// The archive of several members is fetched once: it stays in the store until the update is over.
fn fetch_url(
    store: &Store,
    server: &impl Server,
    floors: &Floors,
    url: &Url,
    credentials: Option<&Credentials>,
) -> Result<Digest> {
    if let Checksum::Sha256(digits) = &url.checksum
        && let Ok(digest) = Digest::try_from(digits.clone())
        && store.has_intact(&digest)?
    {
        return Ok(digest);
    }
    let mut headers = url.headers.clone();
    if let Some(credentials) = credentials {
        let host = http::host_of(&url.url)?;
        headers.push((http::AUTHORIZATION.into(), credentials.for_host(&host)?));
    }
    let response = server.get(&url.url, &headers)?.successful()?;
    let (name, length) = (Location::Url(url.clone()).to_string(), response.length);
    let body = limits::reporting(response.body, name, length);
    let digest = if url.gzip {
        let unpacked = MapError(MultiGzDecoder::new(body), archive::permanent);
        limits::receive(store, floors, unpacked, None)?
    } else {
        limits::receive(store, floors, body, length)?
    };
    let found = match url.checksum {
        Checksum::Sha256(_) => Checksum::Sha256(digest.to_string()),
        Checksum::Sha512(_) => {
            let mut hasher = Sha512::new();
            io::copy(&mut store.open(&digest)?, &mut hasher)?;
            Checksum::Sha512(hex::encode(hasher.finalize()))
        }
    };
    ensure!(
        found == url.checksum,
        "its hash is {found}, and the config says {}; check the URL and the hash",
        url.checksum
    );
    Ok(digest)
}
