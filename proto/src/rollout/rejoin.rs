//! A configured node whose Node object is new, and may still lack its labels.
//!
//! A Node that is deleted and registers again has only the kubelet's own labels at
//! first. Whatever adds the others comes a little later. Until then the node looks
//! like a member of `worker`, and its templates take their defaults.

use std::time::Duration;

use jiff::Timestamp;

use super::{decision::NAMED, node::NodeState, time::after};
use crate::{
    api::names::pool_of_config,
    node::{FIRST_BOOT_HASH, config_name, template_hash},
    render::changes_nothing,
    text,
};

/// Long enough for a controller or a provisioning script, and short beside a rollout.
const LABEL_WAIT: Duration = Duration::from_secs(120);

fn end_of_wait(node: &NodeState) -> Timestamp {
    after(node.created, LABEL_WAIT)
}

/// Whether the node is not to get `config` yet, because missing labels may have chosen that config.
///
/// The node has a current config only once its daemon has announced itself, and gets no work
/// before that. Its first assignment shows that it has been placed, and ends the wait for good.
pub(super) fn awaits_labels(node: &NodeState, config: &str, now: Timestamp) -> bool {
    let Some(current) = node.view.current.as_deref() else {
        return false;
    };
    if node.assignment().is_some() || now >= end_of_wait(node) {
        return false;
    }
    let changes_pool = pool_of_config(config_name(current))
        .is_some_and(|own| Some(own) != pool_of_config(config_name(config)));
    let has_values = template_hash(current).is_some_and(|hash| hash != FIRST_BOOT_HASH);
    (changes_pool || has_values) && !changes_nothing(Some(current), node.name_for(config))
}

/// The message for a pool's status, and when the first of the nodes stops waiting.
pub(super) fn describe_wait(nodes: &[&NodeState]) -> (String, Option<Timestamp>) {
    let names = text::some_of(nodes.iter().map(|node| &node.name), NAMED);
    let message = format!(
        "waiting for the labels of {names}: a node that joins with a config may still lack those that chose it"
    );
    (message, nodes.iter().map(|node| end_of_wait(node)).min())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        node::{Assignment, with_template_hash},
        rollout::Expansion,
    };

    fn config(pool: &str, number: u32) -> String {
        format!("rendered-{pool}-{number:032x}")
    }

    fn joined_with(current: Option<String>) -> NodeState {
        let mut node = NodeState::default();
        node.view.current = current;
        node
    }

    fn at_age(seconds: u64) -> Timestamp {
        after(Timestamp::default(), Duration::from_secs(seconds))
    }

    #[test]
    fn only_a_node_that_missing_labels_could_change_waits() {
        let target = config("worker", 1);
        let templated = |hash| Some(with_template_hash(&target, Some(hash)));
        for (current, waits) in [
            (None, false),
            (Some(config("gpu", 2)), true),
            (Some(config("worker-gpu", 2)), true),
            (Some(config("worker", 2)), false),
            (Some("local".to_owned()), false),
            (templated("other"), true),
            (templated("same"), false),
            (templated(FIRST_BOOT_HASH), false),
        ] {
            let mut node = joined_with(current.clone());
            let expansion = Expansion::Done {
                config: with_template_hash(&target, Some("same")),
                values: String::new(),
            };
            node.expansions.push((target.as_str().into(), expansion));
            assert_eq!(
                awaits_labels(&node, &target, at_age(15)),
                waits,
                "{current:?}"
            );
        }
    }

    #[test]
    fn the_wait_ends_with_time_or_with_an_assignment() {
        let (mut node, target) = (joined_with(Some(config("gpu", 2))), config("worker", 1));
        let (_, until) = describe_wait(&[&node]);
        assert_eq!(until, Some(at_age(120)));
        assert!(awaits_labels(&node, &target, at_age(119)));
        assert!(!awaits_labels(&node, &target, at_age(120)));
        node.view.assignment = Some(Assignment {
            config: config("gpu", 2),
            attempt: None,
        });
        assert!(!awaits_labels(&node, &target, at_age(15)));
    }
}
