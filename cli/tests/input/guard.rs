//! What could stop the guard on any node is refused by `validate`.

use serde_json::json;

use super::*;

fn validate(manifest: String) -> Output {
    Repository::with(manifest).refit("validate -f . -o json")
}

fn with_file(path: &str, text: &str) -> Output {
    validate(files("50-a", &[(path, text)]))
}

#[test]
fn what_reaches_the_guard_is_refused_in_every_unit_directory() {
    for directory in refit_proto::paths::UNIT_SEARCH_PATH {
        for (below, text) in [
            ("service.d/a.conf", "[Service]\nUser=nobody"),
            ("refit-.service.d/a.conf", "[Service]\nUser=nobody"),
            ("sysinit.target.d/a.conf", "[Unit]\nRequires=a.service"),
            (
                "target.d/a.conf",
                "[Unit]\nAfter=a.service \\\n basic.target",
            ),
            ("-.slice.d/a.conf", "[Slice]\nTasksMax=1"),
            ("slice.d/a.conf", "[Slice]\nMemoryMax=1M"),
            ("systemd-.service.d/a.conf", "[Service]\nExecStartPre=a"),
            ("socket.d/a.conf", "[Unit]\nAfter=network.target"),
        ] {
            let output = with_file(&format!("{directory}/{below}"), text);
            assert_eq!(output.code, 1, "{directory}/{below}");
            assert_says(&output.stdout, &["50-a", "could stop the guard"]);
        }
    }
}

#[test]
fn the_refusal_names_the_setting_and_the_remedy() {
    let drop_in = json!({"name": "a.conf", "contents": "[Service]\nExecStartPre=/bin/sleep 1d"});
    let unit = json!({"name": "systemd-remount-fs.service", "dropins": [drop_in]});
    let output = validate(ignition("50-a", &format!("systemd: {{units: [{unit}]}}")));
    assert_says(&output.stdout, &["dropins", "ExecStartPre=", "your own"]);

    for set in ["CAP_NET_ADMIN", "~cap_sys_boot"] {
        let text = format!("[Manager]\nCapabilityBoundingSet={set}");
        let output = with_file("/etc/systemd/system.conf.d/a.conf", &text);
        assert_says(&output.stdout, &["CapabilityBoundingSet=", "single units"]);
    }
    let output = with_file("/etc/grub.d/40_custom", "#!/bin/sh");
    assert_says(&output.stdout, &["/etc/grub.d", "use kernelArguments"]);
}

#[test]
fn honest_uses_are_accepted() {
    for (below, text) in [
        (
            "system.conf.d/a.conf",
            "[Manager]\nDefaultLimitNOFILE=65536",
        ),
        (
            "system.conf",
            "[Manager]\nCapabilityBoundingSet=~CAP_SYS_TIME",
        ),
        ("system/system.slice.d/a.conf", "[Slice]\nMemoryMax=4G"),
        ("system/-.slice.d/a.conf", "[Slice]\nIOAccounting=yes"),
        ("system/sysinit.target.d/a.conf", "[Unit]\nWants=a.service"),
        ("system/systemd-.service.d/a.conf", "[Service]\nNice=1"),
        (
            "system/kubelet.service.d/a.conf",
            "[Service]\nExecStartPre=a",
        ),
    ] {
        let output = with_file(&format!("/etc/systemd/{below}"), text);
        assert_eq!(output.code, 0, "{below}: {}", output.stdout);
    }
}
