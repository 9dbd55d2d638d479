//! The present format, pinned. Each value in the fixture must be read, and be
//! written again as it was. Never change the fixture: add another.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::store::{Config, Journal, Record, Transaction};

fn round_trips<T: Serialize + DeserializeOwned>(key: &str, at_least: usize) {
    let fixture = include_str!("../../../tests/fixtures/format-2.json");
    let fixture: Value = serde_json::from_str(fixture).unwrap();
    let values = fixture[key].as_array().unwrap();
    assert!(values.len() >= at_least);
    for stored in values {
        let read: T = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(read), *stored);
    }
}

#[test]
fn every_state_and_every_kind_of_operation_keeps_its_stored_form() {
    round_trips::<Journal>("journals", 27);
    round_trips::<Transaction>("transactions", 1);
    round_trips::<Record>("records", 1);
    round_trips::<Config>("configs", 1);
}
