//! Upstream's `extensions` and `kernelType`, as the packages of this distribution. Pure.

use std::collections::BTreeSet;

use refit_proto::config::{EXTENSIONS, KERNEL_FLAVOUR};

use crate::platform::os::Os;

pub struct Distribution<'a> {
    pub os: Os,
    /// As dpkg names it.
    pub architecture: &'a str,
    pub kernel_release: &'a str,
}

impl Distribution<'_> {
    /// `cloud-amd64` of `6.1.0-18-cloud-amd64`, and `generic` of `6.8.0-45-generic`.
    fn running_flavour(&self) -> String {
        let parts = self.kernel_release.split('-');
        let words = parts.skip_while(|part| part.starts_with(|c: char| c.is_ascii_digit()));
        words.collect::<Vec<_>>().join("-")
    }

    fn realtime_flavour(&self) -> String {
        if self.os.is("ubuntu") {
            "realtime".to_owned()
        } else {
            format!("rt-{}", self.architecture)
        }
    }

    pub fn packages(&self, extensions: &BTreeSet<String>, realtime_kernel: bool) -> Vec<String> {
        let realtime = realtime_kernel.then(|| self.realtime_flavour());
        let flavour = realtime.clone().unwrap_or_else(|| self.running_flavour());
        let asked = EXTENSIONS
            .iter()
            .filter(|(name, _)| extensions.contains(*name));
        let names = asked.flat_map(|(_, packages)| *packages);
        let names = names.map(|name| name.replace(KERNEL_FLAVOUR, &flavour));
        names
            .chain(realtime.map(|kind| format!("linux-image-{kind}")))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_follow_the_kernel_that_the_node_will_run() {
        for (os_release, kernel_release, realtime_kernel, expected) in [
            (
                "ID=debian",
                "6.1.0-18-cloud-amd64",
                false,
                "linux-headers-cloud-amd64",
            ),
            (
                "ID=debian",
                "6.12.43+deb13-amd64",
                true,
                "linux-headers-rt-amd64 linux-image-rt-amd64",
            ),
            (
                "ID=ubuntu",
                "6.8.0-45-generic",
                false,
                "linux-headers-generic",
            ),
            (
                "ID=ubuntu",
                "6.8.0-45-generic",
                true,
                "linux-headers-realtime linux-image-realtime",
            ),
        ] {
            let node = Distribution {
                os: Os::parse(os_release),
                architecture: "amd64",
                kernel_release,
            };
            assert_eq!(
                node.packages(&["kernel-devel".into()].into(), realtime_kernel)
                    .join(" "),
                expected
            );
        }
    }
}
