//! What is at a path. These types are part of the stored format.

use std::collections::BTreeMap;

use refit_proto::config::Bytes;
use serde::{Deserialize, Serialize};

use super::Digest;

const SELINUX_LABEL: &str = "security.selinux";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Extended attributes: the SELinux label, ACLs, capabilities.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub xattrs: BTreeMap<String, Bytes>,
}

impl Meta {
    /// What Linux shows for every symbolic link.
    pub const LINK_MODE: u32 = 0o777;

    pub const fn new(mode: u32, uid: u32, gid: u32) -> Self {
        Self {
            mode,
            uid,
            gid,
            xattrs: BTreeMap::new(),
        }
    }

    /// The mode and the owner alone.
    pub const fn plain(&self) -> Self {
        Self::new(self.mode, self.uid, self.gid)
    }

    /// The SELinux label, as an extended attribute.
    pub fn label(&self) -> Option<(String, Bytes)> {
        let label = self.xattrs.get(SELINUX_LABEL)?;
        Some((SELINUX_LABEL.to_owned(), label.clone()))
    }

    pub const fn root(mode: u32) -> Self {
        Self::new(mode, 0, 0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Item {
    Absent,
    File {
        contents: Digest,
        meta: Meta,
    },
    Directory {
        meta: Meta,
    },
    Link {
        target: String,
        meta: Meta,
    },
    /// A file with any contents.
    Attributes {
        meta: Meta,
    },
}

impl Item {
    /// A file that belongs to root, with mode 0644.
    pub fn plain_file(contents: &Digest) -> Self {
        Self::File {
            contents: contents.clone(),
            meta: Meta::root(0o644),
        }
    }

    /// A link that belongs to root.
    pub fn link(target: impl Into<String>) -> Self {
        Self::Link {
            target: target.into(),
            meta: Meta::root(Meta::LINK_MODE),
        }
    }

    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory { .. })
    }

    pub fn meta(&self) -> Option<&Meta> {
        match self {
            Self::Absent => None,
            Self::File { meta, .. }
            | Self::Directory { meta }
            | Self::Link { meta, .. }
            | Self::Attributes { meta } => Some(meta),
        }
    }

    pub fn is_attributes(&self) -> bool {
        matches!(self, Self::Attributes { .. })
    }

    pub fn contents(&self) -> Option<&Digest> {
        match self {
            Self::File { contents, .. } => Some(contents),
            _ => None,
        }
    }

    /// Whether this is all that `wanted` asks for. It may have more extended attributes.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        let covers = |have: &Meta, want: &Meta| {
            (have.mode, have.uid, have.gid) == (want.mode, want.uid, want.gid)
                && want
                    .xattrs
                    .iter()
                    .all(|(name, value)| have.xattrs.get(name) == Some(value))
        };
        match (self, wanted) {
            (Self::Absent, Self::Absent) => true,
            (Self::Directory { meta: a }, Self::Directory { meta: b })
            | (
                Self::File { meta: a, .. } | Self::Attributes { meta: a },
                Self::Attributes { meta: b },
            ) => covers(a, b),
            (Self::File { meta: a, .. }, Self::File { meta: b, .. }) => {
                self.contents() == wanted.contents() && covers(a, b)
            }
            (Self::Link { target: x, meta: a }, Self::Link { target: y, meta: b }) => {
                x == y && covers(a, b)
            }
            _ => false,
        }
    }

    /// A file keeps the SELinux label of the file that it replaces.
    pub fn labelled_like(mut self, replaced: &Self) -> Self {
        if let (Self::File { meta, .. }, Self::File { meta: old, .. }) = (&mut self, replaced)
            && meta.label().is_none()
        {
            meta.xattrs.extend(old.label());
        }
        self
    }
}
