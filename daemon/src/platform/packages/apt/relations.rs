//! What a package needs, excludes and provides. This only checks a set of packages: choosing them is apt's work.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

use debversion::Version;

fn compare(version: &str, other: &str) -> Option<Ordering> {
    Some(version.parse::<Version>().ok()?.cmp(&other.parse().ok()?))
}

pub fn is_older(version: &str, other: &str) -> bool {
    compare(version, other) == Some(Ordering::Less)
}

/// A name with an optional operator and version, such as `libc6 (>= 2.36)`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Relation {
    name: String,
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
    needs: Vec<Vec<Relation>>,
    excludes: Vec<Relation>,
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
    fn offered_names(&self) -> impl Iterator<Item = &str> {
        self.provides
            .iter()
            .map(|provided| &*provided.name)
            .chain([&*self.package])
    }

    fn meets(&self, relation: &Relation) -> bool {
        relation.accepts(&self.package, Some(&self.version))
            || self.provides.iter().any(|provided| {
                let version = provided.constraint.as_ref().map(|(_, version)| &**version);
                relation.accepts(&provided.name, version)
            })
    }
}

/// The packages of `back` that must stay as they are, for every dependency to hold that holds now.
/// In `back`, `None` is a removal.
pub fn needed(
    installed: &BTreeMap<String, Relations>,
    mut back: BTreeMap<String, Option<Relations>>,
) -> BTreeSet<String> {
    let mut needed = BTreeSet::new();
    while let Some(name) = first_breaking_change(installed, &back) {
        back.remove(&name);
        needed.insert(name);
    }
    needed
}

fn first_breaking_change<'a>(
    installed: &'a BTreeMap<String, Relations>,
    back: &'a BTreeMap<String, Option<Relations>>,
) -> Option<String> {
    let unchanged = installed
        .iter()
        .filter(|(name, _)| !back.contains_key(*name));
    let changed = back
        .iter()
        .filter_map(|(name, package)| Some((name, package.as_ref()?)));
    let after: Vec<_> = changed.chain(unchanged).collect();
    let mut offering = BTreeMap::<&str, Vec<_>>::new();
    for &(name, package) in &after {
        for offered in package.offered_names() {
            offering.entry(offered).or_default().push((name, package));
        }
    }
    let if_changed = |name: &'_ String| back.contains_key(name).then(|| name.clone());
    after.iter().find_map(|&(name, package)| {
        let meeting = |relation: &'a Relation| {
            let candidates = offering.get(&*relation.name).into_iter().flatten();
            candidates
                .filter(move |(_, other)| other.meets(relation))
                .map(|(other, _)| *other)
        };
        let mut unmet = package
            .needs
            .iter()
            .filter(|any| any.iter().flat_map(meeting).next().is_none());
        let of_dependency = unmet.find_map(|any| {
            let meets_dependency = |other: &&String| {
                installed
                    .get(*other)
                    .is_some_and(|now| any.iter().any(|relation| now.meets(relation)))
            };
            back.keys()
                .find(meets_dependency)
                .cloned()
                .or_else(|| if_changed(name))
        });
        of_dependency.or_else(|| {
            let mut excluded = package.excludes.iter().flat_map(meeting);
            excluded.find_map(|other| {
                if_changed(name)
                    .or(if_changed(other))
                    .filter(|_| other != name)
            })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each package is its name, version, dependencies, conflicts and what it provides. A name alone is a removal.
    fn staying(installed: &[&str], back: &[&str]) -> String {
        let parse = |text: &&str| {
            let (name, rest) = text.split_once(';').unwrap_or((text, ""));
            let line = format!("{name};all;{rest};;;").replace(';', "\t");
            (
                name.to_owned(),
                Relations::parse(&line).filter(|_| !rest.is_empty()),
            )
        };
        let installed = installed
            .iter()
            .map(parse)
            .map(|(name, package)| (name, package.unwrap()));
        let names: Vec<_> = needed(&installed.collect(), back.iter().map(parse).collect())
            .into_iter()
            .collect();
        names.join(" ")
    }

    #[test]
    fn what_another_package_needs_stays() {
        let pair = ["app;2;lib (= 2)", "lib;2"];
        let back = ["app;1;lib (= 1)", "lib;1"];
        assert_eq!(staying(&pair, &back), "");
        assert_eq!(
            staying(&[pair[0], pair[1], "tool;1;lib:any (>= 2~rc1)"], &back),
            "app lib"
        );
        assert_eq!(
            staying(&[pair[0], pair[1], "tool;1;app"], &["app", "lib"]),
            "app lib"
        );
        assert_eq!(staying(&["a;1", "b;1", "tool;1;a | b"], &["a"]), "");
        assert_eq!(
            staying(&["mta;1;;mail;mail", "tool;1;mail"], &["mta"]),
            "mta"
        );
        assert_eq!(staying(&["lib;2", "tool;1;;lib (<< 2)"], &["lib;1"]), "lib");
        assert_eq!(staying(&["lib;2", "broken;1;missing"], &["lib;1"]), "");
    }
}
