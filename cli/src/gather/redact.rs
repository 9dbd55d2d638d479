//! Takes out of an object what must not go into a bug report.

use refit_proto::{api::names, node::keys};
use serde_json::Value;

const REDACTED: &str = "(redacted)";

/// In a MachineConfig only the text under these keys is kept, so that
/// contents under a misspelt or misplaced key stay out too.
const MACHINE_CONFIG_KEYS: &[&str] = &[
    "version",
    "path",
    "name",
    "compression",
    "mode",
    "target",
    "block",
    "user",
    "group",
    "restart",
    "reload",
];
/// In any kind, the text under a key that ends so, in any letter case.
const SECRET_ENDINGS: &[&str] = &[
    "password",
    "passwordhash",
    "token",
    "secret",
    "privatekey",
    "contents",
    "header",
    "headers",
    "bundle",
];
/// Tools keep whole copies of an object in its annotations, some of them
/// compressed. No such copy is as short as this.
const ANNOTATION_LIMIT: usize = 100;

/// Whether objects of this resource are nothing but credentials.
pub fn is_secret(resource: &str) -> bool {
    resource.ends_with("secrets") || resource.ends_with("tokens")
}

/// Leaves the object's shape, and hides file contents and credentials.
pub fn object(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    let annotations = object.pointer_mut("/metadata/annotations");
    for (key, value) in annotations
        .and_then(Value::as_object_mut)
        .into_iter()
        .flatten()
    {
        let ours = keys::DAEMON
            .iter()
            .chain(keys::AGENT)
            .any(|k| k.name == key);
        let text = value.as_str().unwrap_or_default();
        // The hash of one short file would let a reader test guesses at its contents.
        // A template's values can be annotations of any length.
        let is_telling = [names::PARTS_ANNOTATION, keys::TEMPLATE_VALUES].contains(&&**key);
        if is_telling || (!ours && (text.len() > ANNOTATION_LIMIT || text.contains('{'))) {
            hide(value, &[]);
        }
    }

    let group = object["apiVersion"]
        .as_str()
        .and_then(|v| v.split('/').next());
    let (fields, kept): (&[&str], _) = match (group, object["kind"].as_str()) {
        (Some(names::GROUP), Some("MachineConfig")) => (
            &["/spec/config", "/spec/files", "/spec/units"],
            MACHINE_CONFIG_KEYS,
        ),
        (Some(names::GROUP), Some("SourceRevision")) => (&["/spec/contents"], &[]),
        // A revision is a hash of one source, against which a reader could test guesses.
        (Some(names::GROUP), Some("MachineConfigPoolHistory")) => (
            &["/spec"],
            &[
                "time", "source", "action", "by", "target", "result", "message",
            ],
        ),
        (_, Some("ConfigMap" | "Secret")) => (&["/data", "/binaryData", "/stringData"], &[]),
        _ => (&[], &[]),
    };
    for field in fields {
        if let Some(value) = object.pointer_mut(field) {
            hide(value, kept);
        }
    }
    scrub(object);
}

/// Hides all text but what stands directly under one of the `kept` keys.
fn hide(value: &mut Value, kept: &[&str]) {
    match value {
        Value::String(text) if !text.is_empty() => REDACTED.clone_into(text),
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, kept)),
        Value::Object(fields) => {
            for (key, value) in fields {
                let is_names = matches!(&**key, "restart" | "reload")
                    && value
                        .as_array()
                        .is_some_and(|all| all.iter().all(Value::is_string));
                if !((value.is_string() || is_names) && kept.contains(&key.as_str())) {
                    hide(value, kept);
                }
            }
        }
        _ => {}
    }
}

/// What holds for every kind, other operators' included.
fn scrub(value: &mut Value) {
    match value {
        Value::String(found) if found.contains("PRIVATE KEY") => hide(value, &[]),
        Value::String(found) => *found = text(found),
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => {
            for (key, value) in fields {
                let key = key.to_ascii_lowercase();
                if key == "env" {
                    hide(value, &["name", "fieldPath", "apiVersion", "key"]);
                } else if SECRET_ENDINGS.iter().any(|ending| key.ends_with(ending)) {
                    hide(value, &["name", "secretName", "compression", "path"]);
                } else {
                    scrub(value);
                }
            }
        }
        _ => {}
    }
}

