//! Checks an object against its CRD's schema, as the API server would, but
//! finds every problem and says where a stray key belongs.

use std::{cell::RefCell, collections::BTreeMap};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps as Schema, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use regex::Regex;
use serde_json::{Map, Value};

use crate::{
    field::{Field, closest},
    ignition, kubelet, plain,
};

/// Checks the objects of one run, and compiles each pattern once.
#[derive(Default)]
pub struct Checker {
    patterns: RefCell<BTreeMap<String, Option<Regex>>>,
}

impl Checker {
    /// The value without its nulls and without whatever was refused.
    pub fn check(&self, field: &Field, schema: &Schema, parent: Option<&Schema>) -> Option<Value> {
        if field.value.is_null() {
            return None;
        }
        let mut rules = schema.x_kubernetes_validations.iter().flatten();
        if let Some(stray) = rules.find(|rule| rule.rule == "false") {
            let remedy = stray.message.as_deref().unwrap_or("remove it");
            field.error("this would have no effect here", remedy);
            return None;
        }
        let either = schema.x_kubernetes_int_or_string == Some(true);
        match schema.type_.as_deref() {
            _ if either && field.value.is_number() => integer(field, schema),
            _ if either => self.text(field, schema),
            Some("object") => self.object(field, schema, parent),
            Some("array") => self.list(field, schema),
            Some("string") => self.text(field, schema),
            Some("integer") => integer(field, schema),
            Some("number") => field.number().map(Into::into),
            Some("boolean") => field.boolean().map(Into::into),
            _ => Some(field.value.clone()),
        }
    }

    fn object(&self, field: &Field, schema: &Schema, parent: Option<&Schema>) -> Option<Value> {
        let entries = field.entries();
        let given = field.value.as_object()?;
        if schema.x_kubernetes_preserve_unknown_fields == Some(true) {
            return Some(field.value.clone());
        }
        let mut kept = Map::new();
        for (key, member) in entries {
            let known = match (property(schema, key), &schema.additional_properties) {
                (Some(known), _) => known,
                (None, Some(JSONSchemaPropsOrBool::Schema(each))) => {
                    if member.value.is_null() {
                        let message = "the API server drops a key with no value";
                        member.error(message, "write \"\" for an empty one");
                    }
                    each
                }
                (None, _) => {
                    unknown(&member, key, schema, parent);
                    continue;
                }
            };
            let checked = self.check(&member, known, Some(schema));
            kept.extend(checked.map(|value| (key.to_owned(), value)));
        }
        for key in schema.required.iter().flatten() {
            if given.get(key).is_none_or(Value::is_null) {
                field.error(format!("{key} is missing"), "add it");
            }
        }
        Some(kept.into())
    }

    fn list(&self, field: &Field, schema: &Schema) -> Option<Value> {
        let items = field.items();
        let count = field.value.as_array()?.len();
        within(field, count, schema.min_items, schema.max_items, "entries");
        let Some(JSONSchemaPropsOrArray::Schema(each)) = &schema.items else {
            return Some(field.value.clone());
        };
        let checked = items.filter_map(|item| {
            if item.value.is_null() {
                item.error("this entry is empty", "fill it in, or remove it");
            }
            self.check(&item, each, None)
        });
        Some(checked.collect())
    }

    fn text(&self, field: &Field, schema: &Schema) -> Option<Value> {
        if let Some(choices) = &schema.enum_ {
            let choices: Vec<_> = choices.iter().filter_map(|c| c.0.as_str()).collect();
            return field.choice(&choices).map(Into::into);
        }
        let text = field.text()?;
        if let Some(pattern) = schema.pattern.as_ref().filter(|p| !self.matches(p, text)) {
            let remedy = match &schema.description {
                Some(description) => {
                    format!("match {pattern} ({})", description.trim_end_matches('.'))
                }
                None => format!("match {pattern}"),
            };
            // A URL may hold a password, so the text is not quoted.
            field.error("this is not of the form that the field takes", remedy);
            return None;
        }
        let length = text.chars().count();
        within(
            field,
            length,
            schema.min_length,
            schema.max_length,
            "characters",
        );
        Some(text.into())
    }

    fn matches(&self, pattern: &str, text: &str) -> bool {
        let mut patterns = self.patterns.borrow_mut();
        let compiled = patterns.entry(pattern.to_owned());
        let compiled = compiled.or_insert_with(|| Regex::new(pattern).ok());
        compiled.as_ref().is_none_or(|regex| regex.is_match(text))
    }
}

fn property<'a>(schema: &'a Schema, key: &str) -> Option<&'a Schema> {
    schema.properties.as_ref()?.get(key)
}

fn integer(field: &Field, schema: &Schema) -> Option<Value> {
    let low = schema.minimum.map_or(i64::MIN, |low| low as i64);
    let high = schema.maximum.map_or(i64::MAX, |high| high as i64);
    field.integer_in(low, high).map(Into::into)
}

fn within(field: &Field, count: usize, least: Option<i64>, most: Option<i64>, what: &str) {
    let message = || format!("this has {count} {what}");
    if let Some(least) = least.filter(|least| (count as i64) < *least) {
        field.error(message(), format!("give at least {least}"));
    } else if let Some(most) = most.filter(|most| count as i64 > *most) {
        field.error(message(), format!("give at most {most}"));
    }
}

/// Looks for the key one level down and one level up, where wrong indentation puts it.
fn unknown(field: &Field, key: &str, schema: &Schema, parent: Option<&Schema>) {
    let members = || schema.properties.iter().flatten();
    let of_config = property(schema, "config").is_some() || property(schema, "spec").is_some();
    // Only the entries of `spec.files` and `spec.units` have this key.
    let has_text = |schema| property(schema, "text").is_some();
    let is_plain = has_text(schema);
    let strays = match (of_config, is_plain) {
        (true, _) => ignition::STRAYS,
        (_, true) => plain::STRAYS,
        _ if property(schema, "sha256").is_some() => plain::DOWNLOAD_STRAYS,
        _ if property(schema, "absent").is_some() => plain::packages::PACKAGE_STRAYS,
        _ if parent.is_some_and(|parent| property(parent, "secret").is_some())
            && property(schema, "key").is_some() =>
        {
            plain::SECRET_STRAYS
        }
        _ => &[],
    };
    let below = members().find(|(name, member)| {
        property(member, key).is_some() || *name == "kubeletConfig" && kubelet::is_setting(key)
    });
    let is_stray = strays.iter().any(|(stray, _)| *stray == key);
    let remedy = match below {
        _ if is_stray => None,
        Some((name, _)) => Some(format!("move it under {name}")),
        None => parent
            .and_then(|p| property(p, key))
            .map(|_| "move it up one level".to_owned()),
    };
    match remedy {
        Some(_) if field.is_empty() && !field.value.is_boolean() => {}
        Some(remedy) => field.error(format!("{key} would have no effect here"), remedy),
        None => {
            let known: Vec<_> = members().map(|(name, _)| name.as_str()).collect();
            let has_advice = is_stray || closest(key, known.iter().copied()).is_some();
            if !has_advice && (is_plain || parent.is_some_and(has_text)) {
                let remedy = format!("use {}", known.join(", "));
                field.error(format!("unknown key {key}"), remedy);
            } else {
                field.unknown(key, &known, strays);
            }
        }
    }
}
