//! Format 2, and the present format, which has the same objects. Each value in the fixtures must be
//! read, and be written again with nothing lost. Never change a fixture: add another.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::configs::write;
use crate::{
    disk::{Meta, Tree, memory::MemoryDisk},
    store::{Config, FORMAT, Journal, Record, Store, Transaction},
};

const FORMAT_2: [&str; 2] = [
    include_str!("../../../tests/fixtures/format-2.json"),
    include_str!("../../../tests/fixtures/format-2-plain-text.json"),
];
const FORMAT_3: [&str; 2] = [
    include_str!("../../../tests/fixtures/format-3.json"),
    include_str!("../../../tests/fixtures/format-3-watch.json"),
];

fn values(fixtures: &[&str], key: &str) -> Vec<Value> {
    let parsed = fixtures
        .iter()
        .map(|text| serde_json::from_str::<Value>(text).unwrap());
    parsed
        .flat_map(|fixture| fixture[key].as_array().cloned().unwrap_or_default())
        .collect()
}

fn round_trips<T: Serialize + DeserializeOwned>(values: &[Value], at_least: usize) {
    assert!(values.len() >= at_least);
    for stored in values {
        let read: T = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(read), *stored);
    }
}

#[test]
fn every_state_and_every_kind_of_operation_keeps_its_stored_form() {
    let all = [FORMAT_2, FORMAT_3].concat();
    round_trips::<Journal>(&values(&FORMAT_3, "journals"), 5);
    round_trips::<Transaction>(&values(&all, "transactions"), 3);
    round_trips::<Record>(&values(&all, "records"), 3);
    round_trips::<Config>(&values(&all, "configs"), 2);
}

/// What format 3 has for a journal of format 2.
fn migrated(mut journal: Value) -> Value {
    journal["format"] = json!(FORMAT);
    let Some(fallback) = journal.get_mut("fallback").and_then(Value::as_object_mut) else {
        return journal;
    };
    let (errors, attempt) = (
        fallback.remove("errors"),
        fallback.remove("attempt").unwrap(),
    );
    if !attempt.is_null() {
        let going_back = std::mem::replace(&mut journal["update"], attempt["interrupted"].clone());
        let result = (attempt["failedToo"] == true).then_some("didNotHelp");
        journal["fallback"]["recovery"] = json!({
            "check": attempt["check"], "reason": attempt["reason"], "secrets": "present", "hasHelpedBefore": false, "errors": errors,
            "state": {"name": "goingBack", "update": going_back, "result": result},
        });
    }
    journal
}

#[test]
fn every_journal_of_format_2_opens_whole() {
    let (disk, journals) = (MemoryDisk::new(), values(&FORMAT_2, "journals"));
    let store = Store::at(Tree(&disk)).unwrap();
    assert!(journals.len() >= 29);
    for stored in journals {
        write(
            store.tree,
            &store.journal_path(),
            &stored.to_string(),
            Meta::root(0o600),
        )
        .unwrap();
        assert_eq!(json!(store.journal().unwrap()), migrated(stored));
    }
}
