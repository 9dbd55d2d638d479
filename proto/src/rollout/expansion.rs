//! What a config's templates come to on one node.

use std::{collections::BTreeMap, sync::Arc};

use super::{edit::Edit, node::NodeState};
use crate::{
    node::{
        Assignment, Attempt, FIRST_BOOT_HASH, Transition, config_name, template_hash,
        with_template_hash,
    },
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

impl NodeState {
    pub fn expansion(&self, config: &str) -> Option<&Expansion> {
        let found = self.expansions.iter().find(|(name, _)| **name == *config);
        found.map(|(_, expansion)| expansion)
    }

    /// Whether it has been given all of the config, with any values.
    pub fn is_given(&self, config: &str) -> bool {
        self.desired().is_some_and(|given| {
            config_name(given) == config && template_hash(given) != Some(FIRST_BOOT_HASH)
        })
    }

    /// While its present values are not known, they are taken to be unchanged.
    pub(super) fn is_given_with_present_values(&self, config: &str) -> bool {
        match self.expansion(config) {
            Some(Expansion::Done { config, .. }) => self.desired() == Some(config),
            Some(Expansion::Pending) | None => self.is_given(config),
            Some(Expansion::Failed(_)) => false,
        }
    }

    /// What the rendered config is called on this node.
    pub(super) fn name_for<'a>(&'a self, config: &'a str) -> &'a str {
        match self.expansion(config) {
            Some(Expansion::Done { config, .. }) => config,
            _ => config,
        }
    }

    /// The write that assigns it a rendered config.
    pub(super) fn assign(&self, config: &str, attempt: Option<Attempt>) -> Edit {
        let assignment = Assignment {
            config: self.name_for(config).to_owned(),
            attempt,
        };
        let mut edit = Edit::of(Transition::Assign(Some(assignment)));
        if let Some(Expansion::Done { values, .. }) = self.expansion(config) {
            edit.transitions
                .push(Transition::TemplateValues(values.clone()));
        }
        edit
    }
}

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
