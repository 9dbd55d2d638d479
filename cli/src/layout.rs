//! Labelled rows of text: wrapped in a terminal, one line each in a pipe.

use std::{borrow::Cow, env};

use console::{Style, Term, truncate_str};
use jiff::SignedDuration;
use refit_proto::text::printable;
use textwrap::{Options, WordSplitter};

/// The longest label is a node's phase, `RollingBack`.
const LABEL_WIDTH: usize = 11;
/// Where a row's text starts.
const TEXT_COLUMN: usize = 2 + LABEL_WIDTH + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The terminal's columns; `None` in a pipe.
    pub width: Option<usize>,
    /// The most lines that a row may wrap to.
    pub row_lines: usize,
}

impl Layout {
    pub const PLAIN: Self = Self {
        width: None,
        row_lines: usize::MAX,
    };

    /// For standard output, as it is now.
    pub fn detect() -> Self {
        let terminal = Term::stdout();
        let capable = terminal.is_term() && env::var("TERM").as_deref() != Ok("dumb");
        Self {
            width: capable.then(|| terminal.size().1.into()),
            ..Self::PLAIN
        }
    }

    /// The columns of a row's text.
    fn text_columns(self) -> Option<usize> {
        Some(self.width?.saturating_sub(TEXT_COLUMN).max(1))
    }

    /// How many lines a row with this text would take, uncut.
    pub fn lines(self, text: &str) -> usize {
        self.text_columns()
            .map_or(1, |columns| wrap(text, columns).len())
    }

    /// Escapes the text, and lays it out beside the label.
    pub fn row(self, label: &str, style: &Style, text: &str) -> Vec<String> {
        let text = printable(text);
        let columns = self.text_columns();
        let mut lines = columns.map_or_else(|| vec![text.clone()], |columns| wrap(&text, columns));
        if let Some(columns) = columns.filter(|_| lines.len() > self.row_lines) {
            let rest = lines.split_off(self.row_lines - 1).join(" ");
            lines.push(truncate_str(&rest, columns, "…").into_owned());
        }
        let label = style.apply_to(format!("{:LABEL_WIDTH$}", printable(label)));
        let mut lead = Some(format!("  {label} "));
        let indented = |line| format!("{:TEXT_COLUMN$}{line}", lead.take().unwrap_or_default());
        lines.into_iter().map(indented).collect()
    }
}

/// Breaks at spaces, and inside a word only if it is longer than a line.
fn wrap(text: &str, columns: usize) -> Vec<String> {
    let options = Options::new(columns).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(text, options)
        .into_iter()
        .map(Cow::into_owned)
        .collect()
}

/// Lines as one text.
pub fn join(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

/// A duration in its two largest units: `45s`, `3m20s`, `2h5m`, `6d4h`.
pub fn short_duration(length: SignedDuration) -> String {
    let s = length.as_secs().max(0);
    let units = [
        (s / 86400, 'd'),
        (s / 3600 % 24, 'h'),
        (s / 60 % 60, 'm'),
        (s % 60, 's'),
    ];
    let largest = units.iter().skip_while(|(count, _)| *count == 0).take(2);
    let named = largest.filter(|(count, _)| *count > 0);
    let text: String = named
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect();
    if text.is_empty() {
        "0s".to_owned()
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_wrap_by_columns_and_are_cut() {
        let row = |row_lines, text| {
            let layout = Layout {
                width: Some(TEXT_COLUMN + 6),
                row_lines,
            };
            let lines = layout.row("A", &Style::new(), text);
            lines
                .iter()
                .map(|l| l[TEXT_COLUMN..].to_owned())
                .collect::<Vec<_>>()
        };
        assert_eq!(row(9, "ab cd efghijklm n"), ["ab cd", "efghij", "klm n"]);
        assert_eq!(row(9, "日本語の"), ["日本語", "の"]);
        assert_eq!(row(2, "ab cd efghijklm n"), ["ab cd", "efghi…"]);
        assert_eq!(row(9, "a\nb"), ["a\\nb"]);
    }

    #[test]
    fn lengths_are_rough() {
        for (seconds, text) in [(-5, "0s"), (45, "45s"), (3605, "1h"), (90061, "1d1h")] {
            assert_eq!(short_duration(SignedDuration::from_secs(seconds)), text);
        }
    }
}
