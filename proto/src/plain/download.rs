//! A file's `download`.

use super::secret_ref;
use crate::{
    config::{Checksum, Download, Location, Url},
    field::{Field, Strays},
    ignition::source::remote_url,
};

const ARCHITECTURES: [&str; 6] = ["amd64", "arm", "arm64", "ppc64le", "riscv64", "s390x"];
const SHA256: &str = "write `sha256`, with the 64 hex digits that sha256sum prints";

pub const DOWNLOAD_STRAYS: Strays = &[
    ("checksum", SHA256),
    ("hash", SHA256),
    ("sha512", SHA256),
    ("src", "write `url`"),
    ("path", "write `member`"),
    ("mode", "move it next to the file's path"),
];

pub(super) fn read(download: &Field) -> Option<Vec<Download>> {
    let mut all: Vec<Download> = Vec::new();
    for field in download.items() {
        let entry = entry(&field)?;
        if all.iter().any(|other| other.arch == entry.arch) {
            field.error(
                "an earlier download is for the same nodes",
                "give each its own `arch`; for another member, list another file",
            );
        }
        all.push(entry);
    }
    all.sort_by(|a, b| a.arch.cmp(&b.arch));
    Some(all)
}

fn entry(field: &Field) -> Option<Download> {
    let (secret, member) = (field.get("secret"), field.get("member"));
    let location = location(field)?;
    let secret = if secret.value.is_null() {
        None
    } else {
        Some(secret_ref(&secret)?)
    };
    if let Location::Url(Url { url, .. }) = &location {
        if secret.is_some() && url.starts_with("http:") {
            let message = "the credentials would cross the network unencrypted";
            field.get("url").warn(message, "use https");
        }
        let is_archive = |name: &str| {
            [".tar", ".tar.gz", ".tgz"]
                .iter()
                .any(|suffix| name.ends_with(suffix))
        };
        if member.value.is_null() && is_archive(url) && !field.subject_is(is_archive) {
            let message = "the file will be the whole archive";
            field.warn(message, "name a file in it as `member`");
        }
    }
    Some(Download {
        arch: arch(&field.get("arch")).map(str::to_owned),
        location,
        member: member.text().and_then(|name| member_name(name, &member)),
        secret,
    })
}

fn location(field: &Field) -> Option<Location> {
    let [url, image, sha256] = ["url", "image", "sha256"].map(|key| field.get(key));
    match (url.text(), image.text()) {
        (Some(text), None) => {
            let digits = sha256.required_text(SHA256)?.trim();
            let checksum = Checksum::sha256(digits.trim_start_matches("sha256:"));
            if checksum.is_none() {
                sha256.error("this is not a SHA-256", SHA256);
            }
            Some(Location::Url(Url {
                url: remote_url(text, &url)?,
                checksum: checksum?,
                gzip: false,
                headers: Vec::new(),
            }))
        }
        (None, Some(text)) => {
            sha256.refuse("an image's digest is part of its name", "remove this field");
            let remedy = "give the path of a file in the image";
            field.get("member").required_text(remedy);
            let parsed = text.trim().parse();
            let report = |remedy: &&str| image.error("not a usable image", remedy);
            parsed.inspect_err(report).ok().map(Location::Image)
        }
        _ => {
            field.error("this needs exactly one: `url` or `image`", "give it one");
            None
        }
    }
}

fn arch<'a>(field: &Field<'a>) -> Option<&'a str> {
    let meant = match field.text()? {
        "x86_64" | "x86-64" | "x64" => "amd64",
        "aarch64" => "arm64",
        _ => return field.choice(&ARCHITECTURES),
    };
    let remedy = format!("write {meant}");
    field.error("Kubernetes has another name for this processor", remedy);
    None
}

fn member_name(name: &str, field: &Field) -> Option<String> {
    let parts: Vec<_> = name
        .split('/')
        .filter(|part| !["", "."].contains(part))
        .collect();
    if parts.is_empty()
        || parts.contains(&"..")
        || name.ends_with('/')
        || name.contains(|c: char| c == '*' || c.is_control())
    {
        let remedy = "name one file as `tar -t` lists it, with no `..` or `*`";
        field.error("not a usable member", remedy);
        return None;
    }
    Some(parts.join("/"))
}
