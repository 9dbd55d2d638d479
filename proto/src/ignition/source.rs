//! A file's contents: data URL or remote source, compression and hash.

use std::io::{self, Read};

use data_url::{DataUrl, DataUrlError};
use flate2::bufread::MultiGzDecoder;
use sha2::{Digest, Sha256, Sha512};

use super::{PathKind, STRAYS};
use crate::{
    config::{Checksum, Download, Location, Source, Url},
    field::Field,
    limits,
};

/// How much more content the sources of one config may decode to.
pub struct Budget {
    /// `None` once it is overdrawn: that is reported once, and ends all decoding.
    left: Option<usize>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            left: Some(limits::CONTENT_BYTES),
        }
    }
}

impl Budget {
    pub(crate) fn left(&self) -> Option<usize> {
        self.left
    }

    /// Spends the bytes only if that many are left, and says whether it did.
    pub(crate) fn try_spend(&mut self, bytes: usize) -> bool {
        let left = self.left.and_then(|left| left.checked_sub(bytes));
        self.left = left.or(self.left);
        left.is_some()
    }

    pub(crate) fn spend(&mut self, bytes: usize, field: &Field) -> Option<()> {
        self.left = self.left?.checked_sub(bytes);
        if self.left.is_none() {
            let limit = limits::CONTENT_BYTES >> 20;
            field.error(
                format!("the config's decoded content passes the limit of {limit} MiB"),
                "give large files a `download`",
            );
        }
        self.left.map(drop)
    }
}

/// The decoded bytes or the download, if `contents` has a source and it is valid.
pub(super) fn read(contents: &Field, budget: &mut Budget) -> Option<PathKind> {
    if contents.value.is_string() {
        contents.refuse(
            "a file's contents cannot be plain text",
            "give the file as `text` in spec.files, or use contents.source with a data: URL",
        );
        return None;
    }
    contents.expect_keys("source compression verification httpHeaders", STRAYS);
    let (source, compression) = (contents.get("source"), contents.get("compression"));
    let verification = contents.get("verification");
    verification.expect_keys("hash", STRAYS);
    let gzip = compression.choice(&["", "gzip"]) == Some("gzip");
    let Some(url) = source.text() else {
        verification.refuse("there is no source to verify", "add contents.source");
        return None;
    };
    if url.starts_with("http://") || url.starts_with("https://") {
        let download = Download {
            arch: None,
            location: Location::Url(remote(contents, url, gzip)?),
            member: None,
            secret: None,
        };
        return Some(PathKind::Unresolved(Source::Download(vec![download])));
    }
    let refuse = |(message, remedy): &(&str, &str)| source.error(message, remedy);
    let mut bytes = parse_url(url).inspect_err(refuse).ok()?;
    if !contents.get("httpHeaders").is_empty() {
        let headers = contents.get("httpHeaders");
        headers.ignored("headers have no effect on a data: URL", "remove them");
    }
    if gzip && !url.is_empty() {
        bytes = inflate(&bytes, &source, budget)?;
    } else {
        budget.spend(bytes.len(), &source)?;
    }
    verify(&bytes, &verification.get("hash"));
    Some(PathKind::File(Some(bytes.into())))
}

fn remote(contents: &Field, url: &str, gzip: bool) -> Option<Url> {
    let url = remote_url(url, &contents.get("source"))?;
    let hash = contents.get("verification").get("hash");
    let checksum = Checksum::from_ignition(hash.text().unwrap_or_default());
    if checksum.is_none() {
        hash.error(
            "a remote source needs a hash, so that all nodes get the same file",
            "write sha256-HEX or sha512-HEX",
        );
    }
    let headers = contents.get("httpHeaders").items().filter_map(|header| {
        header.expect_keys("name value", &[]);
        let name = header.get("name").required_text("give the header's name")?;
        let value = header.get("value").text().unwrap_or_default();
        if name.parse::<http::HeaderName>().is_err() || value.parse::<http::HeaderValue>().is_err()
        {
            header.error(
                "not a valid HTTP header",
                "check its name, and remove any line break",
            );
        }
        Some((name.to_owned(), value.to_owned()))
    });
    Some(Url {
        headers: headers.collect(),
        url,
        checksum: checksum?,
        gzip,
    })
}

