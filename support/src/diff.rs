//! The difference between two texts, as `refit plan` and `refitd diff` show it.

use std::time::Duration;

use similar::TextDiff;

/// Longer contents are not shown.
pub const LONGEST: usize = 1 << 20;
pub const NO_LINE_BREAK: &str = "# no line break at the end";
/// After this time the diff is still right, but may be longer than needed.
const TIMEOUT: Duration = Duration::from_millis(500);

/// `None` for contents that are binary or too long.
pub fn readable(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok();
    text.filter(|text| text.len() <= LONGEST && !text.contains('\0'))
}

/// The lines of a unified diff. `is_numbered` gives each hunk its header.
pub fn lines(old: &str, new: &str, is_numbered: bool) -> Vec<String> {
    let diff = TextDiff::configure().timeout(TIMEOUT).diff_lines(old, new);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().iter_hunks() {
        lines.extend(is_numbered.then(|| hunk.header().to_string()));
        for change in hunk.iter_changes() {
            let line = change.value();
            lines.push(format!(
                "{}{}",
                change.tag(),
                line.strip_suffix('\n').unwrap_or(line)
            ));
            lines.extend(change.missing_newline().then(|| NO_LINE_BREAK.to_owned()));
        }
    }
    lines
}
