//! Guessing what a misspelt word was meant to be.

/// The remedy for a word that is none of the `known` words.
pub fn suggestion(word: &str, known: &[&str]) -> String {
    match closest(word, known.iter().copied()) {
        Some(meant) => format!("did you mean {meant}?"),
        None => format!("use one of {}", known.join(", ")),
    }
}

/// The known word that `word` is most likely a typo of.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > 80 {
        return None;
    }
    let plain = |word: &str| word.to_lowercase().replace(['_', '-'], "");
    let word = plain(word);
    let allowed = match word.len() {
        0..=3 => 0,
        4..=8 => 1,
        _ => 2,
    };
    let near = |known: &&str| known.len().abs_diff(word.len()) <= allowed + 4;
    let scored = known.into_iter().filter(near);
    let scored = scored.map(|known| (strsim::osa_distance(&word, &plain(known)), known));
    let (distance, known) = scored.min()?;
    (distance <= allowed).then_some(known)
}
