//! What `refitd apply` prints of a config that has downloads or packages.

use super::*;

fn with_download(path: &str) -> Value {
    let download = json!({"url": "http://127.0.0.1:1/a", "sha256": "0".repeat(64)});
    machine_config(json!({"files": [
        {"path": path, "download": [download], "onChange": {"drain": true}},
        {"path": "/etc/a.conf", "text": "a", "onChange": {"restart": ["a.service"]}},
    ]}))
}

#[test]
fn a_download_hides_no_other_change_and_no_action() {
    let root = Root::new();
    assert_eq!(
        succeeds(root.applying(&with_download("/opt/a")).arg("--dry-run")),
        "add    /etc/a.conf\n\
         add    /opt/a\n\
         check  /opt/a from http://127.0.0.1:1/a\n\
         Actions: drain, restart a.service, as far as is known before a download\n\
         Nothing was written: this is a dry run.\n"
    );
    // The placeholder for this download is no manifest.
    let manifest = with_download("/etc/kubernetes/manifests/etcd.yaml");
    let printed = succeeds(root.applying(&manifest).arg("--dry-run"));
    assert!(
        printed.starts_with("add    /etc/a.conf\ncheck  /etc/kubernetes/"),
        "{printed}"
    );
    assert!(!root.path("var").exists());
}

#[test]
fn a_download_hides_no_refusal() {
    let mut manifest = with_download("/opt/a");
    manifest["spec"]["files"][1]["user"] = "nobody-here".into();
    let refusal = fails(Root::new().applying(&manifest).arg("--dry-run"));
    assert!(
        refusal.contains("nobody-here is not in this node's /etc/passwd"),
        "{refusal}"
    );
}

#[test]
fn a_package_hides_only_the_entries_that_need_it() {
    let root = Root::new();
    let mut manifest = machine_config(json!({
        "packages": [{"name": "chrony"}],
        "files": [{"path": "/etc/a.conf", "text": "a", "onChange": {"restart": ["a.service"]}}],
    }));
    let changes = "add    /etc/a.conf\ncheck  package chrony\n";
    let mut with_unit = manifest.clone();
    with_unit["spec"]["units"] = json!([{"name": "chrony.service", "enabled": true}]);
    let printed = succeeds(root.applying(&with_unit).arg("--dry-run"));
    let expected = format!("{changes}check  unit chrony.service\nActions: restart a.service");
    assert!(printed.starts_with(&expected), "{printed}");

    manifest["spec"]["files"][0]["text"] = "b".into();
    let printed = root.apply(&manifest);
    assert!(
        printed.starts_with(&format!("{changes}Actions: restart a.service")),
        "{printed}"
    );
}

#[test]
fn a_kernel_s_package_is_forecast_to_reboot() {
    let manifest = machine_config(json!({"packages": [{"name": "linux-image-amd64"}]}));
    let printed = succeeds(Root::new().applying(&manifest).arg("--dry-run"));
    assert!(printed.contains("Actions: drain, reboot"), "{printed}");
}
