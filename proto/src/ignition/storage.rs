//! The `storage` section: files, directories and links.

use std::collections::BTreeMap;

use super::{Budget, Declared, PathKind, PathSpec, STRAYS, Version, passwd, repeated, source};
use crate::{
    config::{Account, HostPath},
    early_boot,
    field::Field,
    paths,
};

/// Upstream's switch for a forced update, which a config must not hold down.
const FORCE_FILE: &str = "/run/machine-config-daemon-force";

pub(super) fn read(
    storage: &Field,
    version: Version,
    budget: &mut Budget,
) -> BTreeMap<HostPath, Declared<PathSpec>> {
    let known = "files directories links disks raid filesystems luks";
    storage.expect_keys(known, STRAYS);
    for key in ["disks", "raid", "filesystems", "luks"] {
        storage.get(key).refuse(
            format!("Refit cannot set up {key} on a running node"),
            "do that when the machine is provisioned, and remove it here",
        );
    }
    let mut declared = BTreeMap::new();
    let mut add = |entry: Field, kind, mode| {
        // Ignition 2 replaces a file unless it is told not to.
        let by_default = version == Version::V2 && kind != PathKind::Directory;
        let overwrite = entry.get("overwrite").value.as_bool();
        let spec = PathSpec {
            overwrite: overwrite.unwrap_or(by_default),
            on_change: None,
            kind,
            mode,
            user: account(&entry.get("user")),
            group: account(&entry.get("group")),
        };
        check_placement(&entry, &spec.kind, version);
        if let Some(path) = path(&entry.get("path")) {
            let field = entry.get("contents");
            match &spec.kind {
                PathKind::File(Some(contents)) => check_early_boot(&field, &path, contents),
                PathKind::Unresolved(_) => check_remote(&field, &path),
                _ => {}
            }
            let field = entry.path.clone();
            if declared.insert(path, Declared { field, spec }).is_some() {
                repeated(&entry.get("path"), version);
            }
        }
    };
    for file in entries(storage, "files", "mode contents append") {
        file.get("append").refuse(
            "append cannot be undone or repeated safely",
            "use `block` in spec.files, or a drop-in directory",
        );
        let contents = source::read(&file.get("contents"), budget);
        let mode = mode(&file.get("mode"), false);
        add(file, contents.unwrap_or(PathKind::File(None)), mode);
    }
    for directory in entries(storage, "directories", "mode") {
        let mode = mode(&directory.get("mode"), true);
        add(directory, PathKind::Directory, mode);
    }
    for link in entries(storage, "links", "target hard") {
        let hard = link.get("hard");
        hard.refuse("hard links are not supported", "use a symbolic link");
        let target = link.get("target");
        let text = target.filled_text();
        if text.is_some_and(|text| text.len() > 4095 || text.contains(char::is_control)) {
            target.error(
                "the target is not a valid path",
                "write the path it points to",
            );
        }
        add(link, PathKind::Link(text.map(str::to_owned)), None);
    }
    declared
}

fn entries<'a>(storage: &Field<'a>, list: &str, keys: &str) -> impl Iterator<Item = Field<'a>> {
    let known = format!("path user group overwrite filesystem {keys}");
    let named = storage.get(list).items().map(|e| e.named_by("path"));
    named
        .inspect(move |entry| entry.expect_keys(&known, STRAYS))
        .filter(|entry| entry.value.is_object())
}

fn check_placement(entry: &Field, kind: &PathKind, version: Version) {
    let filesystem = entry.get("filesystem");
    match (filesystem.filled_text(), version) {
        (None, Version::V3) | (Some("root"), Version::V2) => {}
        (None, Version::V2) => filesystem.error(
            "Ignition 2 needs a filesystem for each path",
            "add `filesystem: root`, or change ignition.version to 3.5.0",
        ),
        (Some("root"), Version::V3) => {
            filesystem.warn("filesystem is a key of Ignition 2", "remove it");
        }
        (Some(_), _) => filesystem.error(
            "only the root filesystem can be written",
            "use `filesystem: root` and the path where it is mounted",
        ),
    }
    let overwrite = entry.get("overwrite");
    let replaces = !matches!(kind, PathKind::File(None) | PathKind::Directory);
    if overwrite.boolean() == Some(false) && replaces {
        overwrite.ignored(
            "what is at this path is replaced all the same, and restored when the entry goes",
            "remove `overwrite: false`",
        );
    }
}

