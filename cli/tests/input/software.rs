//! Downloads and packages, as `validate`, `render` and `plan` read them.

use refit_proto::{
    api::MachineConfig,
    plan::{Disruption, plan},
    render,
};

use crate::{Repository, assert_refused, assert_says, ignition, machine_config};

const HASH: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

fn download_to(path: &str, entries: &str) -> String {
    let entries = entries.replace("HASH", HASH);
    machine_config(
        "a",
        &format!("files: [{{path: {path}, mode: '0755', download: [{entries}]}}]"),
    )
}

fn download(entries: &str) -> String {
    download_to("/opt/a", entries)
}

fn package(members: &str) -> String {
    machine_config("b", &format!("packages: [{{{members}}}]"))
}

#[test]
#[rustfmt::skip]
fn entries_that_cannot_work_are_refused() {
    let many = (0..1001).map(|number| format!("name: p{number}")).collect::<Vec<_>>().join("}, {");
    for (manifests, words) in [
        (download("{url: 'https://a/b'}"), "sha256sum"),
        (download("{url: 'https://a/b', sha256: abc}"), "not a SHA-256"),
        (download("{url: 'https://a/b', checksum: 'sha256:HASH'}"), "write `sha256`"),
        (download("{url: 'example.com/b', sha256: HASH}"), "not a usable URL"),
        (download("{url: 'https://me:hunter2@a/b', sha256: HASH}"), "give it a `secret`"),
        (download("{url: 'https://a/{{ node.arch }}', sha256: HASH}"), "not expanded"),
        (download("{url: 'https://a/b', sha256: HASH, member: ../x}"), "not a usable member"),
        (download("{url: 'https://a/b', sha256: HASH, arch: x86_64}"), "write amd64"),
        (download("{url: 'https://a/b', sha256: HASH}, {url: 'https://a/c', sha256: HASH}"), "for the same nodes"),
        (download("{image: 'example.com/a:1', member: a}"), "name it by digest"),
        (download("{image: 'example.com/a@sha256:HASH'}"), "a file in the image"),
        (download_to("/etc/systemd/system/a.service", "{url: 'https://a/b', sha256: HASH}"), "cannot be downloaded"),
        (package("name: a=1"), "put the version in `version`"),
        (package("name: --purge"), "no package can have this name"),
        (package("name: telnet-"), "no package can have this name"),
        (package("name: refitd"), "Refit's own package"),
        (package("name: a, version: '1.34.*'"), "not an exact version"),
        (package("name: a, version: '1', absent: true"), "keep one of the two"),
        (package("name: a, state: latest"), "write `version` or `absent: true`"),
        (package("name: a}, {name: a"), "listed twice"),
        (package(&many), "1000"),
    ] {
        let output = Repository::with(manifests).refit("validate -f a.yaml");
        assert_refused(&output, &[words]);
        assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
    }
}

#[test]
fn likely_mistakes_draw_a_warning() {
    let entry = "{url: 'https://a/b.tar.gz', sha256: HASH}";
    let other = machine_config("a", "packages: [{name: a, version: '1'}]");
    for (manifests, words) in [
        (download(entry), "the whole archive"),
        (
            download_to("/usr/bin/a", entry).replace("0755", "0644"),
            "not executable",
        ),
        (
            other + &package("name: a, absent: true"),
            "overrides the package a",
        ),
    ] {
        let output = Repository::with(manifests).refit("validate -f a.yaml");
        assert_says(&output.stderr, &["warning", words]);
    }
}

#[test]
fn one_meaning_has_one_name_and_a_daemon_reads_all_of_it() {
    let rendered = |manifests: String| Repository::with(manifests).render("-f a.yaml");
    let remote = |contents: &str| {
        ignition(
            "a",
            &format!(
                "storage: {{files: [{{path: /opt/a, mode: 0755, contents: {{source: 'https://a/b', {contents}}}}}]}}"
            ),
        )
    };
    let plain = rendered(download(&format!(
        "{{url: 'https://a/b', sha256: {}}}",
        HASH.to_uppercase()
    )));
    assert_eq!(
        plain.0,
        rendered(remote(&format!("verification: {{hash: sha256-{HASH}}}"))).0
    );

    let all = [
        remote(&format!(
            "compression: gzip, verification: {{hash: sha512-{HASH}{HASH}}}"
        )),
        package("name: a, version: '1', onChange: {drain: true}"),
        machine_config("c", "extensions: [usbguard], kernelType: realtime"),
        machine_config(
            "d",
            &format!(
                "kernelType: default, files: [{{path: /opt/b, download: [{{image: 'a:1@sha256:{HASH}', member: /b, secret: {{name: a, key: b}}}}]}}]"
            ),
        ),
    ];
    let repository = Repository::with(all.concat());
    let (config, text) = (
        repository.render("-f a.yaml").1,
        repository.refit("render -f a.yaml").stdout,
    );
    let object: MachineConfig = serde_saphyr::from_str(&text).unwrap();
    assert_eq!(
        render::decode_json(&serde_json::to_value(object).unwrap()).unwrap(),
        config
    );
    assert!(
        config.realtime_kernel
            && config.extensions.contains("usbguard")
            && config.packages.contains_key("a")
    );
    assert_eq!(
        (
            config.downloads().count(),
            config.secrets().count(),
            config.secret_files().count()
        ),
        (2, 1, 0)
    );
}

#[test]
fn each_program_costs_what_it_needs() {
    let config = |manifests: String| Repository::with(manifests).render("-f a.yaml").1;
    let at = |path| download_to(path, "{url: 'https://a/b', sha256: HASH}");
    for (manifests, expected) in [
        (at("/usr/bin/kubelet"), Disruption::Drain),
        (at("/usr/local/bin/containerd"), Disruption::Drain),
        (at("/usr/local/sbin/runc"), Disruption::Restart),
        (at("/opt/cni/bin/bridge"), Disruption::None),
        (at("/usr/bin/kubeadm"), Disruption::None),
        (package("name: nfs-common"), Disruption::None),
        (
            package("name: containerd.io, onChange: {}"),
            Disruption::Drain,
        ),
        (package("name: linux-image-amd64"), Disruption::Reboot),
        (
            machine_config("a", "kernelType: realtime"),
            Disruption::Reboot,
        ),
    ] {
        let found = plan(
            &Default::default(),
            &config(manifests.clone()),
            &Default::default(),
        );
        assert_eq!(found.disruption(), expected, "{manifests}");
    }
    let [old, mirrored] = [
        at("/usr/bin/kubelet"),
        at("/usr/bin/kubelet").replace("//a", "//mirror"),
    ]
    .map(config);
    assert_eq!(
        plan(&old, &mirrored, &Default::default()).disruption(),
        Disruption::None
    );
}
