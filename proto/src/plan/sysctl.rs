//! What a sysctl file sets.

use std::collections::BTreeMap;

/// A sysctl's name as a path below `/proc/sys`. Its first separator tells which one it uses.
fn sysctl_path(name: &str) -> String {
    let dotted = name.matches(['.', '/']).next() == Some(".");
    let swap = |c| match c {
        '.' if dotted => '/',
        '/' if dotted => '.',
        c => c,
    };
    name.trim_start_matches('/').chars().map(swap).collect()
}

/// What a sysctl file sets, as paths below `/proc/sys`.
pub fn sysctl_settings(text: &str) -> BTreeMap<String, &str> {
    let settings = text.lines().map(str::trim);
    settings
        .filter(|line| !line.starts_with(['#', ';']))
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| {
            (
                sysctl_path(key.trim().trim_start_matches('-')),
                value.trim(),
            )
        })
        .collect()
}
