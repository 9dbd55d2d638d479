//! A kernel command line, as the kernel reads it.

/// The kernel drops double quotes, wherever in an argument they stand.
pub fn unquoted(argument: &str) -> String {
    argument.replace('"', "")
}

/// Whether the argument needs no quoting, in GRUB's language or in grubby's.
pub fn is_plain(argument: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || "=,.:/_+-@%".contains(c);
    argument.chars().all(plain)
}

pub fn words(line: &str) -> Vec<String> {
    let mut quoted = false;
    let pieces = line.split(|c: char| {
        quoted ^= c == '"';
        c.is_whitespace() && !quoted
    });
    pieces.filter(|p| !p.is_empty()).map(unquoted).collect()
}

/// The opposite of [`words`].
pub fn line<'a>(arguments: impl IntoIterator<Item = &'a String>) -> String {
    let quoted = |word: String| {
        if word.contains(char::is_whitespace) {
            format!("\"{word}\"")
        } else {
            word
        }
    };
    let words = arguments.into_iter().map(|argument| unquoted(argument));
    words.map(quoted).collect::<Vec<_>>().join(" ")
}

/// Whether the words have all the wanted arguments, in their order.
pub fn contains(words: &[String], wanted: &[String]) -> bool {
    let mut words = words.iter();
    wanted
        .iter()
        .map(|wanted| unquoted(wanted))
        .all(|wanted| words.any(|word| *word == wanted))
}

/// The words, less the last occurrence of each of the arguments.
pub fn without(mut words: Vec<String>, arguments: &[String]) -> Vec<String> {
    for argument in arguments.iter().map(|argument| unquoted(argument)) {
        if let Some(at) = words.iter().rposition(|word| *word == argument) {
            words.remove(at);
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_and_repeats_count_and_the_place_of_quotes_does_not() {
        let line = words("ro size=2M n=16 size=1G n=8 \"b=x y\"\n");
        let has = |wanted: &[&str]| {
            contains(
                &line,
                &wanted.iter().map(|w| w.to_string()).collect::<Vec<_>>(),
            )
        };
        assert!(has(&["size=2M", "n=16", "size=1G", "n=8", "b=\"x y\""]));
        assert!(!has(&["size=1G", "n=16"]));
        assert!(!has(&["ro", "ro"]));
    }
}
