//! A program's version, found in what the program or its package says.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{major}.{minor}.{patch}")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    /// The first three numbers in the text that dots join.
    pub fn find(text: &str) -> Option<Self> {
        let mut words = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        words.find_map(|word| {
            let mut numbers = word.split('.').map(|number| number.parse().ok());
            Some(Self {
                major: numbers.next()??,
                minor: numbers.next()??,
                patch: numbers.next()??,
            })
        })
    }

    /// The version without its patch level.
    pub fn series(self) -> (u32, u32) {
        (self.major, self.minor)
    }
}

/// A change of a program's version.
#[derive(Clone, Copy, Debug)]
pub struct Upgrade {
    /// `None` if the old program does not run.
    pub before: Option<Version>,
    pub after: Version,
}

impl Upgrade {
    /// Whether the program goes back to an earlier minor version.
    pub fn is_downgrade(self) -> bool {
        self.before
            .is_some_and(|before| before.series() > self.after.series())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_programs_and_packages_say() {
        for (text, expected) in [
            ("Kubernetes v1.30.3\n", Some("1.30.3")),
            (
                "k3s version v1.31.2+k3s1 (6da2)\ngo version go1.22.8",
                Some("1.31.2"),
            ),
            (
                "containerd github.com/containerd/containerd/v2 v2.0.1 88aa",
                Some("2.0.1"),
            ),
            ("1:1.6.20~ds1-1+deb12u3", Some("1.6.20")),
            ("usage: kubelet", None),
        ] {
            assert_eq!(
                Version::find(text)
                    .map(|version| version.to_string())
                    .as_deref(),
                expected
            );
        }
    }
}
