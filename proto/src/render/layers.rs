//! Merging settings by key, and remembering who set each and who overrode whom.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use crate::problem::ObjectRef;

/// A setting that a later object gave another value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Override {
    pub loser: ObjectRef,
    /// With dots between the levels, such as `systemReserved.memory`.
    pub key: String,
    pub winner: ObjectRef,
}

#[derive(Default)]
pub struct Layers {
    /// By key path, every value given, in order. Lists are replaced whole.
    leaves: BTreeMap<Vec<String>, Vec<(ObjectRef, Value)>>,
    pub objects: Vec<ObjectRef>,
}

impl Layers {
    pub fn add(&mut self, object: ObjectRef, settings: Map<String, Value>) {
        self.add_below(&[], &object, settings);
        self.objects.push(object);
    }

    fn add_below(&mut self, parent: &[String], object: &ObjectRef, settings: Map<String, Value>) {
        for (key, value) in settings {
            let path = [parent, &[key]].concat();
            match value {
                // The kubelet's own keys go no deeper, and unknown ones need not be split.
                Value::Object(inner) if path.len() < 4 => self.add_below(&path, object, inner),
                leaf => self
                    .leaves
                    .entry(path)
                    .or_default()
                    .push((object.clone(), leaf)),
            }
        }
    }

    pub fn merged(&self) -> Map<String, Value> {
        let mut merged = Map::new();
        for (path, given) in &self.leaves {
            if let Some((_, value)) = given.last() {
                insert(&mut merged, path, value);
            }
        }
        merged
    }

    /// The objects whose values stand at or below a top-level key.
    pub fn setters(&self, key: &str) -> BTreeSet<&ObjectRef> {
        let leaves = self.leaves.iter();
        let below = leaves.filter(|(path, _)| path.first().is_some_and(|first| first == key));
        let winners = below.filter_map(|(_, given)| given.last());
        winners.map(|(object, _)| object).collect()
    }

    pub fn overrides(&self) -> Vec<Override> {
        let mut overrides = Vec::new();
        for (path, given) in &self.leaves {
            let Some((winner, value)) = given.last() else {
                continue;
            };
            let losers = given.iter().filter(|(_, lost)| lost != value);
            overrides.extend(losers.map(|(loser, _)| Override {
                loser: loser.clone(),
                key: path.join("."),
                winner: winner.clone(),
            }));
        }
        overrides
    }
}

fn insert(map: &mut Map<String, Value>, path: &[String], value: &Value) {
    match path {
        [] => {}
        [key] => drop(map.insert(key.clone(), value.clone())),
        [key, rest @ ..] => {
            if let Value::Object(inner) = map.entry(key).or_insert_with(|| Map::new().into()) {
                insert(inner, rest, value);
            }
        }
    }
}
