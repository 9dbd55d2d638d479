//! What a package needs, excludes and provides. This only checks a set of packages: choosing them is apt's work.

use std::cmp::Ordering;

use debversion::Version;

fn compare(version: &str, other: &str) -> Option<Ordering> {
    Some(version.parse::<Version>().ok()?.cmp(&other.parse().ok()?))
}

pub fn is_older(version: &str, other: &str) -> bool {
    compare(version, other) == Some(Ordering::Less)
}

/// A name with an optional operator and version, such as `libc6 (>= 2.36)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    pub name: String,
    constraint: Option<(String, String)>,
}

impl Relation {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split([' ', '(', ')']).filter(|word| !word.is_empty());
        let name = words.next()?.split(':').next()?.to_owned();
        let constraint = words
            .next()
            .map(str::to_owned)
            .zip(words.next().map(str::to_owned));
        Some(Self { name, constraint })
    }

    fn accepts(&self, name: &str, version: Option<&str>) -> bool {
        name == self.name
            && self.constraint.as_ref().is_none_or(|(operator, bound)| {
                match version.and_then(|version| compare(version, bound)) {
                    Some(Ordering::Less) => operator.contains('<'),
                    Some(Ordering::Equal) => operator.contains('='),
                    Some(Ordering::Greater) => operator.contains('>'),
                    None => false,
                }
            })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relations {
    pub package: String,
    pub architecture: String,
    version: String,
    /// One relation of each list must be met.
    pub needs: Vec<Vec<Relation>>,
    pub excludes: Vec<Relation>,
    provides: Vec<Relation>,
}

impl Relations {
    /// The option with which `dpkg-query --show` and `dpkg-deb --show` print what [`Self::parse`] reads.
    pub const FORMAT: &str = "--showformat=${Package}\t${Architecture}\t${Version}\t${Pre-Depends},${Depends}\t${Breaks},${Conflicts}\t${Provides}\n";

    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.trim_end_matches('\n').split('\t');
        let list = |text: &str, separator| -> Vec<_> {
            text.split(separator).filter_map(Relation::parse).collect()
        };
        Some(Self {
            package: fields.next()?.to_owned(),
            architecture: fields.next()?.to_owned(),
            version: fields.next()?.to_owned(),
            needs: fields
                .next()?
                .split(',')
                .map(|any| list(any, '|'))
                .filter(|any| !any.is_empty())
                .collect(),
            excludes: list(fields.next()?, ','),
            provides: list(fields.next()?, ','),
        })
    }

    /// The package's own name, and the virtual names that it provides.
    pub fn offered_names(&self) -> impl Iterator<Item = &str> {
        self.provides
            .iter()
            .map(|provided| &*provided.name)
            .chain([&*self.package])
    }

    pub fn meets(&self, relation: &Relation) -> bool {
        relation.accepts(&self.package, Some(&self.version))
            || self.provides.iter().any(|provided| {
                let version = provided.constraint.as_ref().map(|(_, version)| &**version);
                relation.accepts(&provided.name, version)
            })
    }
}
