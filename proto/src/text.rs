//! Users' text on its way into a terminal, a log, a status field or a unit.

/// Replaces control characters, so that the text cannot move a cursor, start
/// a new line or reorder the one it stands in.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// Marks the words of a log or of another program within a message, so that a node can filter
/// the values of Secrets out of them more strictly than out of its own words.
pub fn quoted(text: &str) -> String {
    format!("“{}”", text.replace(['“', '”'], "\""))
}

/// Another program's words, quoted and cut to a length.
pub fn excerpt(text: &str, limit: usize) -> String {
    quoted(&truncate(text, limit))
}

/// Whether the start of a message ends within what [`quoted`] has marked.
pub fn ends_in_quotation(start: &str) -> bool {
    start.rfind('“') > start.rfind('”')
}

/// Cuts the text to at most `limit` characters, marking the cut.
pub fn truncate(text: &str, limit: usize) -> String {
    if text.chars().nth(limit).is_none() {
        return text.to_owned();
    }
    let kept = text.chars().take(limit.saturating_sub(1));
    kept.chain(['…']).collect()
}

/// Joins the first `limit` items and counts the rest: `a, b and 3 more`.
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>, limit: usize) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(limit).map(|i| i.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        rest => format!("{} and {rest} more", named.join(", ")),
    }
}

/// The line of a unit that sets a variable to exactly this value, which has no line break.
pub fn environment_line(variable: &str, value: &str) -> String {
    let escaped = value.replace('\\', r"\\").replace('"', "\\\"");
    format!("Environment=\"{variable}={}\"", escaped.replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_visible() {
        assert_eq!(printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }

    #[test]
    fn long_text_and_lists_are_cut() {
        assert_eq!(truncate("äöü", 3), "äöü");
        assert_eq!(truncate("äöüß", 3), "äö…");
        assert_eq!(some_of(1..=2, 2), "1, 2");
        assert_eq!(some_of(1..=5, 2), "1, 2 and 3 more");
    }
}
