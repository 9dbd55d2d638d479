//! The distribution's packages, and upstream's names for some of them.

use serde::{Deserialize, Serialize};

use super::OnChange;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Package {
    /// `None` is any version.
    pub version: Option<String>,
    pub absent: bool,
    pub on_change: Option<OnChange>,
}

impl Package {
    /// `None` is a package that is not installed.
    pub fn allows(&self, version: Option<&str>) -> bool {
        match &self.version {
            Some(wanted) => version == Some(wanted),
            None => version.is_none() == self.absent,
        }
    }

    pub fn asks_the_same(&self, other: &Self) -> bool {
        (&self.version, self.absent) == (&other.version, other.absent)
    }
}

/// In a package's name, it stands for the kind of kernel, such as `cloud-amd64`.
pub const KERNEL_FLAVOUR: &str = "FLAVOUR";

/// Upstream's `extensions`, each with its packages on Debian and Ubuntu.
pub const EXTENSIONS: [(&str, &[&str]); 6] = [
    ("ipsec", &["libreswan"]),
    ("kerberos", &["krb5-user"]),
    ("kernel-devel", &["linux-headers-FLAVOUR"]),
    ("sysstat", &["sysstat"]),
    ("two-node-ha", &["fence-agents", "pacemaker", "pcs"]),
    ("usbguard", &["usbguard"]),
];