pub(crate) fn check_early_boot(field: &Field, path: &str, contents: &[u8]) {
    if let Err(refusal) = early_boot::check(path, contents) {
        field.error(refusal.message, refusal.remedy);
    }
}

pub(crate) fn check_remote(field: &Field, path: &str) {
    if paths::below_unit_directory(path).is_some() && path.starts_with("/etc/") {
        let message = "a unit is checked before it reaches a node, so it cannot be downloaded";
        field.error(message, "give its text in spec.units");
    }
}

pub(crate) fn path(field: &Field) -> Option<HostPath> {
    let text = field.required_text("give an absolute path")?;
    let parsed = text.parse::<HostPath>();
    let path = parsed
        .inspect_err(|error| field.error("not a usable path", error.to_string()))
        .ok()?;
    if let Some(reason) = paths::protected(&path) {
        field.error("no config may touch this path", reason);
    } else if paths::is_virtual(&path) {
        field.error(
            "this path belongs to the kernel, and no file can be put there",
            "use a file in /etc/sysctl.d or /etc/tmpfiles.d, or a udev rule",
        );
    } else if *path == *FORCE_FILE {
        field.error("no config may touch this path", "use `refit retry`");
    }
    Some(path)
}

fn account(field: &Field) -> Option<Account> {
    if field.value.is_string() || field.value.is_number() {
        field.refuse("expected a mapping", "write {name: NAME} or {id: NUMBER}");
        return None;
    }
    field.expect_keys("id name", STRAYS);
    let id = passwd::id(&field.get("id")).map(Account::Id);
    id.or_else(|| named_account(&field.get("name")))
}

pub(crate) fn named_account(field: &Field) -> Option<Account> {
    match passwd::account_name(field)? {
        "root" => Some(Account::Id(0)),
        name => Some(Account::Name(name.to_owned())),
    }
}

/// Valid as decimal numbers, but far more often octal ones that lost their zero.
pub(crate) const LIKELY_OCTAL: [i64; 6] = [400, 404, 440, 444, 500, 505];

pub(crate) fn mode(field: &Field, directory: bool) -> Option<u32> {
    let number = match field.value.as_str() {
        Some(text) => {
            let parsed = match text.strip_prefix("0o") {
                Some(digits) => i64::from_str_radix(digits, 8),
                None if text.starts_with('0') => i64::from_str_radix(text, 8),
                None => text.parse(),
            };
            let refuse =
                |_: &_| field.error(format!("invalid mode {text:?}"), "write it like 0644");
            parsed.inspect_err(refuse).ok()?
        }
        None => field.integer()?,
    };
    let reads_as_octal = i64::from_str_radix(&number.to_string(), 8).is_ok();
    let decimal = format!("mode {number} is decimal, and means 0{number:o}");
    // A directory may be sticky or setgid. No mistyped common mode has these owner bits.
    let special = (0o1000..=0o7777).contains(&number) && number & 0o700 == 0o700;
    if LIKELY_OCTAL.contains(&number) {
        field.warn(decimal, format!("did you mean 0{number}?"));
    } else if special && !directory {
        field.error(
            format!("mode 0{number:o} has a setuid, setgid or sticky bit"),
            "use a mode up to 0777",
        );
        return None;
    } else if !special && !(0..=0o777).contains(&number) {
        if reads_as_octal && (0..=7777).contains(&number) {
            field.error(decimal, format!("did you mean 0{number}?"));
        } else {
            field.error(
                format!("invalid mode {number}"),
                "use one from 0000 to 0777",
            );
        }
        return None;
    }
    u32::try_from(number).ok()
}
