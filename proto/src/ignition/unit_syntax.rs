//! The syntax of unit files. systemd skips a line that it cannot read and
//! only logs it, so the unit would run without what its author wrote.

use crate::{config::UnitName, field::Field};

/// Reports by line number, since a unit's text may hold secrets.
pub(crate) fn check(text: &str, unit: &UnitName, field: &Field) {
    let kind = unit.rsplit('.').next().unwrap_or_default();
    let mut in_section = false;
    let mut continued = false;
    for (index, raw) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        let line = raw.trim_ascii();
        if line.starts_with(['#', ';']) {
            continue;
        }
        let backslashes = line.len() - line.trim_end_matches('\\').len();
        if std::mem::replace(&mut continued, backslashes % 2 == 1) || line.is_empty() {
            continue;
        }
        let on_line = |message: &str| format!("line {} of the unit {message}", index + 1);
        if line.contains('\0') {
            field.error(on_line("has a NUL character"), "remove it");
        } else if let Some(header) = line.strip_prefix('[') {
            in_section = true;
            match header.strip_suffix(']') {
                None => field.error(
                    on_line("is a malformed section header"),
                    "write it like [Service], alone on its line",
                ),
                Some(section) if !is_section_of(kind, section) => field.warn(
                    on_line(&format!("starts a section that a .{kind} does not have")),
                    "check its spelling and letter case; systemd skips it",
                ),
                Some(_) => {}
            }
        } else if !in_section {
            in_section = true;
            field.error(
                on_line("stands before any section"),
                "start with a header such as [Unit] or [Service]",
            );
        } else if line.starts_with('=') || !line.contains('=') && !continued {
            field.error(
                on_line("is not of the form Key=value"),
                "add the =, or end the line before it with a backslash",
            );
        }
    }
}

fn is_section_of(kind: &str, section: &str) -> bool {
    let (initial, rest) = kind.split_at_checked(1).unwrap_or_default();
    matches!(section, "Unit" | "Install")
        || section.starts_with("X-")
        || section == initial.to_ascii_uppercase() + rest
}
