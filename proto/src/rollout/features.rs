//! Nodes whose daemon is too old for a config. The agent and `refit plan` both use this.

use crate::{node::Features, text};

/// Few enough that the remedy still fits in a status message.
const NAMED: usize = 3;

/// Names the nodes that do not get `config`, what each one's daemon lacks, and the remedy.
pub fn describe_missing_features<'a>(
    config: &str,
    required: &Features,
    nodes: impl IntoIterator<Item = (&'a str, &'a Features)>,
) -> String {
    let nodes = nodes.into_iter().map(|(name, supported)| {
        let missing: Vec<_> = required.missing_from(supported).collect();
        format!("{name} (lacks {})", missing.join(", "))
    });
    let nodes = text::some_of(nodes, NAMED);
    format!("the daemon cannot apply {config} on {nodes}; upgrade refitd there")
}