/// A message does not quote the URL, which may hold a password.
pub(crate) fn remote_url(text: &str, field: &Field) -> Option<String> {
    let (text, form) = (
        text.trim(),
        "write http:// or https://, a host and a path, with %20 for a space",
    );
    let url = text.parse::<http::Uri>().unwrap_or_default();
    let (message, remedy) = match (url.scheme_str(), url.authority()) {
        _ if text.contains("{{") || text.contains("${") => (
            "a URL is not expanded",
            "write it out, with an entry of `download` for each `arch`",
        ),
        (_, Some(host)) if host.as_str().contains('@') => (
            "every node could read the credentials in this URL",
            "take them out; a `download` in spec.files can have them if you give it a `secret`",
        ),
        (Some("http" | "https"), Some(_)) => return Some(text.to_owned()),
        _ => ("not a usable URL", form),
    };
    field.error(message, remedy);
    None
}

/// Refuses wherever a browser's forgiving rules would change the file unseen.
fn parse_url(url: &str) -> Result<Vec<u8>, (&'static str, &'static str)> {
    const FORM: &str = "write data:,PERCENT-ENCODED-TEXT or data:;base64,BASE64";
    if url.is_empty() {
        return Ok(Vec::new());
    }
    let parsed = DataUrl::process(url).map_err(|error| match error {
        DataUrlError::NoComma => ("the data URL is malformed: it has no comma", FORM),
        DataUrlError::NotADataUrl if url.contains("://") => (
            "remote sources other than http and https are not supported",
            "serve the file over https, or embed it as a data: URL",
        ),
        DataUrlError::NotADataUrl => ("the source is not a data URL", FORM),
    })?;
    let (header, body) = url.split_once(',').unwrap_or_default();
    let header = header.trim_end().to_ascii_lowercase();
    let base64 = header.rsplit_once(';').map(|(_, last)| last.trim()) == Some("base64");
    if !base64 {
        let hex = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        if header.split([':', ';']).any(|part| part.trim() == "base64") {
            let remedy = "put ;base64 directly before the comma";
            return Err(("the data URL is malformed: base64 is misplaced", remedy));
        } else if !body.split('%').skip(1).all(hex) {
            let message = "the data URL is malformed: a % is not followed by two hex digits";
            return Err((message, "write a percent sign as %25"));
        } else if body.trim_end_matches('\n').contains(['\n', '\r', '\t']) {
            let message = "the data URL is malformed: it has a raw line break or tab";
            return Err((message, "write them as %0A and %09"));
        }
    }
    // The parser would drop spaces at the end, which are content.
    let spaces = body.len() - body.trim_end_matches(' ').len();
    match parsed.decode_to_vec() {
        Ok((mut bytes, None)) => {
            bytes.extend(std::iter::repeat_n(b' ', if base64 { 0 } else { spaces }));
            Ok(bytes)
        }
        Ok((_, Some(_))) => Err((
            "the data URL is malformed: a # would cut the file short",
            "write it as %23",
        )),
        Err(_) => Err((
            "the data URL is malformed: its base64 is not valid",
            "encode the file again with `base64 -w0`",
        )),
    }
}

/// Measures before it allocates, so that a bomb costs no memory.
fn inflate(packed: &[u8], field: &Field, budget: &mut Budget) -> Option<Vec<u8>> {
    let corrupt = |_: &io::Error| {
        field.error(
            "the source is not valid gzip",
            "encode it again with `gzip -c FILE | base64 -w0`, or remove `compression`",
        );
    };
    let mut measured = MultiGzDecoder::new(packed).take(budget.left? as u64 + 1);
    let before = measured.limit();
    let outcome = io::copy(&mut measured, &mut io::sink());
    let size = (before - measured.limit()) as usize;
    budget.spend(size, field)?;
    outcome.inspect_err(corrupt).ok()?;
    let mut bytes = Vec::with_capacity(size);
    let outcome = MultiGzDecoder::new(packed).read_to_end(&mut bytes);
    outcome.inspect_err(corrupt).ok().map(|_| bytes)
}

fn verify(bytes: &[u8], field: &Field) {
    let Some(hash) = field.filled_text() else {
        return;
    };
    let (actual, expected) = match hash.split_once('-') {
        Some(("sha256", expected)) => (hex::encode(Sha256::digest(bytes)), expected),
        Some(("sha512", expected)) => (hex::encode(Sha512::digest(bytes)), expected),
        _ => return field.error("unknown kind of hash", "write sha256-HEX or sha512-HEX"),
    };
    if !actual.eq_ignore_ascii_case(expected) {
        field.error(
            "the contents do not match the hash",
            "check the source; the hash is that of the decompressed bytes",
        );
    }
}
