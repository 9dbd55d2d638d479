//! Only `platform/` and the stored format may name a package manager, a distribution or a runtime.

#![cfg(test)]

use std::{
    fs,
    path::{Path, PathBuf},
};

const NAMES: &str = "apt dpkg deb debian ubuntu dnf rpm yum zypper rhel fedora suse \
    kubeadm k3s rke2 rancher k0s eks containerd crio runc crun dockerd";

fn sources(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                sources(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// The names among the words of a line. `AptCache` and `apt_cache` have the word `apt`.
fn names_in(line: &str) -> Vec<&'static str> {
    let mut spaced = String::new();
    for (previous, next) in format!(" {line}").chars().zip(line.chars()) {
        spaced.extend((previous.is_lowercase() && next.is_uppercase()).then_some(' '));
        spaced.push(next.to_ascii_lowercase());
    }
    let spaced = spaced.replace("cri-o", "crio");
    let words: Vec<_> = spaced.split(|c: char| !c.is_alphanumeric()).collect();
    NAMES
        .split_whitespace()
        .filter(|name| words.contains(name))
        .collect()
}

#[test]
fn a_name_is_found_in_any_spelling() {
    assert_eq!(
        names_in("let apt_cache = KubeadmFiles::of(\"CRI-O\");"),
        ["apt", "kubeadm", "crio"]
    );
    assert_eq!(names_in("adapt the debug output"), [""; 0]);
}

#[test]
fn only_the_platform_names_a_platform() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut read, mut found) = (0, Vec::new());
    for path in sources(&root) {
        let name = path.strip_prefix(&root).unwrap();
        let is_test = name.with_extension("").iter().any(|part| part == "tests");
        if is_test || name.starts_with("platform") || name.starts_with("store") {
            continue;
        }
        read += 1;
        let text = fs::read_to_string(&path).unwrap();
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for (number, line) in (1..).zip(product.lines()) {
            found.extend(
                names_in(line)
                    .iter()
                    .map(|word| format!("{}:{number} names {word}", name.display())),
            );
        }
    }
    assert!(read > 100, "only {read} files were read");
    assert!(
        found.is_empty(),
        "move these into platform/:\n{}",
        found.join("\n")
    );
}
