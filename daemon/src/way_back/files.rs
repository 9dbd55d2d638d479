//! What a path gets when its entry leaves the config.

use super::Leaving;
use crate::{disk::Item, platform::packages::Listed, store::ManagedPath};

/// The MD5 sums that tell whose file a path has. `None` stands for no regular file.
#[derive(Clone, Copy, Debug)]
pub struct Checksums<'a> {
    /// What the installed package has for the path.
    pub listed: Option<&'a Listed>,
    /// What the package had for the path when Refit took it.
    pub listed_when_taken: Option<&'a str>,
    pub original: Option<&'a str>,
    pub live: Option<&'a str>,
    /// Whether the path is still as Refit left it.
    pub is_untouched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gets {
    Original,
    /// The file of the package's present version.
    PackagedFile,
    Nothing,
}

/// The path gets what its package would have left there, had Refit never taken it.
pub fn on_drop(sums: Checksums) -> Gets {
    let was_unedited = sums.original == sums.listed_when_taken;
    let Some(listed) = sums.listed else {
        let left_with_its_package = was_unedited && !sums.is_untouched && sums.live.is_none();
        return if left_with_its_package {
            Gets::Nothing
        } else {
            Gets::Original
        };
    };
    let present = Some(&*listed.checksum);
    if sums.original == present {
        Gets::Original
    } else if sums.live == present && !sums.is_untouched {
        Gets::PackagedFile
    } else if sums.listed_when_taken == present || listed.is_config && !was_unedited {
        Gets::Original
    } else {
        Gets::PackagedFile
    }
}

/// The version that a program such as the kubelet is left at. `None` is the original.
pub fn program_on_drop<'a>(
    managed: &'a ManagedPath,
    live: &'a Item,
    leaving: Leaving,
) -> Option<&'a Item> {
    match leaving {
        Leaving::Dropped => Some(live),
        Leaving::Unfinished | Leaving::Undone => {
            leaving.earlier(managed.previous.as_ref(), Some(&managed.wanted))
        }
        Leaving::FailedBoot => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{Gets::*, *};

    #[test]
    fn a_path_gets_what_its_package_would_have_left_there() {
        let sum = |text: &'static str| Some(text).filter(|text| !text.is_empty());
        #[rustfmt::skip]
        let cases = [
            // Listed now, is a config file, listed when taken, original, live.
            ("", false, "", "own", "ours", Original),
            ("v1", true, "v1", "v1", "ours", Original),
            ("v2", true, "v1", "v1", "ours", PackagedFile),
            ("v2", true, "v1", "edited", "ours", Original),
            ("v2", true, "v1", "edited", "v2", PackagedFile),
            ("v2", true, "v1", "", "ours", Original),
            ("v1", true, "", "", "ours", PackagedFile),
            ("v1", true, "", "own", "ours", Original),
            ("v1", false, "v1", "edited", "ours", Original),
            ("v2", false, "v1", "edited", "ours", PackagedFile),
            ("v2", false, "v1", "v1", "v2", PackagedFile),
            ("", false, "v1", "v1", "", Nothing),
            ("", false, "v1", "edited", "", Original),
        ];
        for case @ (now, is_config, then, original, live, expected) in cases {
            let listed = sum(now).map(|checksum| Listed {
                package: None,
                checksum: checksum.into(),
                is_config,
            });
            let sums = Checksums {
                listed: listed.as_ref(),
                listed_when_taken: sum(then),
                original: sum(original),
                live: sum(live),
                is_untouched: live == "ours",
            };
            assert_eq!(on_drop(sums), expected, "{case:?}");
        }
    }
}
