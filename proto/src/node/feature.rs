//! What a daemon can apply, and what a config needs of it.

use crate::config::{Entry, NodeConfig};

/// A part of a config that a daemon may or may not be able to apply.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[non_exhaustive]
#[strum(serialize_all = "kebab-case")]
pub enum Feature {
    /// Files, directories and links.
    Files,
    Units,
    /// SSH keys and password hashes of existing accounts.
    Users,
    KernelArguments,
    /// Blocks, absent files, `onChange` and `spec.units`.
    PlainText,
    /// Entries that leave part of a file or directory as the node has it.
    Attributes,
    /// Drop-ins that are written though they are empty.
    EmptyDropIns,
    /// Users and groups that are created.
    Accounts,
    Secrets,
    Templates,
    Downloads,
    /// Also `extensions` and `kernelType`.
    Packages,
    /// It answers `refit repair`. No config needs this.
    Repair,
}

impl Feature {
    /// Everything that this release can apply.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The name in annotations. It never changes.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// What a daemon must support to apply the whole of `config`.
    pub fn needed_by(config: &NodeConfig) -> Vec<Self> {
        // Spelt out in full, so that a new field does not compile until it has a feature.
        let NodeConfig {
            paths,
            units,
            users,
            kernel_arguments,
            blocks,
            on_change,
            accounts,
            groups,
            packages: _,
            extensions: _,
            realtime_kernel: _,
        } = config;
        let is_plain = !blocks.is_empty()
            || !on_change.is_empty()
            || paths.values().any(|entry| *entry == Entry::Absent)
            || units.values().any(|unit| unit.live);
        let is_partial = |entry: &Entry| matches!(entry, Entry::Attributes(_));
        let used = [
            (Self::Files, !paths.is_empty()),
            (Self::Units, !units.is_empty()),
            (Self::Users, !users.is_empty()),
            (Self::KernelArguments, !kernel_arguments.is_empty()),
            (Self::PlainText, is_plain),
            (Self::Attributes, paths.values().any(is_partial)),
            (
                Self::EmptyDropIns,
                units
                    .values()
                    .flat_map(|unit| unit.drop_ins.values())
                    .any(String::is_empty),
            ),
            (Self::Accounts, !accounts.is_empty() || !groups.is_empty()),
            (Self::Secrets, config.secrets().next().is_some()),
            (Self::Templates, crate::template::any_in(config)),
            (Self::Downloads, config.downloads().next().is_some()),
            (Self::Packages, config.has_packages()),
        ];
        let used = used.into_iter().filter(|(_, used)| *used);
        used.map(|(feature, _)| feature).collect()
    }
}

/// Feature names as an annotation lists them, separated by commas. Names that
/// this release does not know are kept, so that it can still compare what a
/// newer config needs with what a newer daemon supports.
#[derive(Clone, Debug, Default, PartialEq, Eq, derive_more::Display)]
pub struct Features(Box<str>);

impl Features {
    pub fn of(features: &[Feature]) -> Self {
        let names: Vec<_> = features.iter().map(|feature| feature.as_str()).collect();
        Self(names.join(",").into())
    }

    pub fn read(annotation: Option<&str>) -> Self {
        Self(annotation.unwrap_or_default().into())
    }

    /// The names in this list that `supported` lacks.
    pub fn missing_from<'a>(&'a self, supported: &Self) -> impl Iterator<Item = &'a str> {
        self.names()
            .filter(|needed| !supported.names().any(|name| name == *needed))
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.names().any(|name| name == feature.as_str())
    }

    /// Whether this list has every name in `required`.
    pub fn covers(&self, required: &Self) -> bool {
        required.missing_from(self).next().is_none()
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.0.split(',').map(str::trim);
        // Rendered configs of earlier releases have `none` for the empty list.
        names.filter(|name| !["", "none"].contains(name))
    }
}
