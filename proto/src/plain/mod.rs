//! `spec.files` and `spec.units`: what they ask for, and how a config is written with them.

mod download;
mod encode;
pub mod packages;

pub use download::DOWNLOAD_STRAYS;
pub use encode::encode;

use crate::{
    api::names,
    block,
    config::{Account, Block, HostPath, OnChange, Source, Unit, UnitName},
    field::{Field, Strays},
    ignition::{
        Budget, Declared, Fragment, PathKind, PathSpec, passwd, storage, systemd, unit_syntax,
    },
    paths::{KUBELET_DROP_IN, UNIT_DIR},
    plan::unit_of_file,
    secret::SecretRef,
    template,
};

const ACCOUNT_FILES: [&str; 3] = ["/etc/passwd", "/etc/group", "/etc/shadow"];
const MASK: &str = "mask a unit in spec.config.systemd.units, or write `enabled: false`";
const TEXT: &str = "write `text: |`, and the contents on the lines below";
const SECRET: &str = "in spec.files, write `secret: {name: NAME, key: KEY}`";
const DOWNLOAD: &str = "in spec.files, write `download: [{url: URL, sha256: HEX}]`";
const ON_CHANGE: &str = "put it under onChange, as in `onChange: {restart: [a.service]}`";

/// What people who know Ignition or Ansible write in these entries.
pub const STRAYS: Strays = &[
    ("content", TEXT),
    ("contents", TEXT),
    ("inline", TEXT),
    ("source", TEXT),
    ("src", TEXT),
    ("secretRef", SECRET),
    ("secretKeyRef", SECRET),
    ("valueFrom", SECRET),
    ("url", DOWNLOAD),
    ("sha256", DOWNLOAD),
    ("member", "move it into an entry of `download`"),
    ("dest", "write `path`"),
    ("owner", "write `user`"),
    (
        "state",
        "write `absent: true` for a file, and `enabled` for a unit",
    ),
    ("notify", ON_CHANGE),
    ("restart", ON_CHANGE),
    ("reload", ON_CHANGE),
    ("reboot", ON_CHANGE),
    ("drain", ON_CHANGE),
    (
        "overwrite",
        "remove it: what is at the path is always replaced, and kept for an undo",
    ),
    (
        "dropins",
        "write each in spec.files, as /etc/systemd/system/UNIT.d/NAME.conf",
    ),
    ("mask", MASK),
    ("masked", MASK),
    ("absent", "write `enabled: false`, or remove the entry"),
];

pub const SECRET_STRAYS: Strays = &[(
    "namespace",
    "remove it: Refit reads Secrets only in refit-system",
)];

/// Reports the keys that the typed form would drop. A strict report has no use for strays.
pub fn check_keys(spec: &Field) {
    let check = |field: &Field, known: &str| field.expect_keys(known, &[]);
    let (secret, on_change) = ("name key version", "restart reload drain reboot");
    for file in spec.get("files").items() {
        let known = "path text template secret download absent block mode user group onChange";
        check(&file, known);
        check(&file.get("secret"), secret);
        for download in file.get("download").items() {
            check(&download, "arch url sha256 image member secret");
            check(&download.get("secret"), secret);
        }
        check(&file.get("onChange"), on_change);
    }
    for unit in spec.get("units").items() {
        check(&unit, "name text template enabled");
    }
    for package in spec.get("packages").items() {
        check(&package, "name version absent onChange");
        check(&package.get("onChange"), on_change);
    }
}

/// Adds the entries to what the same config's Ignition part declares.
pub fn read(files: &Field, units: &Field, fragment: &mut Fragment, budget: &mut Budget) {
    for file in files.items() {
        add_file(&file.named_by("path"), fragment, budget);
    }
    for unit in units.items() {
        add_unit(&unit.named_by("name"), fragment, budget);
    }
}

