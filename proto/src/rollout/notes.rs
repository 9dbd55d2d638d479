//! The members' notes, gathered for their pool's status.

use std::{cmp::Reverse, collections::BTreeMap};

use super::member::Member;
use crate::{api::Note, text};

const NOTES_SHOWN: usize = 10;
const NODES_SHOWN: usize = 3;
const LONGEST: usize = 500;

/// A whole pool tends to have the same note, so each is listed once.
pub(super) fn gather(members: &[Member<'_>]) -> Vec<Note> {
    let mut nodes = BTreeMap::<&str, Vec<&String>>::new();
    for node in members.iter().map(|member| member.node) {
        for note in node.view.notes.iter().flat_map(|notes| notes.lines()) {
            nodes.entry(note).or_default().push(&node.name);
        }
    }
    let mut notes: Vec<_> = nodes.into_iter().collect();
    notes.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
    let shown = notes.into_iter().take(NOTES_SHOWN);
    shown
        .map(|(message, nodes)| Note {
            message: text::truncate(message, LONGEST),
            node_count: nodes.len() as u32,
            nodes: nodes.into_iter().take(NODES_SHOWN).cloned().collect(),
        })
        .collect()
}
