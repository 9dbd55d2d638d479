//! What `check` says of a node. As JSON, it is the command's public output.

use console::{Style, style};
use refit_proto::{
    node::{CheckReport, CheckResult, CheckState},
    text::{printable, truncate},
};
use serde::Serialize;

const DETAIL_LIMIT: usize = 400;
/// The length of the longest state, `Unavailable`.
const STATE_WIDTH: usize = 11;

#[derive(Debug, Serialize)]
pub struct NodeChecks {
    pub name: String,
    pool: Option<String>,
    pub answered: bool,
    checks: Vec<CheckResult>,
}

impl NodeChecks {
    pub fn new(name: String, pool: Option<String>) -> Self {
        Self {
            name,
            pool,
            answered: false,
            checks: Vec::new(),
        }
    }

    /// A node can write anything, so this keeps one bounded, printable result for each check.
    pub fn take_answer(&mut self, report: CheckReport) {
        (self.answered, self.checks) = (true, report.checks);
        self.checks.sort_by_key(|check| check.name);
        self.checks.dedup_by_key(|check| check.name);
        for check in &mut self.checks {
            check.detail = truncate(&printable(&check.detail), DETAIL_LIMIT);
        }
    }

    fn count(&self, state: CheckState) -> usize {
        self.checks
            .iter()
            .filter(|check| check.state == state)
            .count()
    }

    fn summary(&self) -> String {
        let pool = self.pool.as_ref().map(|pool| format!(" (pool {pool})"));
        let title = printable(&format!("{}{}", self.name, pool.unwrap_or_default()));
        let (protecting, all) = (self.count(CheckState::Protects), self.checks.len());
        let mut summary = format!(
            "{}: {protecting} of {all} checks protect this node",
            style(title).bold()
        );
        for (state, word) in [
            (CheckState::Fails, "failing"),
            (CheckState::Unavailable, "unavailable"),
            (CheckState::Skipped, "skipped"),
        ] {
            let count = self.count(state);
            summary.extend((count > 0).then(|| format!(", {count} {word}")));
        }
        summary
    }

    fn advice(&self) -> &'static str {
        if self.checks.is_empty() {
            "The node reported no checks. Look at its daemon's log."
        } else if self.count(CheckState::Fails) > 0 {
            "Fix what fails before your next change: a check that already fails does not count in an update."
        } else if self.count(CheckState::Unavailable) > 0 {
            "An unavailable check catches no mistake. Give the node what it lacks, or cover the gap with spec.rollout.trial.checks."
        } else if self.count(CheckState::Skipped) > 0 {
            "To turn the skipped checks on, edit the pool's spec.rollout.trial."
        } else {
            "Nothing to do: an update that makes one of these checks fail is undone."
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let names = self.checks.iter().map(|check| check.name.as_str().len());
        let width = names.max().unwrap_or_default();
        let row = |check: &CheckResult| {
            let colour = match check.state {
                CheckState::Protects => Style::new().green(),
                CheckState::Fails => Style::new().red(),
                CheckState::Unavailable | CheckState::Skipped => Style::new().yellow(),
            };
            let state = format!("{:?}", check.state);
            let state = colour.apply_to(format!("{state:STATE_WIDTH$}"));
            let detail = match check.detail.as_str() {
                "" => check.name.shows(),
                detail => detail,
            };
            format!("  {:width$}  {state}  {detail}", check.name.as_str())
        };
        let mut lines = vec![self.summary()];
        lines.extend(self.checks.iter().map(row));
        lines.push(self.advice().to_owned());
        lines
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_report_is_ordered_escaped_and_summed_up() {
        let report = json!({"token": "1", "checks": [
            {"name": "Dns", "state": "Fails", "detail": "no\n\u{1b}[2Janswer"},
            {"name": "Kubelet", "state": "Protects"},
            {"name": "Dns", "state": "Protects"},
        ]});
        let mut node = NodeChecks::new("a".into(), Some("worker".into()));
        node.take_answer(serde_json::from_value(report).unwrap());
        assert_eq!(
            console::strip_ansi_codes(&node.lines().join("\n")),
            "a (pool worker): 1 of 2 checks protect this node, 1 failing\n  \
             Kubelet  Protects     The kubelet answers\n  \
             Dns      Fails        no\\n\\u{1b}[2Janswer\n\
             Fix what fails before your next change: a check that already fails does not count in an update."
        );
    }
}
