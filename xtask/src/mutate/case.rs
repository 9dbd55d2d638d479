//! From a seed to a working config with one mistake in it.

use std::ops::Range;

use fastrand::Rng;

use super::samples::{self, Kind, Sample};

pub struct Case {
    pub seed: u64,
    pub kind: Kind,
    pub sample: &'static Sample,
    pub text: String,
    /// The line that is gone, and the one in its place. Empty if nothing is spoiled.
    pub diff: String,
}

impl Case {
    /// Seeds in a row take the kinds in turn.
    pub fn spoiled(seed: u64) -> Self {
        let kind = Kind::ALL[(seed % Kind::ALL.len() as u64) as usize];
        let mut random = Rng::with_seed(seed);
        let sample = &kind.samples()[random.usize(..kind.samples().len())];
        let mut lines: Vec<_> = sample.text.lines().map(str::to_owned).collect();
        let diff = loop {
            let mistake = [
                change_character,
                change_character,
                change_number,
                change_number,
            ];
            let mistake = mistake.get(random.usize(..=mistake.len()));
            let at = random.usize(..lines.len());
            let line = lines[at].clone();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            match mistake.map(|mistake| mistake(&line, &mut random)) {
                None => break format!("- {}", lines.remove(at)),
                Some(Some(spoiled)) if spoiled != line => {
                    lines[at].clone_from(&spoiled);
                    break format!("- {line}\n+ {spoiled}");
                }
                Some(_) => {}
            }
        };
        Self {
            seed,
            kind,
            sample,
            text: lines.join("\n") + "\n",
            diff,
        }
    }

    /// Every sample as it is.
    pub fn intact() -> Vec<Self> {
        let case = |(seed, (kind, sample)): (u64, (Kind, &'static Sample))| Self {
            seed,
            kind,
            sample,
            text: sample.text.to_owned(),
            diff: String::new(),
        };
        (0..).zip(samples::all()).map(case).collect()
    }

    /// One line that names it.
    pub fn summary(&self) -> String {
        let diff = self.diff.replace('\n', "  ");
        format!("seed {} {} [{diff}]", self.seed, self.sample.name)
    }
}

/// Mostly in the value, since a misspelt key is often only ignored.
fn change_character(line: &str, random: &mut Rng) -> Option<String> {
    let value = line.rfind(['=', ' ']).filter(|_| random.u8(..4) > 0);
    let places = line.char_indices().skip(value.unwrap_or(0));
    let places: Vec<_> = places.filter(|(_, c)| c.is_ascii_alphanumeric()).collect();
    let (at, old) = random.choice(places)?;
    let new = match random.u8(..4) {
        0 => String::new(),
        1 => format!("{old}{old}"),
        _ if old.is_ascii_digit() => random.digit(10).into(),
        _ => random.lowercase().into(),
    };
    Some(replace(line, at..at + 1, &new))
}

fn change_number(line: &str, random: &mut Rng) -> Option<String> {
    let starts = line.match_indices(|c: char| c.is_ascii_digit());
    // The digit in a word such as `ipv4` is no number.
    let starts_word = |at: &usize| !line[..*at].ends_with(|c: char| c.is_ascii_alphanumeric());
    let starts: Vec<_> = starts.map(|(at, _)| at).filter(starts_word).collect();
    let start = random.choice(starts)?;
    let length = line[start..].bytes().take_while(u8::is_ascii_digit).count();
    let old: u64 = line[start..start + length].parse().ok()?;
    let wrong = [0, 1, 8, 99, old / 1024, old / 10, old * 10, old * 1024];
    let new = random.choice(wrong)?.to_string();
    Some(replace(line, start..start + length, &new))
}

fn replace(line: &str, range: Range<usize>, new: &str) -> String {
    let mut line = line.to_owned();
    line.replace_range(range, new);
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_always_gives_the_same_text_and_never_a_sample() {
        for seed in 0..2000 {
            let case = Case::spoiled(seed);
            assert_eq!(case.text, Case::spoiled(seed).text);
            let samples = case.kind.samples();
            assert!(
                samples.iter().all(|sample| sample.text != case.text),
                "{seed}"
            );
            assert!(!case.text.contains("/dev"), "{seed}");
        }
    }
}
