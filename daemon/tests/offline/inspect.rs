//! `refitd status` and `refitd diff`.

use std::os::unix::fs::PermissionsExt;

use super::*;

fn as_json(command: &mut Command) -> Value {
    serde_json::from_str(&succeeds(command.args(["-o", "json"]))).unwrap()
}

#[test]
fn a_tree_that_refit_never_touched_is_refused_and_stays_untouched() {
    let root = Root::new();
    for command in ["status", "diff"] {
        let output = root.refitd(command).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && printed.contains("has no state of Refit"),
            "{printed}"
        );
    }
    assert!(!root.path("var").exists() && !root.path("run").exists());
}

#[test]
fn drift_is_shown_and_secrets_are_not() {
    let root = Root::new();
    root.write("etc/hosts", "own\n");
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "app"}, "stringData": {"token": "hunter2"}});
    let config = machine_config(json!({"files": [
        {"path": "/etc/edited", "text": "a\nb\n"},
        {"path": "/etc/gone", "text": "a\n"},
        {"path": "/etc/hosts", "block": "db", "text": "db\n"},
        {"path": "/etc/token", "secret": {"name": "app", "key": "token"}},
    ]}));
    root.apply(&json!([config, secret]));
    root.write("etc/edited", "a\n\x1b[2J\n");
    fs::remove_file(root.path("etc/gone")).unwrap();
    root.write(
        "etc/hosts",
        &root.read("etc/hosts").replace("\ndb\n", "\nother\n"),
    );
    root.write("etc/token", "hunter3");
    fs::set_permissions(root.path("etc/token"), PermissionsExt::from_mode(0o644)).unwrap();

    let status = as_json(&mut root.refitd("status"));
    assert_eq!(status["lastResult"]["outcome"], "Done");
    assert_eq!(
        status["driftedPaths"],
        json!(["/etc/edited", "/etc/gone", "/etc/hosts", "/etc/token"])
    );
    let shown = succeeds(&mut root.refitd("diff"));
    for part in [
        " a\n-b\n+\\u{1b}[2J\n",
        "+absent\n",
        "# the block db\n",
        "-db\n+other\n",
        "+file, mode 0644",
        "--show-secrets",
    ] {
        assert!(shown.contains(part), "{part} in {shown}");
    }
    assert!(
        !shown.contains("hunter")
            && !as_json(&mut root.refitd("diff"))
                .to_string()
                .contains("hunter")
    );
    assert!(succeeds(root.refitd("diff").arg("--show-secrets")).contains("+hunter3"));
}
