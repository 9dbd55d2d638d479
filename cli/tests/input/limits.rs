//! Input at and past the limits, under a cap on memory and processor time.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};

use super::*;

const MIB: usize = 1 << 20;

/// The caps hold for an unoptimised build. Processor time does not grow with the machine's load.
fn capped(manifests: impl AsRef<[u8]>, args: &str) -> Output {
    let mut command = Command::new("/usr/bin/prlimit");
    command.args([format!("--data={}", 256 * MIB), "--cpu=20".to_owned()]);
    Repository::with(manifests).run(command.arg(program()).args(args.split(' ')))
}

/// A gzip stream of so many MiB of zeros.
fn bomb(name: &str, mebibytes: usize) -> String {
    let mut member = GzEncoder::new(Vec::new(), Compression::best());
    member.write_all(&vec![0; MIB]).unwrap();
    let source = BASE64_STANDARD.encode(member.finish().unwrap().repeat(mebibytes));
    file(
        name,
        &format!("contents: {{compression: gzip, source: 'data:;base64,{source}'}}"),
    )
}

fn many_files(count: usize) -> String {
    let paths: Vec<_> = (0..count).map(|n| format!("/etc/many/{n}")).collect();
    let files: Vec<_> = paths.iter().map(|path| (&**path, "one line\n")).collect();
    common::files("many", &files)
}

fn noise(name: &str, bytes: usize) -> String {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(bytes as u64).fill(&mut noise);
    let source = BASE64_STANDARD.encode(noise);
    file(
        name,
        &format!("contents: {{source: 'data:;base64,{source}'}}"),
    )
    .replace("/etc/a", &format!("/etc/{name}"))
}

#[test]
fn past_a_limit_the_refusal_names_it() {
    let laughs = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
    let chain = (1..100).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1));
    let cases: [(String, &[&str]); _] = [
        ("#".repeat(16 * MIB + 1), &["limit of 16 MiB"]),
        ("[".repeat(65) + &"]".repeat(65), &["depth 64"]),
        ("[".repeat(MIB), &["depth 64"]),
        (
            "{\"a\":".repeat(100_000) + "1" + &"}".repeat(100_000),
            &["depth 64"],
        ),
        ("- ".repeat(100_000), &["depth 64"]),
        (
            "a0: &a0 x\n".to_owned() + &chain.collect::<String>(),
            &["depth 64"],
        ),
        (
            "a0: &a0 x\n".to_owned() + &laughs.collect::<String>(),
            &["aliases", "128 MiB"],
        ),
        (
            kubelet(
                "keys",
                &(0..1001).map(|n| format!("key{n}: 1,")).collect::<String>(),
            ),
            &["limit of 1000 keys"],
        ),
        (
            bomb("bomb", 1024),
            &["MachineConfig/bomb", "limit of 64 MiB"],
        ),
        (
            bomb("first", 33) + &bomb("second", 33),
            &["MachineConfig/second", "limit of 64 MiB"],
        ),
        (many_files(10_001), &["MachineConfig/many", "10,000 paths"]),
        (
            noise("small", 400_000) + &noise("large", 800_000),
            &["1.5 MB", "large (1066 kB), small (533 kB)"],
        ),
    ];
    for (manifests, words) in cases {
        assert_refused(&capped(manifests, "validate -f a.yaml"), words);
    }
    assert_refused(&capped("", "validate -f /dev/zero"), &["limit of 16 MiB"]);
}

#[test]
fn at_the_limits_a_config_renders() {
    for manifests in [
        many_files(10_000),
        bomb("full", 64),
        "[".repeat(64) + &"]".repeat(64),
    ] {
        let output = capped(manifests, "validate -f a.yaml");
        assert_eq!(output.code, 0, "{}", output.stderr);
    }
}

#[test]
fn an_object_too_large_for_plain_kubectl_apply_is_warned_of() {
    let of_size = |size: usize| {
        let contents = format!("contents: {{source: 'data:,{}'}}", "a".repeat(size));
        Repository::with(file("a", &contents)).refit("validate -f . --strict")
    };
    assert_eq!(of_size(255 << 10).code, 0);
    assert_says(&of_size(256 << 10).stderr, &["kubectl apply --server-side"]);
}