/// Hides the user and password of every URL, and of a proxy that is given with no scheme.
pub fn text(text: &str) -> String {
    let mut parts = text.split("://");
    let mut out = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find(|c: char| c == '/' || c.is_whitespace());
        let authority = &part[..end.unwrap_or(part.len())];
        out += "://";
        match authority.rfind('@') {
            Some(at) => out.extend([REDACTED, &part[at..]]),
            None => out += part,
        }
    }
    let words = out.split_inclusive(|c: char| c.is_whitespace() || c == '"');
    words.map(without_login).collect()
}

/// For `user:password@host`, or an assignment of that. An image's `name:tag@sha256:…` stays.
fn without_login(word: &str) -> String {
    let found = word.rsplit_once('@').and_then(|(login, host)| {
        let (user, _) = login.split_once(':')?;
        let key = &user[..user.rfind('=').map_or(0, |at| at + 1)];
        (!login.ends_with(REDACTED) && !login.contains("://") && !host.starts_with("sha256:"))
            .then(|| format!("{key}{REDACTED}@{host}"))
    });
    found.unwrap_or_else(|| word.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redacted(mut value: Value) -> String {
        object(&mut value);
        value.to_string()
    }

    #[test]
    fn a_machine_config_keeps_its_outline_only() {
        let text = redacted(json!({
            "apiVersion": "machineconfiguration.openshift.io/v1",
            "kind": "MachineConfig",
            "metadata": {"annotations": {
                "kubectl.kubernetes.io/last-applied-configuration": "{\"a\":\"HIDDEN\"}",
                "packed": "HIDDEN".repeat(30),
                "owner": "team-a",
            }},
            "spec": {"kernelArguments": ["nosmt"],
            "files": [{"path": "/etc/c", "block": "lines", "text": "HIDDEN", "onChange": {"reload": ["c.service"]}}],
            "units": [{"name": "b.service", "text": "HIDDEN"}],
            "config": {
                "storage": {"files": [
                    {"path": "/etc/a", "mode": 420, "contents": {"source": "data:,HIDDEN"}},
                    {"path": "/etc/b", "contnets": {"inline": "HIDDEN"}},
                    {"path": "/etc/d", "target": ["HIDDEN"]},
                ]},
                "Systemd": {"units": [{"name": "a.service", "Contents": "HIDDEN"}]},
                "passwd": {"users": [{"passwordHash": "HIDDEN", "sshAuthorizedKeys": ["HIDDEN"]}]},
            }},
        }));
        assert!(!text.contains("HIDDEN"), "{text}");
        for kept in [
            "/etc/a",
            "420",
            "a.service",
            "nosmt",
            "team-a",
            "lines",
            "c.service",
        ] {
            assert!(text.contains(kept), "{kept} in {text}");
        }
    }

    #[test]
    fn other_kinds_lose_their_credentials() {
        for value in [
            json!({"kind": "ConfigMap", "data": {"name": "HIDDEN"}}),
            json!({"spec": {"proxy": {"httpProxy": "http://me:HIDDEN@@proxy:3128/"}}}),
            json!({"spec": {"proxy": {"httpProxy": "me:HIDDEN=@@proxy:3128"}}}),
            json!({"spec": {"additionalTrustBundle": "HIDDEN"}}),
            json!({"spec": {"kubeletConfig": {"staticPodURLHeader": {"a": ["HIDDEN"]}}}}),
            json!({"spec": {"containers": [{"env": [{"name": "A", "value": "HIDDEN"}]}]}}),
            json!({"spec": {"tls": {"key": "-----BEGIN PRIVATE KEY-----HIDDEN"}}}),
        ] {
            let text = redacted(value);
            assert!(
                !text.contains("HIDDEN") && text.contains(REDACTED),
                "{text}"
            );
        }
    }

    #[test]
    fn a_nodes_reason_is_kept_whole() {
        let reason = "{a long story} ".repeat(20);
        let node = json!({"metadata": {"annotations": {keys::REASON: reason}}});
        assert!(redacted(node).contains(&reason));
    }

    #[test]
    fn urls_keep_their_host() {
        let found = text("a https://u:p@h/x@y b://c d@e");
        assert_eq!(found, "a https://(redacted)@h/x@y b://c d@e");
        let found = text("P=u:p@h:1 r:1/a:b@sha256:c");
        assert_eq!(found, "P=(redacted)@h:1 r:1/a:b@sha256:c");
    }
}
