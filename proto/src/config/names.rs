//! Paths and unit names that are known to be well formed.

use std::{borrow::Borrow, ops::Deref, str::FromStr};

use serde::{Deserialize, Serialize};

/// Why a text is not a valid path or unit name, with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {problem}")]
pub struct InvalidName {
    text: String,
    problem: &'static str,
}

macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $check:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(derive_more::Display)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                match $check(&text) {
                    Some(problem) => Err(InvalidName { text, problem }),
                    None => Ok(Self(text)),
                }
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                text.to_owned().try_into()
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }
    };
}

checked_string!(
    /// An absolute path below `/`, with no `.`, `..` or empty component.
    HostPath,
    path_problem
);
checked_string!(
    /// The name of a systemd unit, with its type suffix.
    UnitName,
    unit_problem
);

/// Linux's limits on a file name and on a path.
const NAME_MAX: usize = 255;
const PATH_MAX: usize = 4095;

fn path_problem(text: &str) -> Option<&'static str> {
    let Some(relative) = text.strip_prefix('/') else {
        return Some("is not absolute; start it with /");
    };
    let mut parts = relative.split('/');
    if text.chars().any(char::is_control) {
        Some("has a control character; remove it")
    } else if text.len() > PATH_MAX || parts.clone().any(|part| part.len() > NAME_MAX) {
        Some("is too long; Linux allows 255 bytes a name and 4095 a path")
    } else if parts.any(|part| matches!(part, "" | "." | "..")) {
        Some("is not a plain path below /; write it without `.`, `..`, `//` or a final /")
    } else {
        None
    }
}

fn unit_problem(text: &str) -> Option<&'static str> {
    const TYPES: &str = "service socket device mount automount swap target path timer slice scope";
    let allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c);
    let typed = text.rsplit_once('.').is_some_and(|(stem, kind)| {
        !stem.is_empty() && !stem.starts_with('@') && TYPES.split(' ').any(|known| known == kind)
    });
    if !typed {
        Some("is not a unit name; end it in a type such as .service, .timer or .mount")
    } else if text.len() > NAME_MAX || !text.chars().all(allowed) {
        Some("is not a unit name; use at most 255 letters, digits and :-_.\\@")
    } else {
        None
    }
}

impl UnitName {
    /// The name without its type, and the type: `a@b` and `service`.
    pub fn split(&self) -> (&str, &str) {
        self.0.rsplit_once('.').unwrap_or((&self.0, ""))
    }

    /// Whether it is like `a@.service`, of which only instances can run.
    pub fn is_template(&self) -> bool {
        self.split().0.ends_with('@')
    }
}

impl HostPath {
    /// The directory that holds this path, unless that is `/`.
    pub fn parent(&self) -> Option<Self> {
        let (parent, _) = self.0.rsplit_once('/')?;
        (!parent.is_empty()).then(|| Self(parent.to_owned()))
    }

    /// The last component.
    pub fn file_name(&self) -> &str {
        self.0.rsplit_once('/').map_or(&self.0, |(_, name)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_absolute_paths_are_accepted() {
        for bad in ["", "/", "etc", "/etc/", "/a//b", "/a/../b", "/a\nb"] {
            assert!(bad.parse::<HostPath>().is_err(), "{bad:?}");
        }
        let path: HostPath = "/etc/a b".parse().unwrap();
        assert_eq!(path.file_name(), "a b");
        assert_eq!(path.parent().unwrap().parent(), None);
    }

    #[test]
    fn unit_names_need_a_type() {
        for (name, valid) in [
            ("a@.service", true),
            ("-.slice", true),
            ("chronyd", false),
            ("../a.service", false),
        ] {
            assert_eq!(name.parse::<UnitName>().is_ok(), valid, "{name}");
        }
    }
}
