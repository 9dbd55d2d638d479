//! The versions that a config shows.

use std::{collections::BTreeSet, sync::LazyLock};

use debversion::Version;
use http::Uri;
use regex::Regex;

use crate::config::{Entry, Location, Source};

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Series(u32, u32);

impl Series {
    pub fn of(version: &Version) -> Option<Self> {
        // Debian calls a package that it took back `2.0.0+really1.7.24`.
        let upstream = version.upstream_version.rsplit("really").next()?;
        let mut numbers = upstream.split(|c: char| !c.is_ascii_digit());
        let mut next = || numbers.next()?.parse().ok();
        Some(Self(next()?, next()?))
    }
}

/// The version in the paths of a program's URLs, if they all show the same one.
pub(super) fn of_download(program: &str, entry: &Entry) -> Option<Version> {
    static VERSION: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"[0-9]+(\.[0-9]+){2,}").ok());
    let Source::Download(downloads) = entry.source()? else {
        return None;
    };
    let mut versions = BTreeSet::new();
    for download in downloads {
        let Location::Url(url) = &download.location else {
            return None;
        };
        let url: Uri = url.url.parse().ok()?;
        let path = url.path();
        // The version of a bundle, such as Docker's, is not that of the containerd in it.
        if program == "containerd" && !path.rsplit('/').next()?.contains(program) {
            return None;
        }
        let found = VERSION.as_ref()?.find_iter(path);
        versions.extend(found.map(|version| version.as_str().to_owned()));
    }
    let only = versions.pop_first().filter(|_| versions.is_empty())?;
    only.parse().ok()
}
