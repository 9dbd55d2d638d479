//! `spec.packages`.

use std::collections::BTreeMap;

use super::{ON_CHANGE, on_change};
use crate::{
    config::Package,
    field::{Field, Strays},
    ignition::Declared,
};

pub const PACKAGE_STRAYS: Strays = &[
    (
        "state",
        "leave it out, or write `version` or `absent: true`",
    ),
    (
        "latest",
        "give the `version`, so that all nodes get the same",
    ),
    (
        "update_cache",
        "remove it: Refit always reads the repositories anew",
    ),
    ("hold", "give the `version`; a hold that the node has stays"),
    ("notify", ON_CHANGE),
    ("restart", ON_CHANGE),
    ("reboot", ON_CHANGE),
    ("drain", ON_CHANGE),
];

pub fn read(packages: &Field) -> BTreeMap<String, Declared<Package>> {
    let mut all = BTreeMap::new();
    for entry in packages.items().map(|item| item.named_by("name")) {
        let Some(name) = name(&entry.get("name")) else {
            continue;
        };
        let spec = Package {
            version: version(&entry.get("version")),
            absent: entry.get("absent").boolean() == Some(true),
            on_change: on_change(&entry.get("onChange")),
        };
        if spec.absent && spec.version.is_some() {
            entry.error(
                "this has both `version` and `absent`",
                "keep one of the two",
            );
        }
        let field = entry.path.clone();
        if all.insert(name, Declared { field, spec }).is_some() {
            entry.get("name").listed_twice();
        }
    }
    all
}

/// Debian's rule. To apt, a dash at the end would mean "remove".
fn name(field: &Field) -> Option<String> {
    let name = field.required_text("give the package's name")?;
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "+.-".contains(c);
    if name.contains('=') {
        field.error("this is not only a name", "put the version in `version`");
    } else if !name.starts_with(char::is_alphanumeric)
        || !name.chars().all(allowed)
        || name.ends_with('-')
    {
        let remedy = "give one name, in lower-case letters, digits, dots, dashes and plus signs";
        field.error("no package can have this name", remedy);
    } else if name == "refitd" {
        let message = "a rollback depends on Refit's own package";
        field.error(message, "upgrade it with apt");
    } else {
        return Some(name.to_owned());
    }
    None
}

fn version(field: &Field) -> Option<String> {
    let version = field.text()?;
    let allowed = |c: char| c.is_ascii_alphanumeric() || ".+~:-".contains(c);
    if !version.starts_with(|c: char| c.is_ascii_digit()) || !version.chars().all(allowed) {
        field.error(
            "this is not an exact version",
            "give one as `apt-cache policy NAME` lists it, such as 1.34.1-1.1",
        );
    }
    Some(version.to_owned())
}
