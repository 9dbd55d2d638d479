//! Butane files, and `refit convert`.

use std::os::unix::fs::symlink;

use refit_proto::config::Entry;
use serde_json::json;

use super::{common::butane::*, *};

#[test]
fn a_butane_file_means_what_its_machine_config_does() {
    let repository = repository();
    let (name, config) = repository.render("-f node/all.bu");
    let describe = |(path, entry): (&_, &Entry)| match entry {
        Entry::File { contents, mode, .. } => format!("{path} {mode:o} {}", contents.len()),
        other => format!("{path} {}", json!(other)["target"]),
    };
    let expected = [
        "/etc/inline 600 8",
        "/etc/local 644 1000",
        "/opt/tool/bin/alias \"run\"",
        "/opt/tool/bin/run 755 10",
        "/opt/tool/etc/secret 400 1",
    ];
    assert_eq!(
        config.paths.iter().map(describe).collect::<Vec<_>>(),
        expected
    );
    assert_eq!(config.file("/etc/inline"), Some(&b"100% #1\n"[..]));
    assert_eq!(
        config.units["a.service"].contents.as_deref(),
        Some("[Service]\nExecStart=/bin/true\n\n")
    );
    assert_eq!(
        config.users["core"].ssh_keys,
        [
            "ssh-ed25519 AAAA one",
            "ssh-ed25519 BBBB two",
            "ssh-ed25519 CCCC three"
        ]
    );
    assert_eq!(
        config.users["core"].password_hash.as_deref(),
        Some(&b"$6$salt$hash"[..])
    );
    assert_eq!(config.kernel_arguments[0], "nosmt");

    for format in ["yaml", "json"] {
        let converted = repository.refit(&format!("convert -f node -o {format}"));
        assert_eq!((converted.code, &*converted.stderr), (0, ""));
        assert_says(&converted.stdout, &["3.4.0", "sshAuthorizedKeys", "gzip"]);
        repository.write(&format!("out.{format}"), converted.stdout);
        assert_eq!(repository.render(&format!("-f out.{format}")).0, name);
    }
    assert_eq!(
        repository.render("-f .").0,
        name,
        "a file beside its output"
    );
    repository.write("elsewhere.bu", butane(EVERYTHING));
    assert_eq!(
        repository.render("-f elsewhere.bu --files-dir node").0,
        name
    );
}

#[test]
fn mistakes_are_named_as_the_author_wrote_them() {
    let contents = |members: &str| {
        butane(&format!(
            "storage: {{files: [{{path: /a, contents: {{{members}}}}}]}}"
        ))
    };
    let repository = Repository::new();
    repository.write("private", "not for a pull request");
    repository.write("node/here", "");
    symlink("../private", repository.path().join("node/link")).unwrap();
    let cases: [(String, &[&str]); _] = [
        (
            contents("local: gone"),
            &["a.bu:4", "contents.local", "cannot read gone"],
        ),
        (contents("local: ../private"), &["lies outside"]),
        (contents("local: link"), &["lies outside"]),
        (contents("local: here, inline: a"), &["only one of"]),
        (
            contents("source: 'https://example.com/a'"),
            &["storage.files[0].contents.verification.hash", "remote"],
        ),
        (
            butane("openshift:\n  kernel_type: 64k-pages"),
            &["a.bu:5", "openshift.kernel_type", "no common package"],
        ),
        (
            butane("passwd:\n  users:\n    - name: a\n      home_dir: /a"),
            &["a.bu:7", "passwd.users[0].home_dir"],
        ),
        (
            butane("boot_device: {mirror: {devices: [/dev/sda]}}"),
            &["boot_device"],
        ),
        (
            butane("storge: {files: [{path: /a}]}"),
            &["did you mean storage?"],
        ),
        (butane("").replace("4.18.0", "1.5.0"), &["a.bu:2", "4.8.0"]),
        (
            butane("").replace("variant: openshift", "variant: fcos"),
            &["variant: openshift"],
        ),
        (butane("").replace("io/role", "io/part"), &["role"]),
        (file("plain", ""), &["no Butane file"]),
    ];
    for (text, words) in cases {
        repository.write("node/a.bu", text);
        assert_refused(&repository.refit("convert -f node/a.bu"), words);
    }
}
