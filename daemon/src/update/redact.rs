//! Keeping the values of Secrets out of all that a node says. A reason can quote a
//! unit's log or a program's complaint, and either may have printed its input.
//!
//! Such text stands between quotation marks, from [`text::quoted`]. Outside them a few
//! ordinary words are Refit's own, even if a value has the same words in it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
};

use anyhow::Result;
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use refit_proto::{config::Bytes, text};

use crate::{
    disk::Digest,
    store::{Config, Entry, Objects, Store},
};

const REDACTED: &str = "(redacted)";
/// So many bytes in a row that a value has too are taken to come from it.
const RUN: usize = 8;
/// The same for bytes that begin and end where words do.
const WORD: usize = 4;

/// Fewer letters than this in a row are taken for Refit's own words, outside a quotation.
const OWN_WORDS: usize = 20;

#[derive(Default)]
pub struct Redactor {
    values: BTreeMap<Digest, Bytes>,
    /// The paths and units of the configs. They are no secret, and a reason needs them.
    public: BTreeSet<String>,
}

/// Each stretch that is too short for a run, and has no letter or digit on either side.
fn short_words(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let is_gap = |at: usize| !text.get(at).is_some_and(u8::is_ascii_alphanumeric);
    let starts = (0..text.len()).filter(move |at| at.checked_sub(1).is_none_or(is_gap));
    let all = starts.flat_map(|at| (WORD..RUN).map(move |length| at..at + length));
    all.filter(move |range| range.end <= text.len() && is_gap(range.end))
}

fn mark(hidden: &mut [bool], text: &[u8], needle: &[u8], value: bool) {
    let windows = text.windows(needle.len().max(1)).enumerate();
    for (at, _) in windows.filter(|(_, window)| *window == needle) {
        hidden[at..at + needle.len()].fill(value);
    }
}

/// Shows again each hidden stretch that is no more than a few ordinary words outside a quotation.
fn show_own_words(hidden: &mut [bool], message: &str) {
    let (mut at, is_prose) = (0, |byte: &u8| {
        byte.is_ascii_alphabetic() || b" ',.:;".contains(byte)
    });
    for stretch in hidden.chunk_by_mut(|one, next| one == next) {
        let bytes = &message.as_bytes()[at..at + stretch.len()];
        let is_short_prose = bytes.len() < OWN_WORDS && bytes.iter().all(is_prose);
        if is_short_prose && !text::ends_in_quotation(&message[..at]) {
            stretch.fill(false);
        }
        at += stretch.len();
    }
}

/// The value as text, and what is in base64 in it, as a registry's password is.
fn readable_forms(value: &[u8]) -> Vec<String> {
    let encoded = value.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(byte));
    let decoded =
        encoded.filter_map(|word| String::from_utf8(STANDARD_NO_PAD.decode(word).ok()?).ok());
    decoded
        .filter(|bytes| bytes.len() >= WORD)
        .chain([String::from_utf8_lossy(value).into_owned()])
        .collect()
}

impl Redactor {
    /// Adds the config's secrets, from `pending` or from the store.
    pub fn add(&mut self, store: &Store, config: &Config, pending: &Objects) -> Result<()> {
        if config.secrets.is_empty() {
            return Ok(());
        }
        let on_change = config.on_change.values();
        let units =
            on_change.flat_map(|on_change| on_change.restart.iter().chain(&on_change.reload));
        self.public.extend(units.map(ToString::to_string));
        self.public
            .extend(config.units.keys().chain(config.paths.keys()).cloned());
        let mut result = Ok(());
        for entry in config
            .secrets
            .iter()
            .filter_map(|path| config.paths.get(path))
        {
            if let Entry::File { contents, .. } = entry {
                let value = self.values.entry(contents.clone()).or_default();
                result = result.and(
                    store
                        .read(contents, pending)
                        .map(|bytes| *value = bytes.into()),
                );
            }
        }
        result
    }

    pub fn redact(&self, text: &str) -> String {
        if self.values.is_empty() || text.is_empty() {
            return text.to_owned();
        }
        let mut hidden = self.hidden(text.as_bytes());
        show_own_words(&mut hidden, text);
        let (mut redacted, mut was_hidden) = (String::new(), false);
        for (at, character) in text.char_indices() {
            match (std::mem::replace(&mut was_hidden, hidden[at]), hidden[at]) {
                (false, true) => redacted.push_str(REDACTED),
                (true, true) => {}
                (_, false) => redacted.push(character),
            }
        }
        redacted
    }

