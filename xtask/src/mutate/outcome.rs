//! How a case can end, and the table of counts.

use std::fmt;

use super::{case::Case, samples};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    RefusedByApi,
    RefusedByRender,
    RefusedByNode,
    Undone,
    /// Kept, and the judge finds the node in order.
    Kept,
    /// Kept, and the judge does not. Removing the config cured the node.
    Harmful,
    /// The node stays out of order, or takes no further change.
    Stranded,
}

impl Outcome {
    const ALL: [Self; 7] = [
        Self::RefusedByApi,
        Self::RefusedByRender,
        Self::RefusedByNode,
        Self::Undone,
        Self::Kept,
        Self::Harmful,
        Self::Stranded,
    ];
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::RefusedByApi => "refused: API",
            Self::RefusedByRender => "refused: render",
            Self::RefusedByNode => "refused: node",
            Self::Undone => "undone",
            Self::Kept => "kept",
            Self::Harmful => "KEPT, HARMFUL",
            Self::Stranded => "STRANDED",
        })
    }
}

/// Prints the counts by sample and outcome.
pub fn print_table(results: &[(&Case, Outcome)]) {
    let row = |title: &str, cell: &dyn Fn(Outcome) -> String| {
        let cell = |outcome: Outcome| {
            let width = outcome.to_string().len() + 2;
            format!("{:>width$}", cell(outcome))
        };
        println!("{title:<16}{}", Outcome::ALL.map(cell).concat());
    };
    let count = |sample: Option<&str>, wanted: Outcome| {
        let counts = |(case, outcome): &&(&Case, Outcome)| {
            *outcome == wanted && sample.is_none_or(|name| name == case.sample.name)
        };
        results.iter().filter(counts).count().to_string()
    };
    println!();
    row("", &|outcome| outcome.to_string());
    for (_, sample) in samples::all() {
        row(sample.name, &|outcome| count(Some(sample.name), outcome));
    }
    row("all", &|outcome| count(None, outcome));
}
