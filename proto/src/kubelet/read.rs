//! Checks a kubelet's settings against their types, and drops those that are unset.

use serde_json::{Map, Value};

use super::{
    schema::{Members, Type},
    tls,
};
use crate::{
    field::{Field, Strays, closest, suggestion},
    quantity::{quantity, seconds},
};

/// Several times what the kubelet has. Each unknown key costs a search for a near one.
const MOST_KEYS: usize = 1000;

const UNDER_SPEC: &str = "move it up, directly under spec";
const STRAYS: Strays = &[
    ("autoSizingReserved", UNDER_SPEC),
    ("logLevel", UNDER_SPEC),
    ("machineConfigPoolSelector", UNDER_SPEC),
    ("tlsSecurityProfile", UNDER_SPEC),
    ("kubeletConfig", "remove this second level"),
    ("pidsLimit", "the kubelet calls it podPidsLimit"),
];

/// The members that are set, in the kubelet's own spelling.
pub fn structure(field: &Field, members: Members) -> Map<String, Value> {
    if field
        .value
        .as_object()
        .is_some_and(|map| map.len() > MOST_KEYS)
    {
        let message = format!("this passes the limit of {MOST_KEYS} keys");
        field.error(message, "keep only the kubelet's own settings");
        return Map::new();
    }
    let known: Vec<_> = members
        .iter()
        .flat_map(|(kind, names)| names.split_whitespace().map(move |name| (name, *kind)))
        .collect();
    let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
    let mut read = Map::new();
    for (key, member) in field.entries() {
        if let Some((name, kind)) = known.iter().find(|(n, _)| n.eq_ignore_ascii_case(key)) {
            if *name != key {
                member.miscapitalised(name, field);
            }
            read.extend(value(&member, *kind).map(|value| ((*name).to_owned(), value)));
        } else if let Some((_, remedy)) = STRAYS.iter().find(|(stray, _)| *stray == key) {
            member.error(format!("{key} would have no effect here"), remedy);
        } else if let Some(meant) = closest(key, names.iter().copied()) {
            let remedy = format!("did you mean {meant}?");
            member.error(format!("unknown kubelet setting {key}"), remedy);
        } else if !member.value.is_null() {
            let without_unit = key.strip_suffix("Seconds").filter(|k| names.contains(k));
            let remedy = without_unit.map_or_else(
                || "remove it, unless your version of the kubelet has it".to_owned(),
                |meant| format!("the kubelet ignores it; write {meant}"),
            );
            let message = format!("unknown kubelet setting {key} is passed on unchecked");
            member.warn(message, remedy);
            read.insert(key.to_owned(), member.value.clone());
        }
    }
    read
}

/// The value as the kubelet is to read it, unless it is unset or refused.
fn value(field: &Field, kind: Type) -> Option<Value> {
    let filled = |map: Map<_, _>| (!map.is_empty()).then(|| map.into());
    if field.value.is_null() {
        return None;
    }
    match kind {
        Type::Boolean => field.boolean().map(Into::into),
        Type::Integer(low, high) => field.integer_in(low, high).map(Into::into),
        Type::Number => field.number().map(Into::into),
        Type::Text => field.text().map(Into::into),
        Type::Endpoint => field.filled_text().map(Into::into),
        Type::Choice(choices) => field.choice(choices).map(Into::into),
        Type::DurationOrNanos if field.value.is_number() => {
            let nanos = field.integer_in(0, i64::MAX);
            nanos.filter(|nanos| *nanos > 0).map(Into::into)
        }
        Type::Duration | Type::DurationOrNanos => duration(field).filter(|d| !is_zero(d)),
        Type::Quantity => checked(field, is_amount, "a quantity", "500m, 1Gi or 100"),
        Type::Threshold => checked(field, is_threshold, "a threshold", "500Mi or 10%"),
        Type::Scalar => scalar(field).map(Into::into),
        Type::CpuSet => checked(field, is_cpu_set, "a set of CPUs", "0-3,8"),
        Type::Cipher => {
            let is_known = |name: &str| tls::cipher(name) == Some(name);
            let example = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";
            checked(field, is_known, "a cipher suite of the kubelet", example)
        }
        Type::List(kind) => Some(field.items().filter_map(|i| value(&i, *kind)).collect()),
        Type::Map(keys, kind) => filled(map(field, keys, *kind)),
        Type::Struct(members) => filled(structure(field, members)),
        Type::Forbidden(remedy) => {
            if !field.is_empty() || field.value.is_boolean() {
                field.error("a KubeletConfig may not set this", remedy);
            }
            None
        }
    }
}

fn map(field: &Field, keys: &[&str], kind: Type) -> Map<String, Value> {
    let entries = field.entries().filter_map(|(key, entry)| {
        if !keys.is_empty() && !keys.contains(&key) {
            let remedy = suggestion(key, keys);
            entry.error(format!("the kubelet does not know {key} here"), remedy);
        }
        let read = match kind {
            // No generator fills a map with blanks, so here `0s` is meant.
            Type::Duration => duration(&entry),
            _ => value(&entry, kind),
        };
        Some((key.to_owned(), read?))
    });
    entries.collect()
}

fn duration(field: &Field) -> Option<Value> {
    let is_duration = |text: &str| seconds(text).is_some_and(|seconds| seconds >= 0.0);
    checked(field, is_duration, "a duration", "90s, 5m or 1h30m")
}

fn is_zero(duration: &Value) -> bool {
    duration.as_str().and_then(seconds) == Some(0.0)
}

fn scalar(field: &Field) -> Option<String> {
    match field.value {
        Value::Number(_) | Value::Bool(_) => Some(field.value.to_string()),
        _ => field.text().map(str::to_owned),
    }
}

fn checked(field: &Field, valid: fn(&str) -> bool, what: &str, like: &str) -> Option<Value> {
    let text = scalar(field)?;
    if !valid(&text) {
        let remedy = format!("write it like {like}, or remove the key");
        field.error(format!("{text:?} is not {what}"), remedy);
    }
    Some(text.into())
}

fn is_amount(text: &str) -> bool {
    quantity(text).is_some_and(|amount| amount >= 0.0)
}

fn is_threshold(text: &str) -> bool {
    match text.strip_suffix('%') {
        Some(share) => share.parse().is_ok_and(|s: f64| (0.0..=100.0).contains(&s)),
        None => is_amount(text),
    }
}

fn is_cpu_set(text: &str) -> bool {
    text.is_empty()
        || text.split(',').all(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            matches!((first.parse::<u32>(), last.parse::<u32>()), (Ok(a), Ok(b)) if a <= b)
        })
}
