//! What a config's templates come to on one node.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    node::with_template_hash,
    template::{self, Fingerprint},
    text,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expansion {
    Pending,
    /// Why the node cannot have the config.
    Failed(String),
    Done {
        /// The config's name, with the hash of the output.
        config: String,
        values: String,
    },
}

impl Expansion {
    pub fn of(config: &str, result: Result<Fingerprint, template::Error>) -> Self {
        match result {
            Ok(Fingerprint { hash, values }) => Self::Done {
                config: with_template_hash(config, Some(&hash)),
                values,
            },
            Err(error) => Self::Failed(error.to_string()),
        }
    }
}

/// By rendered config. One that is not listed has no templates.
pub type Expansions = Vec<(Arc<str>, Expansion)>;

/// One line for each reason why templates fail, with the nodes that it holds for.
pub fn describe_missing_values<'a>(
    nodes: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (node, reason) in nodes {
        by_reason.entry(reason).or_default().push(node);
    }
    let each = by_reason.into_iter();
    each.map(|(reason, nodes)| {
        format!("a template fails on {}: {reason}", text::some_of(nodes, 10))
    })
    .collect()
}