    fn hidden(&self, text: &[u8]) -> Vec<bool> {
        let mut hidden = vec![false; text.len()];
        let mut places = HashMap::<_, Vec<_>>::new();
        let runs = (RUN..=text.len()).map(|end| end - RUN..end);
        for place in runs.chain(short_words(text)) {
            places.entry(&text[place.clone()]).or_default().push(place);
        }
        for (digest, value) in &self.values {
            let readable = readable_forms(value);
            let encoded = [
                digest.to_string(),
                STANDARD.encode(&**value),
                hex::encode(&**value),
            ];
            let forms = readable.iter().chain(&encoded);
            let runs = forms.flat_map(|form| form.as_bytes().windows(RUN));
            let words = readable.iter().map(String::as_bytes);
            let words = words.flat_map(|form| short_words(form).map(|place| &form[place]));
            for part in runs.chain(words) {
                let found = places.remove(part).into_iter().flatten();
                found.for_each(|place| hidden[place].fill(true));
            }
            // A log that escapes line breaks puts an `n` right before a line.
            let lines = readable.iter().flat_map(|form| form.lines()).map(str::trim);
            let lines = lines.filter(|line| line.len() >= WORD);
            for short in lines.chain(readable.iter().map(|form| form.trim())) {
                if (1..RUN).contains(&short.len()) {
                    mark(&mut hidden, text, short.as_bytes(), true);
                }
            }
        }
        // A line that was cut short may end in too little of a value to be known by.
        for (cut, _) in text
            .windows(3)
            .enumerate()
            .filter(|(_, window)| *window == "…".as_bytes())
        {
            hidden[cut.saturating_sub(RUN)..cut].fill(true);
        }
        for name in &self.public {
            mark(&mut hidden, text, name.as_bytes(), false);
        }
        hidden
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_form_of_a_value_is_left() {
        let docker = br#"{"auths":{"r.example":{"auth":"Ym9iOnBpbjQy"}}}"#;
        let digest = format!("objects/{} is damaged", Digest::of(b"s3cr3t-t0ken\n"));
        #[rustfmt::skip]
        let cases: [(&[u8], &str, &str); 18] = [
            (b"s3cr3t-t0ken\n", "invalid token s3cr3t-t0ken; status=1", "invalid token (redacted); status=1"),
            (b"s3cr3t-t0ken\n", "Authorization: czNjcjN0LXQwa2VuCg==", "Authorization: (redacted)"),
            (b"s3cr3t-t0ken\n", "and so the token is s3c…", "and so the toke(redacted)…"),
            (b"s3cr3t-t0ken\n", &digest, "objects/(redacted) is damaged"),
            (b"USER=bob\nPASSWORD=pin42\n", "login with pin42 refused", "login with (redacted) refused"),
            (b"first line\na!b#c\n", "cannot parse a!b#c", "cannot parse (redacted)"),
            (b"A=1\nPW=\"s3c!r#t\"\n", "pw=s3c!r#t fails", "pw=(redacted) fails"),
            (b"PW=p@ss.1\n", "no login with p@ss.1", "no login with (redacted)"),
            (b"bob\npin42\n", r#"bad login "bob\npin42""#, r#"bad login "bob\n(redacted)""#),
            (b"node-token-1", "cannot read the node's pods", "cannot read the node's pods"),
            (b"node-token-1", "the node says: “bad node-token-1”; see the node", "the node says: “bad (redacted)”; see the node"),
            (b"user: kubelet\n", "kubelet: it failed", "kubelet: it failed"),
            (b"PW=swordfish\n", "it says: “swordfish is wrong”", "it says: “(redacted) is wrong”"),
            (b"x9", "pin x9", "pin (redacted)"),
            (docker, "bob:pin42 is denied", "(redacted) is denied"),
            (b"\xff\xfe\x00\x01\x02\x03", "key fffe00010203", "key (redacted)"),
            (b"exporter-12345678", "unit exporter.service: exporter-12345678", "unit exporter.service: (redacted)"),
            (b"", "nothing to hide", "nothing to hide"),
        ];
        for (value, text, expected) in cases {
            let redactor = Redactor {
                values: [(Digest::of(value), value.to_vec().into())].into(),
                public: ["exporter.service".into()].into(),
            };
            assert_eq!(redactor.redact(text), expected);
        }
    }
}
