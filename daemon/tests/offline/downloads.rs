//! Downloads from servers on the loopback interface.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use flate2::{Compression, write::GzEncoder};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};
use sha2::{Digest, Sha256, Sha512};
use tar::{EntryType, Header};

use crate::{Root, config, fails, machine_config, succeeds};

struct Server {
    base: String,
    /// By path, whole responses.
    responses: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (responses, requests) = <(Arc<Mutex<BTreeMap<_, _>>>, Arc<Mutex<Vec<_>>>)>::default();
        let server = Self {
            base: format!("http://{}", listener.local_addr().unwrap()),
            responses: responses.clone(),
            requests: requests.clone(),
        };
        std::thread::spawn(move || {
            for mut caller in listener.incoming().flatten() {
                let lines = BufReader::new(&caller).lines().map_while(Result::ok);
                let head = lines
                    .take_while(|line| !line.is_empty())
                    .collect::<Vec<_>>()
                    .join("\n");
                let response = responses
                    .lock()
                    .unwrap()
                    .get(head.split(' ').nth(1).unwrap())
                    .cloned();
                requests.lock().unwrap().push(head);
                caller
                    .write_all(&response.unwrap_or(b"HTTP/1.0 404 No\r\n\r\n".into()))
                    .ok();
            }
        });
        server
    }

    fn answer(&self, path: &str, head: &str, body: &[u8]) -> String {
        let response = [format!("HTTP/1.0 {head}\r\n\r\n").as_bytes(), body].concat();
        self.responses.lock().unwrap().insert(path.into(), response);
        format!("{}{path}", self.base)
    }

    fn publish(&self, body: &[u8]) -> Value {
        let sha256 = hex::encode(Sha256::digest(body));
        let head = format!("200 OK\r\nContent-Length: {}", body.len());
        json!({"url": self.answer(&format!("/{sha256}"), &head, body), "sha256": sha256})
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// Each entry is a name, a kind, the size that it claims, and its contents.
fn tar(entries: &[(&str, EntryType, u64, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, kind, size, contents) in entries {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name("/etc/shadow").unwrap();
        header.set_entry_type(*kind);
        header.set_size(*size);
        header.set_cksum();
        archive.append(&header, contents.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn with(mut download: Value, key: &str, value: impl Into<Value>) -> Value {
    download[key] = value.into();
    download
}

fn file(path: &str, download: Value) -> Value {
    json!({"path": path, "download": [download]})
}

fn stored(root: &Root) -> Vec<String> {
    let objects = std::fs::read_dir(root.path("var/lib/refit/objects")).unwrap();
    let texts = objects.map(|entry| {
        String::from_utf8_lossy(&std::fs::read(entry.unwrap().path()).unwrap()).into_owned()
    });
    let mut texts: Vec<_> = texts.filter(|text| !text.starts_with('{')).collect();
    texts.sort();
    texts
}

#[test]
fn an_archive_is_fetched_once_and_only_what_a_config_needs_stays() {
    let plain = tar(&[
        ("./bin/a", EntryType::Regular, 1, "a"),
        ("bin/b", EntryType::Regular, 1, "b"),
    ]);
    // As with zstd:chunked: a frame for each file, and frames to skip.
    let frames: Vec<_> = plain
        .chunks(1024)
        .map(|chunk| compress_to_vec(chunk, CompressionLevel::Fastest))
        .collect();
    for archive in [
        gzip(&plain),
        frames.join(&b"\x50\x2a\x4d\x18\x01\0\0\0x"[..]),
        plain,
    ] {
        let (root, server) = (Root::new(), Server::start());
        let member = |name: &str| {
            file(
                &format!("/opt/{name}"),
                with(server.publish(&archive), "member", format!("/bin/{name}")),
            )
        };
        root.apply(&machine_config(
            json!({"files": [member("a"), member("b")]}),
        ));
        assert_eq!([root.read("opt/a"), root.read("opt/b")], ["a", "b"]);
        assert_eq!(stored(&root), ["a", "b"]);

        root.write("opt/a", "drifted");
        root.apply(&machine_config(json!({"files": [member("a")]})));
        assert_eq!(
            (root.read("opt/a"), stored(&root), server.requests().len()),
            ("a".into(), vec!["a".into()], 1)
        );
    }
}

#[test]
fn a_bad_download_is_refused_with_the_tree_untouched() {
    let (root, server) = (Root::new(), Server::start());
    let member = |entries: &[_]| with(server.publish(&gzip(&tar(entries))), "member", "bin/a");
    let from = |url: String| with(server.publish(b"a"), "url", url);
    for (download, words) in [
        (
            from(server.answer("/other", "200 OK", b"b")),
            "its hash is sha256-3e23e8160039594a",
        ),
        (from(format!("{}/missing", server.base)), "404 Not Found"),
        (
            from(server.answer("/busy", "503 No", b"")),
            "503 Service Unavailable",
        ),
        (
            from(server.answer("/cut", "200 OK\r\nContent-Length: 9", b"a")),
            "the transfer broke off",
        ),
        (
            from(server.answer("/huge", "200 OK\r\nContent-Length: 4294967297", b"")),
            "limit of 4 GiB",
        ),
        (
            from(server.answer("/loop", "302 Found\r\nLocation: loop", b"")),
            "redirects more than",
        ),
        (
            with(server.publish(b"a"), "arch", "s390x"),
            "has no download for this node",
        ),
        (
            with(server.publish(&[b'x'; 600]), "member", "a"),
            "not a tar archive",
        ),
        (
            member(&[("v1/bin/a", EntryType::Regular, 1, "a")]),
            "no bin/a; did you mean v1/bin/a?",
        ),
        (
            member(&[("bin/a", EntryType::Regular, 5 << 30, "")]),
            "limit of 4 GiB",
        ),
        (
            member(&[("bin/a", EntryType::Regular, 9000, "a")]),
            "ends within bin/a",
        ),
        (
            member(&[
                ("bin/a", EntryType::Regular, 1, "a"),
                ("../x", EntryType::Regular, 1, "x"),
            ]),
            "../x leads out of the archive",
        ),
        (
            member(&[("bin/a", EntryType::Symlink, 0, "")]),
            "is a link to /etc/shadow",
        ),
        (
            member(&[("bin/a", EntryType::Link, 0, "")]),
            "is a link to /etc/shadow",
        ),
        (
            member(&[("bin/a", EntryType::Directory, 0, "")]),
            "not a regular file",
        ),
    ] {
        let before = root.snapshot();
        let files = [
            json!({"path": "/etc/other", "text": ""}),
            file("/opt/a", download),
        ];
        let error = fails(&mut root.applying(&machine_config(json!({"files": files}))));
        assert!(
            error.contains(words) && error.contains("/opt/a"),
            "{words}: {error}"
        );
        assert_eq!(
            (root.snapshot(), stored(&root)),
            (before, Vec::new()),
            "{words}"
        );
    }
}

#[test]
fn credentials_go_to_the_first_server_alone() {
    let (root, [first, second]) = (Root::new(), [Server::start(), Server::start()]);
    let download = second.publish(b"a");
    first.answer(
        "/moved",
        &format!(
            "302 Found\r\nLocation: {}",
            download["url"].as_str().unwrap()
        ),
        b"",
    );
    let download = with(
        download,
        "url",
        first.answer("/a", "301 Moved\r\nLocation: /moved", b""),
    );
    let download = with(
        download,
        "secret",
        json!({"name": "login", "key": "header"}),
    );
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"header": "Bearer hunter2\n"}});
    let items = [
        machine_config(json!({"files": [file("/opt/a", download)]})),
        secret,
    ];
    root.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
    assert_eq!(root.read("opt/a"), "a");
    let sent = |server: Server| {
        server
            .requests()
            .iter()
            .filter(|request| request.contains("Bearer hunter2"))
            .count()
    };
    assert_eq!([sent(first), sent(second)], [2, 0]);
}

#[test]
fn ignition_s_remote_source_has_its_headers_compression_and_hash() {
    let (root, server) = (Root::new(), Server::start());
    let contents = json!({
        "source": server.answer("/a.gz", "200 OK", &gzip(b"a")),
        "compression": "gzip",
        "httpHeaders": [{"name": "X-Flavour", "value": "plain"}],
        "verification": {"hash": format!("sha512-{}", hex::encode(Sha512::digest(b"a")))},
    });
    let manifest =
        config(json!({"storage": {"files": [{"path": "/opt/a", "contents": contents}]}}));
    let preview = succeeds(root.applying(&manifest).arg("--dry-run"));
    assert!(
        preview.contains("/opt/a from http://") && server.requests().is_empty(),
        "{preview}"
    );
    root.apply(&manifest);
    assert_eq!(root.read("opt/a"), "a");
    assert!(server.requests()[0].contains("x-flavour: plain"));
}

#[test]
fn packages_wait_for_a_running_node() {
    let root = Root::new();
    let output = root
        .applying(&machine_config(
            json!({"packages": [{"name": "nfs-common"}]}),
        ))
        .output()
        .unwrap();
    assert!(
        output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("only on a running node"),
        "{output:?}"
    );
}
