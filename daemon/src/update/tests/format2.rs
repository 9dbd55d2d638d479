//! The present format, pinned. Each value in the fixtures must be read, and be
//! written again as it was. Never change a fixture: add another.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::store::{Config, Journal, Record, Transaction};

const FIXTURES: [&str; 2] = [
    include_str!("../../../tests/fixtures/format-2.json"),
    include_str!("../../../tests/fixtures/format-2-plain-text.json"),
];

fn round_trips<T: Serialize + DeserializeOwned>(key: &str, at_least: usize) {
    let fixtures = FIXTURES.map(|text| serde_json::from_str::<Value>(text).unwrap());
    let values = Vec::from_iter(fixtures.iter().flat_map(|it| it[key].as_array().unwrap()));
    assert!(values.len() >= at_least);
    for stored in values {
        let read: T = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(read), *stored);
    }
}

#[test]
fn every_state_and_every_kind_of_operation_keeps_its_stored_form() {
    round_trips::<Journal>("journals", 29);
    round_trips::<Transaction>("transactions", 2);
    round_trips::<Record>("records", 2);
    round_trips::<Config>("configs", 2);
}
