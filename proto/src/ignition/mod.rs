//! Ignition configs, 2.0 to 3.6: what one asks for, and how a node's config
//! is written as one.

mod encode;
pub(crate) mod passwd;
pub(crate) mod source;
pub(crate) mod storage;
pub(crate) mod systemd;
pub(crate) mod unit_syntax;

use std::collections::BTreeMap;

pub use encode::{data_source, encode};
pub use source::Budget;

use crate::{
    config::{
        Account, Block, Bytes, Group, HostPath, OnChange, Package, Source, Unit, UnitName, User,
        UserAccount,
    },
    field::{Field, Strays},
};

/// What one config says. What it leaves unset, an earlier config may have set.
#[derive(Clone, Default)]
pub struct Fragment {
    pub paths: BTreeMap<HostPath, Declared<PathSpec>>,
    pub units: BTreeMap<UnitName, Declared<Unit>>,
    pub users: BTreeMap<String, User>,
    pub accounts: BTreeMap<String, Declared<UserAccount>>,
    pub groups: BTreeMap<String, Declared<Group>>,
    /// By path and name.
    pub blocks: BTreeMap<(HostPath, String), Declared<Block>>,
    pub packages: BTreeMap<String, Declared<Package>>,
}

/// A value, and the field that declares it.
#[derive(Clone)]
pub struct Declared<T> {
    pub field: String,
    pub spec: T,
}

#[derive(Clone, Default)]
pub struct PathSpec {
    pub kind: PathKind,
    pub mode: Option<u32>,
    pub user: Option<Account>,
    pub group: Option<Account>,
    /// Whether what the node has at the path goes, even where this entry gives nothing in its place.
    pub overwrite: bool,
    pub on_change: Option<OnChange>,
}

#[derive(Clone, Default, PartialEq)]
pub enum PathKind {
    File(Option<Bytes>),
    #[default]
    Directory,
    Link(Option<String>),
    Absent,
    Unresolved(Source),
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    V2,
    V3,
}

const BUTANE: &str = "that is Butane's spelling: write a Butane file (variant: openshift) and pass it through `refit convert`, or use Ignition's own field";
const INLINE: &str = "that is Butane's spelling: give the file as `text` in spec.files, or write a Butane file (variant: openshift) and pass it through `refit convert`";
const PLAIN: &str = "it belongs in an entry of spec.files or spec.units, not in Ignition's";
const UNDER_SPEC: &str = "move it directly under spec";

/// Where the keys that people misplace belong.
pub const STRAYS: Strays = &[
    ("ignition", "move it to spec.config.ignition"),
    ("storage", "move it to spec.config.storage"),
    ("systemd", "move it to spec.config.systemd"),
    ("passwd", "move it to spec.config.passwd"),
    (
        "files",
        "move it to spec.files, or Ignition's to spec.config.storage.files",
    ),
    ("directories", "move it to spec.config.storage.directories"),
    ("links", "move it to spec.config.storage.links"),
    (
        "units",
        "move it to spec.units, or Ignition's to spec.config.systemd.units",
    ),
    ("users", "move it to spec.config.passwd.users"),
    ("dropins", "move it into an entry of systemd.units"),
    ("sshAuthorizedKeys", "move it into an entry of passwd.users"),
    ("contents", "move it into the entry of its file or unit"),
    ("source", "move it under the file's contents"),
    ("compression", "move it under the file's contents"),
    ("verification", "move it under the file's contents"),
    ("hash", "move it under the file's contents.verification"),
    ("path", "move it into an entry of storage.files"),
    ("mode", "move it next to the path of a file or directory"),
    ("user", "move it next to the file's path"),
    ("group", "move it next to the file's path"),
    ("owner", "write user: {name: NAME} next to the file's path"),
    ("enabled", "move it next to the unit's name"),
    ("mask", "move it next to the unit's name"),
    ("kernelArguments", UNDER_SPEC),
    ("kernelArgs", "write kernelArguments, directly under spec"),
    ("kernelType", UNDER_SPEC),
    ("extensions", UNDER_SPEC),
    ("packages", UNDER_SPEC),
    ("fips", UNDER_SPEC),
    ("osImageURL", UNDER_SPEC),
    ("text", PLAIN),
    ("template", PLAIN),
    ("secret", PLAIN),
    ("download", PLAIN),
    ("block", PLAIN),
    ("absent", PLAIN),
    ("onChange", PLAIN),
    ("inline", INLINE),
    ("local", INLINE),
    ("contents_local", BUTANE),
    ("ssh_authorized_keys_local", BUTANE),
    ("trees", BUTANE),
];

/// Reads a config. Its problems go to the field's report.
pub fn read(config: &Field, budget: &mut Budget) -> Fragment {
    let blank = config.is_empty();
    if !blank || config.is_strict() {
        let sections = "ignition storage systemd passwd networkd kernelArguments";
        config.expect_keys(sections, STRAYS);
    }
    if blank || !config.value.is_object() {
        return Fragment::default();
    }
    let version = header(&config.get("ignition"));
    config.get("networkd").refuse(
        "Ignition 3 dropped the networkd section",
        "write each unit as a file under /etc/systemd/network",
    );
    config.get("kernelArguments").refuse(
        "Ignition's own kernel arguments apply only at the first boot",
        "list them in spec.kernelArguments",
    );
    Fragment {
        paths: storage::read(&config.get("storage"), version, budget),
        units: systemd::read(&config.get("systemd"), version, budget),
        ..passwd::read(&config.get("passwd"))
    }
}

fn header(ignition: &Field) -> Version {
    ignition.expect_keys("version config timeouts security proxy", STRAYS);
    ignition.get("config").refuse(
        "Refit does not merge or fetch other Ignition configs",
        "make each one a MachineConfig of its own",
    );
    for key in ["timeouts", "security", "proxy"] {
        let field = ignition.get(key);
        if !field.is_empty() {
            let message =
                "this has no effect: downloads use the node's CAs and the kubelet's proxy";
            field.ignored(message, "remove it");
        }
    }
    let field = ignition.get("version");
    let remedy = "use 3.5.0, or one of 2.0.0, 2.1.0, 2.2.0 and 3.0.0 to 3.6.0";
    let unsupported = |version: &dyn std::fmt::Display| {
        let message = format!("Ignition version {version} is not supported");
        field.error(message, remedy);
    };
    if field.value.is_number() {
        unsupported(field.value);
        return Version::V3;
    }
    match field.required_text(remedy) {
        Some("2.0.0" | "2.1.0" | "2.2.0") => return Version::V2,
        Some("3.0.0" | "3.1.0" | "3.2.0" | "3.3.0" | "3.4.0" | "3.5.0" | "3.6.0") | None => {}
        Some(other) => unsupported(&other),
    }
    Version::V3
}

/// Reports a second entry for one key. Version 2 allowed that, and the last one won.
fn repeated(field: &Field, version: Version) {
    match version {
        Version::V2 => field.ignored("listed twice; the last entry wins", "remove the other"),
        Version::V3 => field.listed_twice(),
    }
}
