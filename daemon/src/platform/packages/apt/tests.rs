//! The fixtures are what apt 2.6 and dpkg 1.21 printed for a small repository of made-up packages.

use std::{fs, process::Output};

use refit_proto::config::Package;

use super::{complaint, dpkg, simulation};
use crate::platform::packages::{Installed, Request, State};

fn fixture(name: &str) -> String {
    fs::read_to_string(format!(
        "{}/tests/fixtures/apt/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

pub(super) fn installed() -> Installed {
    dpkg::parse_installed(
        "amd64",
        &fixture("dpkg-query.txt"),
        &fixture("extended_states"),
    )
}

/// Each word is an entry as `apt-get install` takes it: `NAME`, `NAME=VERSION` or `NAME-`.
fn request(words: &str) -> Request {
    let entry = |word: &str| {
        let (name, version) = word
            .split_once('=')
            .map_or((word, None), |(name, version)| (name, Some(version.into())));
        let package = Package {
            version,
            absent: name.ends_with('-'),
            on_change: None,
        };
        (name.trim_end_matches('-').to_owned(), package)
    };
    Request {
        change: words.split(' ').map(entry).collect(),
        ..Request::default()
    }
}

#[test]
fn the_database_gives_each_package_its_state_and_marks() {
    let installed = installed();
    for (name, version, state, is_held, is_automatic) in [
        ("app", "1.0-1", State::Installed, false, false),
        ("libapp", "1.0-1", State::Installed, false, true),
        ("docs", "2", State::Installed, false, true),
        ("libold:i386", "1.0-1", State::Installed, false, false),
        ("kubelet", "1.33.1-1.1", State::Installed, true, false),
        ("ntp", "1:4.2.8", State::Installed, false, false),
        ("gone", "3", State::Removed, false, false),
        ("half", "1", State::Unfinished, false, false),
    ] {
        let found = &installed.packages[name];
        assert_eq!(
            (
                &*found.version,
                found.state,
                found.is_held,
                found.is_automatic
            ),
            (version, state, is_held, is_automatic),
            "{name}"
        );
    }
    assert_eq!(installed.unfinished(), ["half"]);
    assert_eq!(installed.version("gone"), None);
}

#[test]
fn a_simulation_gives_the_steps_in_order() {
    for (name, expected) in [
        ("app", r#"libapp=2.0-1["libapp"] app=2.0-1[]"#),
        ("chrony", "ntp=[] chrony=4.3-2[]"),
        ("kubeadm", "kubelet=1.34.1-1.1[] kubeadm=1.34.1-1.1[]"),
    ] {
        let steps = simulation::steps(&fixture(&format!("install-{name}.txt")));
        let steps = steps.into_iter().map(|step| {
            format!(
                "{}={}{:?}",
                step.name,
                step.version.unwrap_or_default(),
                step.then_configure
            )
        });
        assert_eq!(steps.collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn steps_that_the_config_does_not_ask_for_are_refused() {
    for (simulated, asked, refusal) in [
        ("app", "app", None),
        ("app", "app=2.0-1", None),
        (
            "app",
            "app libapp-",
            Some("libapp, which the config lists as absent"),
        ),
        (
            "chrony",
            "chrony",
            Some("remove ntp, which the config does not ask for"),
        ),
        ("chrony", "chrony ntp-", None),
        ("kubeadm", "kubeadm", Some("kubelet, which is on hold")),
        ("kubeadm", "kubeadm kubelet=1.34.1-1.1", None),
        (
            "sysvinit-core",
            "sysvinit-core systemd-sysv-",
            Some("which a boot or a rollback needs"),
        ),
        (
            "grub-pc",
            "grub-pc=2.12",
            Some("a boot loader cannot be tried once"),
        ),
        ("awk", "awk", Some("would not install awk itself")),
    ] {
        let steps = simulation::steps(&fixture(&format!("install-{simulated}.txt")));
        let error = simulation::check(&request(asked), &steps, &installed())
            .err()
            .map(|error| error.to_string());
        match (&error, refusal) {
            (Some(error), Some(refusal)) => assert!(error.contains(refusal), "{asked}: {error}"),
            _ => assert_eq!(error.as_deref(), refusal, "{asked}"),
        }
    }
}

#[test]
fn a_failure_names_the_unmet_dependency() {
    let [stdout, stderr] =
        ["stdout", "stderr"].map(|stream| fixture(&format!("install-broken.{stream}")).into());
    let output = Output {
        status: Default::default(),
        stdout,
        stderr,
    };
    assert_eq!(
        complaint(&output),
        "“broken : Depends: nowhere but it is not installable Unable to correct problems, you have held broken packages.”"
    );
}
