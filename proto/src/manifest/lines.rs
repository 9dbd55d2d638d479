//! The line on which each field of a document stands.

/// A tree of the same shape as the document.
#[derive(Clone, Debug, Default)]
pub struct Lines {
    pub line: usize,
    /// Where the text of a `|` scalar begins, whose lines are those of the file.
    pub text: Option<usize>,
    /// Items of a list have no key.
    pub below: Vec<(Box<str>, Lines)>,
}

impl Lines {
    /// The line of a field such as `spec.files[0].mode`, or else of its
    /// nearest ancestor that the document has.
    pub fn find(&self, field: &str) -> usize {
        self.nearest(field).line
    }

    /// The line of the file that is this line of the field's text, as far as that is known.
    pub fn find_in_text(&self, field: &str, line: usize) -> usize {
        let found = self.nearest(field);
        found
            .text
            .map_or(found.line, |first| first + line.saturating_sub(1))
    }

    fn nearest(&self, field: &str) -> &Self {
        self.step(field)
            .map_or(self, |(child, rest)| child.nearest(rest))
    }

    fn step<'a>(&self, field: &'a str) -> Option<(&Self, &'a str)> {
        if let Some(indexed) = field.strip_prefix('[') {
            let (index, rest) = indexed.split_once(']')?;
            return Some((&self.below.get(index.parse::<usize>().ok()?)?.1, rest));
        }
        // Keys may hold dots, so the longest one that fits is taken.
        let field = field.strip_prefix('.').unwrap_or(field);
        let fitting = self.below.iter().filter_map(|(key, child)| {
            let rest = field.strip_prefix(&**key).filter(|_| !key.is_empty())?;
            (rest.is_empty() || rest.starts_with(['.', '['])).then_some((child, rest))
        });
        fitting.rev().min_by_key(|(_, rest)| rest.len())
    }

    /// Takes out the part under `key`.
    pub fn take(&mut self, key: &str) -> Self {
        let found = self.below.iter_mut().rev().find(|(k, _)| **k == *key);
        found
            .map(|(_, part)| std::mem::take(part))
            .unwrap_or_default()
    }
}
