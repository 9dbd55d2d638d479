//! A pool's maintenance windows, taken together.

use std::ops::Range;

use jiff::Timestamp;

use crate::api::Window;

/// While no window is open: what to say, and when one opens.
pub(super) fn closed(windows: &[Window], now: Timestamp) -> Option<(String, Option<Timestamp>)> {
    let mut next: Option<(&Window, Range<Timestamp>)> = None;
    let mut fault = None;
    for window in windows {
        match window.opening(now) {
            Ok(opening) if opening.contains(&now) => return None,
            Ok(opening) if next.as_ref().is_none_or(|(_, n)| opening.start < n.start) => {
                next = Some((window, opening));
            }
            Ok(_) => {}
            Err(why) => fault = Some(format!("the window {window} cannot open: {why}")),
        }
    }
    let opens = next.as_ref().map(|(_, opening)| opening.start);
    let when =
        next.map(|(window, at)| format!("the window {window} opens {}", window.local(at.start)));
    let parts: Vec<_> = when.into_iter().chain(fault).collect();
    (!parts.is_empty()).then(|| (parts.join("; "), opens))
}