/// What the entry puts at its path, if it says exactly one thing.
fn contents(file: &Field, path: &HostPath, budget: &mut Budget) -> Option<PathKind> {
    let [text, source, secret] = ["text", "template", "secret"].map(|key| file.get(key));
    let is_absent = file.get("absent").boolean() == Some(true);
    let download = file.get("download");
    let kinds = [&text, &source, &secret, &download].map(|field| !field.value.is_null());
    if kinds
        .into_iter()
        .chain([is_absent])
        .filter(|is_given| *is_given)
        .count()
        != 1
    {
        file.error(
            "this needs exactly one: `template`, `secret`, `download`, `text` or `absent: true`",
            "give it just one; to set only a mode or an owner, use spec.config.storage.files",
        );
        return None;
    }
    match (text.text(), source.text()) {
        (Some(given), _) => {
            budget.spend(given.len(), &text)?;
            storage::check_early_boot(&text, path, given.as_bytes());
            Some(PathKind::File(Some(given.into())))
        }
        (_, Some(given)) => {
            budget.spend(given.len(), &source)?;
            template::validate(given, &source);
            if path.contains("{{") {
                let remedy = "use one path for all nodes";
                file.get("path")
                    .warn("a path is not expanded, and keeps its braces", remedy);
            }
            Some(PathKind::Unresolved(Source::Template(given.to_owned())))
        }
        _ if is_absent => Some(PathKind::Absent),
        _ if download.value.is_null() => {
            Some(PathKind::Unresolved(Source::Secret(secret_ref(&secret)?)))
        }
        _ => {
            storage::check_remote(&download, path);
            Some(PathKind::Unresolved(Source::Download(download::read(
                &download,
            )?)))
        }
    }
}

fn secret_ref(secret: &Field) -> Option<SecretRef> {
    let [name, key, version] = ["name", "key", "version"].map(|key| secret.get(key));
    let checked = |field: &Field, is_valid: fn(&str) -> bool, remedy: &str| {
        let text = field.required_text(remedy)?;
        if !is_valid(text) {
            field.error("no Secret can have this", remedy);
        }
        Some(text.to_owned())
    };
    let is_key = |text: &str| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let remedy = format!(
        "give the name of a Secret in {}, without the namespace",
        names::NAMESPACE
    );
    let name = checked(&name, names::is_object_name, &remedy);
    let key = checked(&key, is_key, "give a key of the Secret's data");
    let version = version
        .text()
        .and_then(|_| checked(&version, names::is_object_name, "remove it"));
    Some(SecretRef {
        name: name?,
        key: key?,
        version,
    })
}

fn add_file(file: &Field, fragment: &mut Fragment, budget: &mut Budget) -> Option<()> {
    let path = storage::path(&file.get("path"))?;
    let kind = contents(file, &path, budget)?;
    let text = file.get("text").text();
    let (name, on_change) = (file.get("block").text(), on_change(&file.get("onChange")));
    let is_read = |unit: &UnitName| path.ends_with(".conf") || path.ends_with(&**unit);
    match (name, text, unit_of_file(&path).filter(is_read)) {
        (None, Some(text), Some(unit)) => unit_syntax::check(text, &unit, &file.get("text")),
        (None, None, _) if kind == PathKind::Absent && ACCOUNT_FILES.contains(&&*path) => {
            file.error("a node cannot run without this file", "remove the entry");
        }
        _ => {}
    }
    if name.is_some() || kind == PathKind::Absent {
        for field in ["mode", "user", "group"].map(|key| file.get(key)) {
            let message = "a file keeps its mode and owner under `block` and `absent`";
            field.refuse(message, "remove this field");
        }
    }
    let field = file.path.clone();
    let is_repeated = match name {
        Some(name) => {
            let source = file.get("template").text();
            check_block(file, &path, name, text.or(source));
            let spec = Block {
                text: text
                    .map(|text| block::whole_lines(text.into()))
                    .or(source.map(Into::into)),
                is_template: source.is_some(),
                on_change,
            };
            let key = (path, name.to_owned());
            let earlier = fragment.blocks.insert(key, Declared { field, spec });
            earlier.is_some()
        }
        None => {
            let spec = PathSpec {
                kind,
                mode: mode(&file.get("mode")),
                user: account(&file.get("user")),
                group: account(&file.get("group")),
                overwrite: true,
                on_change,
            };
            let earlier = fragment.paths.insert(path, Declared { field, spec });
            earlier.is_some()
        }
    };
    is_repeated.then(|| file.get("path").listed_twice())
}

