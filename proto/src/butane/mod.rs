//! Butane files of the `openshift` variant, as MachineConfigs.
//!
//! Butane is Ignition in snake case, with a few ways to avoid encoding by
//! hand. This module undoes those. The result is validated as
//! for any MachineConfig, and [`written_as`] leads back to the author's field.

mod local;

use serde_json::{Map, Value, json};

pub use local::{LocalEntry, LocalFiles};

use self::local::Reader;
use crate::{
    api::names::{GROUP, ROLE_LABEL},
    field::{Field, Strays},
    ignition::data_source,
};

const SECTIONS: &str = "variant version metadata ignition storage systemd passwd openshift \
    boot_device grub kernel_arguments";
const UNDER_OPENSHIFT: &str = "move it under `openshift`";
const STRAYS: Strays = &[
    (
        "spec",
        "a Butane file has storage, systemd and passwd at the top",
    ),
    ("files", "move it under `storage`"),
    ("units", "move it under `systemd`"),
    ("users", "move it under `passwd`"),
    ("labels", "move it under `metadata`"),
    ("kernel_type", UNDER_OPENSHIFT),
    ("extensions", UNDER_OPENSHIFT),
    ("fips", UNDER_OPENSHIFT),
];

/// The MachineConfig, unless the file is of another variant.
pub(crate) fn translate(document: &Field, files: &dyn LocalFiles) -> Option<Value> {
    let variant = document.get("variant");
    if variant.value != "openshift" {
        let remedy = "write `variant: openshift`, with metadata.name and a role label";
        variant.error(
            "only Butane's openshift variant makes a MachineConfig",
            remedy,
        );
        return None;
    }
    document.expect_keys(SECTIONS, STRAYS);
    for key in ["boot_device", "grub"] {
        document.get(key).refuse(
            format!("Refit cannot set up {key} on a running node"),
            "do that when the machine is provisioned, and remove it here",
        );
    }
    let misplaced = document.get("kernel_arguments");
    misplaced.refuse(
        "these apply only at the first boot",
        "list them in openshift.kernel_arguments",
    );
    let metadata = document.get("metadata");
    let role = metadata.get("labels").get(ROLE_LABEL);
    role.required_text("add this label, with a role such as worker");

    let mut local = Reader::new(files);
    let mut config = Map::new();
    for key in ["ignition", "storage", "systemd", "passwd"] {
        let section = document.get(key);
        if !section.value.is_null() {
            config.insert(key.to_owned(), convert(&section, key, &mut local));
        }
    }
    if let Value::Object(header) = config.entry("ignition").or_insert(json!({})) {
        header.insert(
            "version".to_owned(),
            ignition_version(&document.get("version")).into(),
        );
    }
    let openshift = document.get("openshift");
    openshift.expect_keys("kernel_arguments kernel_type extensions fips", &[]);
    let mut spec = Map::from_iter([("config".to_owned(), config.into())]);
    for key in ["kernel_arguments", "kernel_type", "extensions", "fips"] {
        let value = openshift.get(key).value;
        spec.extend((!value.is_null()).then(|| (camel_case(key), value.clone())));
    }
    Some(json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": "MachineConfig",
        "metadata": metadata.value,
        "spec": spec,
    }))
}

/// What Butane itself writes for each version, so that the output suits that OpenShift too.
fn ignition_version(field: &Field) -> &'static str {
    let text = field.value.as_str().unwrap_or_default();
    let minor = text
        .strip_prefix("4.")
        .and_then(|rest| rest.strip_suffix(".0"));
    match minor.and_then(|minor| minor.parse::<u8>().ok()) {
        Some(8..=13) => "3.2.0",
        Some(14..=18) => "3.4.0",
        Some(19..) => "3.5.0",
        _ => {
            let remedy = "write one from 4.8.0 on, such as 4.19.0";
            field.error(
                "this is not a stable version of the openshift variant",
                remedy,
            );
            "3.5.0"
        }
    }
}

/// The value that stands under `key`, or in the list under it, as Ignition.
fn convert(field: &Field, key: &str, local: &mut Reader) -> Value {
    if field.value.is_array() {
        return field
            .items()
            .map(|item| convert(&item, key, local))
            .collect();
    } else if !field.value.is_object() {
        return field.value.clone();
    }
    let sugar: &[&str] = match key {
        "contents" | "append" => &["inline", "local"],
        "units" | "dropins" => &["contents_local"],
        "users" => &["ssh_authorized_keys_local"],
        "storage" => &["trees"],
        _ => &[],
    };
    let mut members = Map::new();
    for (key, member) in field.entries().filter(|(key, _)| !sugar.contains(key)) {
        if members
            .insert(camel_case(key), convert(&member, key, local))
            .is_some()
        {
            member.error(format!("{key} is given in two spellings"), "join the two");
        }
    }
    match key {
        "contents" | "append" => embed_file(field, &mut members, local),
        "units" | "dropins" => embed_unit(field, &mut members, local),
        "users" => embed_keys(field, &mut members, local),
        "storage" => local.add_trees(&field.get("trees"), &mut members),
        _ => {}
    }
    members.into()
}

fn at_most_one(field: &Field, keys: &[&str]) {
    if keys
        .iter()
        .filter(|key| !field.get(key).value.is_null())
        .count()
        > 1
    {
        let message = format!("only one of {} can be given", keys.join(", "));
        field.error(message, "remove the others");
    }
}

fn embed_file(contents: &Field, members: &mut Map<String, Value>, local: &mut Reader) {
    at_most_one(contents, &["inline", "local", "source"]);
    let inline = contents
        .get("inline")
        .text()
        .map(|text| text.as_bytes().to_vec());
    let Some(bytes) = inline.or_else(|| local.file(&contents.get("local"))) else {
        return;
    };
    // With `compression` set, the bytes are packed already.
    let compress = contents.get("compression").is_empty();
    if let Value::Object(source) = data_source(&bytes, compress) {
        members.extend(source);
    }
}

fn embed_unit(unit: &Field, members: &mut Map<String, Value>, local: &mut Reader) {
    at_most_one(unit, &["contents", "contents_local"]);
    if let Some(text) = local.text(&unit.get("contents_local")) {
        members.insert("contents".to_owned(), text.into());
    }
}

fn embed_keys(user: &Field, members: &mut Map<String, Value>, local: &mut Reader) {
    let files = user.get("ssh_authorized_keys_local").items();
    for text in files.filter_map(|file| local.text(&file)) {
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        if let Some(keys) = list(members, "sshAuthorizedKeys") {
            keys.extend(lines.map(Value::from));
        }
    }
}

/// The list under `key`, made if need be. Anything else there is refused later.
fn list<'a>(members: &'a mut Map<String, Value>, key: &str) -> Option<&'a mut Vec<Value>> {
    let slot = members.entry(key).or_insert(Value::Null);
    if slot.is_null() {
        *slot = json!([]);
    }
    slot.as_array_mut()
}

fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        camel.extend(letters.next().map(|initial| initial.to_ascii_uppercase()));
        camel.extend(letters);
    }
    camel
}

/// The field of the Butane file that a field of its MachineConfig came from.
pub(crate) fn written_as(field: &str) -> String {
    let field = match (
        field.strip_prefix("spec.config"),
        field.strip_prefix("spec."),
    ) {
        (Some(rest), _) => rest.trim_start_matches('.').to_owned(),
        (None, Some(rest)) => format!("openshift.{rest}"),
        (None, None) => return field.to_owned(),
    };
    let mut snake = String::new();
    for c in field.chars() {
        if c.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(c.to_ascii_lowercase());
    }
    snake
}
