//! An object's name, labels and annotations, by the API server's rules.

use serde_json::{Map, Value, json};

use crate::{api::names::is_object_name, field::Field};

const KEYS: &str = "name labels annotations namespace generateName uid resourceVersion generation \
    creationTimestamp deletionTimestamp deletionGracePeriodSeconds ownerReferences finalizers \
    managedFields selfLink clusterName";

/// Keeps what affects rendering. The rest of an exported object's metadata is the cluster's.
pub fn read(metadata: &Field, name: &str) -> Value {
    let known: Vec<_> = KEYS.split_whitespace().collect();
    for (key, member) in metadata.entries().filter(|(key, _)| !known.contains(key)) {
        if key.contains('/') || key == "spec" {
            let remedy = if key == "spec" {
                "move it up one level"
            } else {
                "move it under labels"
            };
            member.error(format!("{key} would have no effect here"), remedy);
        } else {
            member.unknown(key, &known, &[]);
        }
    }
    let field = metadata.get("name");
    if field
        .required_text("name the object")
        .is_some_and(|name| !is_object_name(name))
    {
        field.error(
            "the API server does not take this name",
            "use up to 253 lower-case letters, digits, dashes and dots",
        );
    }
    json!({
        "name": name,
        "labels": pairs(&metadata.get("labels"), |value| value.is_empty() || is_word(value)),
        "annotations": pairs(&metadata.get("annotations"), |_| true),
    })
}

fn pairs(field: &Field, valid: fn(&str) -> bool) -> Map<String, Value> {
    let each = field.entries().map(|(key, entry)| {
        let value = entry.text().unwrap_or_default();
        let named = match key.split_once('/') {
            Some((prefix, word)) => is_object_name(&prefix.to_lowercase()) && is_word(word),
            None => is_word(key),
        };
        if !named || !valid(value) {
            entry.error(
                format!(
                    "the API server does not take this {}",
                    if named { "value" } else { "key" }
                ),
                "use up to 63 letters, digits, dashes, dots and underscores",
            );
        }
        (key.to_owned(), value.into())
    });
    each.collect()
}

fn is_word(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}