fn check_block(file: &Field, path: &HostPath, name: &str, text: Option<&str>) {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if !(1..=63).contains(&name.len()) || !name.chars().all(allowed) {
        file.get("block").error(
            "not a usable name for a block",
            "use up to 63 letters, digits, dots, dashes and underscores; the lines go in `text`",
        );
    } else if !file.get("secret").value.is_null() {
        let message = "a block leaves its file's mode as it is, so others could read the secret";
        file.get("block")
            .error(message, "give the secret a whole file");
    } else if !file.get("download").value.is_null() {
        let block = file.get("block");
        block.error(
            "a block cannot be downloaded",
            "give the download a whole file",
        );
    } else if block::has_marker(text.unwrap_or_default().as_bytes()) {
        let remedy = "remove it: Refit writes the markers itself";
        file.get("text").error("a line is a block's marker", remedy);
    } else if **path == *KUBELET_DROP_IN || path.ends_with(".json") {
        let message = "a block's markers are comments, and JSON has none";
        file.get("block").error(message, "give the whole file");
    }
}

/// Ignition takes the decimal number too. Here `440` or `"440"` is far more likely to lack its zero.
fn mode(field: &Field) -> Option<u32> {
    let as_text = field.value.as_str().filter(|text| !text.starts_with('0'));
    let as_number = field
        .value
        .as_i64()
        .filter(|number| storage::LIKELY_OCTAL.contains(number));
    let Some(digits) = as_text.and_then(|text| text.parse().ok()).or(as_number) else {
        return storage::mode(field, false);
    };
    let remedy = format!("write it in octal and in quotes, as in \"0{digits}\"");
    field.error(format!("mode {digits} would be decimal"), remedy);
    None
}

fn account(field: &Field) -> Option<Account> {
    match field.value.as_str().map(str::parse::<u32>) {
        None => passwd::id(field).map(Account::Id),
        Some(Ok(id)) if id < u32::MAX => Some(Account::Id(id)),
        Some(_) => {
            field.required_text("give a name or a number")?;
            storage::named_account(field)
        }
    }
}

fn on_change(field: &Field) -> Option<OnChange> {
    let units = |key| {
        let names = field.get(key).items().filter_map(|item| {
            let name = systemd::name(&item)?;
            if name.is_template() {
                item.error("a template cannot run", "name one of its instances");
            }
            Some(name)
        });
        names.collect()
    };
    let flag = |key| field.get(key).boolean() == Some(true);
    (!field.value.is_null()).then(|| OnChange {
        restart: units("restart"),
        reload: units("reload"),
        drain: flag("drain"),
        reboot: flag("reboot"),
    })
}

fn add_unit(unit: &Field, fragment: &mut Fragment, budget: &mut Budget) -> Option<()> {
    let (name, text) = (systemd::name(&unit.get("name"))?, unit.get("text"));
    let mut spec = Unit {
        contents: systemd::text(&text, &name, budget),
        enabled: unit.get("enabled").boolean(),
        live: true,
        ..Unit::default()
    };
    if let Some(source) = unit.get("template").text() {
        text.refuse("this has both `text` and `template`", "keep one of the two");
        budget.spend(source.len(), &unit.get("template"))?;
        template::validate(source, &unit.get("template"));
        (spec.contents, spec.is_template) = (Some(source.to_owned()), true);
    } else if text.value.is_null() && spec.enabled.is_none() {
        unit.error("this asks for nothing", "give it `text`, `enabled` or both");
    }
    systemd::check_early_boot(&text, &format!("{UNIT_DIR}/{name}"));
    // Only Ignition has fields for drop-ins and masks, so it may add those.
    if let Some(Declared { spec: other, .. }) = fragment.units.remove(&name) {
        if other.contents.is_some() || other.enabled.is_some() {
            unit.get("name").listed_twice();
        }
        (spec.drop_ins, spec.mask) = (other.drop_ins, other.mask);
    }
    if !spec.is_template {
        systemd::check_enablement(unit, &name, &spec);
    }
    let field = unit.path.clone();
    fragment.units.insert(name, Declared { field, spec });
    Some(())
}
