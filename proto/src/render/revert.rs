//! Taking the difference between two rendered configs out of a third.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::config::NodeConfig;

/// `live`, with each entry that is still as in `from` put back to what it was in `to`.
pub(super) fn revert(
    live: &NodeConfig,
    from: &NodeConfig,
    to: &NodeConfig,
) -> serde_json::Result<NodeConfig> {
    let reverted = revert_members(
        &json!(live),
        &json!(from),
        &json!(to),
        |field| match field {
            // Several sources can give one account its keys, and one file its blocks.
            "users" => 3,
            "blocks" => 2,
            _ => 1,
        },
    );
    serde_json::from_value(reverted)
}

/// `depth` says how many levels of a member are made of entries that can change on their own.
fn revert_members(live: &Value, from: &Value, to: &Value, depth: impl Fn(&str) -> u8) -> Value {
    let objects = [live, from, to].into_iter().filter_map(Value::as_object);
    let keys: BTreeSet<_> = objects.flat_map(Map::keys).collect();
    let members = keys.into_iter().filter_map(|key| {
        let value = revert_value(&live[key], &from[key], &to[key], depth(key));
        (!value.is_null()).then(|| (key.clone(), value))
    });
    Value::Object(members.collect())
}

fn revert_value(live: &Value, from: &Value, to: &Value, depth: u8) -> Value {
    if live == from {
        return to.clone();
    }
    if from == to || depth == 0 {
        return live.clone();
    }
    let all = [live, from, to];
    if all.iter().any(|value| value.is_array()) {
        let [mut items, from, to] = all.map(|value| value.as_array().cloned().unwrap_or_default());
        // Once someone has replaced what the undone change added, the items that it removed are no longer wanted.
        let mut added = from.iter().filter(|item| !to.contains(item));
        let is_unedited =
            added.all(|item| items.contains(item)) && (from.is_empty() || !live.is_null());
        items.retain(|item| to.contains(item) || !from.contains(item));
        let removed = to.into_iter().filter(|_| is_unedited);
        let removed: Vec<_> = removed
            .filter(|item| !from.contains(item) && !items.contains(item))
            .collect();
        items.extend(removed);
        return items.into();
    }
    if all.iter().any(|value| value.is_object()) {
        let members = revert_members(live, from, to, |_| depth - 1);
        let is_gone = live.is_null() && members == json!({});
        return if is_gone { Value::Null } else { members };
    }
    live.clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_item_comes_back_only_until_its_list_is_corrected() {
        let (from, to) = (json!(["bad"]), json!(["old"]));
        for (live, expected) in [
            (
                json!(["bad", "of another source"]),
                json!(["of another source", "old"]),
            ),
            (json!(["corrected"]), json!(["corrected"])),
            (Value::Null, json!([])),
        ] {
            assert_eq!(revert_value(&live, &from, &to, 1), expected, "{live}");
        }
    }
}
