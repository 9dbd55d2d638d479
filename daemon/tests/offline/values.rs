//! Secrets and the node's values, from manifests among the files.

use super::*;

fn secret(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "app"}, "data": data})
}

fn node(name: &str, labels: Value) -> Value {
    let status = json!({"addresses": [{"type": "InternalIP", "address": "192.0.2.7"}]});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

fn with_secret() -> Value {
    machine_config(
        json!({"files": [{"path": "/etc/token", "secret": {"name": "app", "key": "token"}}]}),
    )
}

#[test]
fn a_secret_is_any_bytes_and_its_old_value_leaves_the_store() {
    let root = Root::new();
    root.apply(&json!([
        with_secret(),
        secret(json!({"token": "/wBv\nbGQ="}))
    ]));
    assert_eq!(fs::read(root.path("etc/token")).unwrap(), b"\xff\0old");
    assert_eq!(
        root.path("etc/token").metadata().unwrap().mode() & 0o777,
        0o600
    );

    let mut rotated = secret(json!({"token": "YQ=="}));
    rotated["stringData"] = json!({"token": "new-value"});
    assert!(
        !root
            .apply(&json!([with_secret(), rotated]))
            .contains("new-value")
    );
    let mut all = BTreeMap::new();
    walk(&root.path(""), &mut all);
    let holding = |value: &[u8]| {
        all.values()
            .filter(|(_, contents)| contents == value)
            .count()
    };
    assert_eq!((holding(b"\xff\0old"), holding(b"new-value")), (0, 2));
}

#[test]
fn templates_get_the_values_of_the_node_among_the_files() {
    let root = Root::new();
    root.write("etc/hosts", "127.0.0.1 localhost\n");
    root.write("etc/refit/refitd.toml", "node-name = \"b\"\n");
    let config = machine_config(json!({
        "files": [
            {"path": "/etc/rack", "template": "{{ node.labels.rack }}\n"},
            {"path": "/etc/hosts", "block": "own", "template": "{{ node.address }} {{ node.name }}"},
        ],
        "units": [{"name": "a.service", "template": "[Service]\nExecStart=/bin/echo {{ node.name }}\n"}],
    }));
    root.apply(&json!([
        config,
        node("a", json!({"rack": "1"})),
        node("b", json!({"rack": "2"}))
    ]));
    assert_eq!(root.read("etc/rack"), "2\n");
    assert!(
        root.read("etc/hosts")
            .ends_with("# BEGIN refit own\n192.0.2.7 b\n# END refit own\n")
    );
    assert!(
        root.read("etc/systemd/system/a.service")
            .ends_with("/bin/echo b\n")
    );
}

#[test]
fn what_is_missing_is_named_and_nothing_is_written() {
    let root = Root::new();
    let template = machine_config(
        json!({"files": [{"path": "/etc/rack", "template": "{{ node.labels.rack }}"}]}),
    );
    let unit =
        machine_config(json!({"units": [{"name": "a.service", "template": "{{ node.name }}"}]}));
    let mut encrypted = secret(json!({"token": "ENC[AES256_GCM,data:a]"}));
    encrypted["sops"] = json!({"version": "3"});
    for (manifests, words) in [
        (json!([with_secret()]), "no Secret app"),
        (
            json!([with_secret(), secret(json!({"tokn": "YQ=="}))]),
            "has no key token; add it, or use tokn",
        ),
        (
            json!([with_secret(), secret(json!({"token": "not-base64"}))]),
            "data.token: this is not base64",
        ),
        (
            json!([with_secret(), encrypted]),
            "this Secret is encrypted",
        ),
        (json!([template]), "pass a Node manifest"),
        (
            json!([template, node("a", json!({}))]),
            "the node has no label rack",
        ),
        (
            json!([template, node("a", json!({"rack": 7}))]),
            "metadata.labels.rack",
        ),
        (
            json!([unit, node("a", json!({}))]),
            "with this node's values",
        ),
    ] {
        let error = fails(&mut root.applying(&manifests));
        assert!(
            error.contains(words) && !error.contains("not-base64"),
            "{error}"
        );
        assert!(!root.path("var").exists());
    }
}
