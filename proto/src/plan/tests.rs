use serde_json::json;

use super::*;
use crate::config::{Entry, User};

fn with_file(path: &str, contents: &str) -> NodeConfig {
    let mut config = NodeConfig::default();
    if !contents.is_empty() {
        let entry = Entry::plain_file(contents);
        config.paths.insert(path.parse().unwrap(), entry);
    }
    config
}

#[test]
fn each_change_costs_the_least_that_is_safe() {
    use Disruption::*;
    let sysctl = "/etc/sysctl.d/9.conf";
    let kubelet = KUBELET_DROP_IN;
    for (path, old, new, cost) in [
        ("/etc/unknown", "", "a", Reboot),
        ("/etc/motd", "a", "b", None),
        ("/etc/chrony.conf", "a", "b", Restart),
        ("/etc/pki/trust/anchors/a.pem", "", "a", Restart),
        ("/etc/kubernetes/manifests/a.yaml", "a", "b", Restart),
        ("/etc/kubernetes/manifests/.a.yaml", "a", "b", None),
        (sysctl, "a.b=1", "a/b = 2\nc=1", Reload),
        (sysctl, "a=1\nc=1", "a=1\n#c=1", Reload),
        ("/etc/sysctl.d/unread", "", "a=1", None),
        ("/etc/sudoers.d/a", "", "a", None),
        ("/etc/logrotate.d/a", "", "a", None),
        ("/etc/profile.d/a.sh", "", "a", None),
        ("/etc/security/limits.d/a.conf", "", "a", None),
        ("/etc/cron.d/a", "", "a", None),
        ("/usr/local/bin/a", "", "a", None),
        ("/usr/local/bin/runc", "", "a", Restart),
        ("/run/a", "", "a", None),
        ("/etc/audit/rules.d/a.rules", "", "a", Reload),
        ("/etc/udev/rules.d/a.rules", "", "a", Reload),
        ("/etc/modules-load.d/a.conf", "", "a", Reload),
        ("/etc/tmpfiles.d/a.conf", "", "a", Reload),
        ("/etc/sysusers.d/a.conf", "", "a", Reload),
        ("/etc/containerd/config.toml", "a", "b", Restart),
        (kubelet, "", r#"{"maxPods":200}"#, Restart),
        (kubelet, "", r#"{"maxPods":50}"#, Drain),
        (kubelet, r#"{"maxPods":200}"#, "", Drain),
        (kubelet, "", r#"{"systemReserved":{"cpu":"1"}}"#, Drain),
        (kubelet, "", r#"{"cgroupRoot":"/a"}"#, Reboot),
    ] {
        let (old, new) = (with_file(path, old), with_file(path, new));
        let plan = plan(&old, &new, &NodeDisruptionPolicy::default());
        assert!(!plan.is_empty());
        assert_eq!(plan.disruption(), cost, "{plan:?}");
    }
}

#[test]
fn a_reboot_still_resets_the_cpu_manager() {
    let mut new = with_file(KUBELET_DROP_IN, r#"{"cpuManagerPolicy":"static"}"#);
    new.kernel_arguments.push("a=1".into());
    new.users.insert("core".into(), User::default());
    let plan = plan(&NodeConfig::default(), &new, &Default::default());
    assert_eq!(plan.actions(), [Action::ResetKubeletState, Action::Reboot]);
    assert_eq!(plan.forced_by().unwrap().subject, Subject::KernelArguments);
}

#[test]
fn the_longest_path_of_the_policy_wins() {
    let restart = json!({"type": "Restart", "restart": {"serviceName": "a.service"}});
    let policy = serde_json::from_value(json!({"files": [
        {"path": "/etc", "actions": [{"type": "None"}]},
        {"path": "/etc/app/", "actions": [{"type": "Drain"}, restart]},
    ]}))
    .unwrap();
    let plan_for = |path| plan(&NodeConfig::default(), &with_file(path, "a=1"), &policy);
    assert_eq!(plan_for("/etc/apple").actions(), []);
    assert_eq!(
        plan_for("/etc/sysctl.d/a.conf").actions(),
        [Action::ApplySysctls]
    );
    let unit = Service::Unit("a.service".parse().unwrap());
    assert_eq!(plan_for("/etc/app/a").actions(), [Action::Restart(unit)]);
    assert!(plan_for("/etc/app/a").drains());
}

pub(super) fn config(spec: serde_json::Value) -> NodeConfig {
    let spec = serde_json::from_value(spec).unwrap();
    crate::render::decode(&crate::api::MachineConfig::new("a", spec)).unwrap()
}

#[test]
#[rustfmt::skip]
fn units_and_the_files_that_they_use_need_no_reboot_unless_the_boot_does() {
    let service = |first: &str, script: &str| json!({
        "units": [{"name": "a.service", "enabled": true, "text": format!("[Unit]\n{first}\n[Service]\nExecStart=a")}],
        "files": [{"path": "/usr/local/bin/a", "text": script}],
    });
    let file = |path, on_change| json!({"files": [{"path": path, "text": "a", "onChange": on_change}]});
    let directory = |mode| json!({"config": {"ignition": {"version": "3.5.0"}, "storage": {"directories": [{"path": "/a", "mode": mode}]}}});
    let with_variables = |text| json!({
        "units": [{"name": "a.service", "text": "[Service]\nEnvironmentFile=/etc/systemd/system/a.service.d/env"}],
        "files": [{"path": "/etc/systemd/system/a.service.d/env", "text": text}],
    });
    let early = "Before=kubelet.service";
    for (old, new, steps) in [
        (json!({}), service("", "1"), "reload systemd, start a.service"),
        (service("", "1"), service("", "2"), "restart a.service"),
        (service("", "1"), json!({}), "stop a.service, reload systemd"),
        (json!({}), service(early, "1"), "reboot"),
        (service(early, "1"), service(early, "2"), "reboot"),
        (json!({}), file("/a", json!({})), ""),
        (file("/a", json!({"reload": ["a.service"]})), json!({}), "reload a.service"),
        (json!({}), file("/etc/containerd/config.toml", json!({})), "restart the container runtime"),
        (json!({}), file("/etc/sysusers.d/a.conf", json!({"restart": ["a.service"]})), "create the accounts of sysusers.d, restart a.service"),
        (json!({}), json!({"files": [{"path": "/etc/systemd/system/a.target.wants/kubelet.service", "absent": true, "onChange": {}}]}), "reboot"),
        (with_variables("A=1"), with_variables("A=2"), "reload systemd, restart a.service if running"),
        (directory(0o755), directory(0o750), ""),
    ] {
        let plan = plan(&config(old), &config(new), &Default::default());
        let found: Vec<_> = plan.actions().iter().map(Action::to_string).collect();
        assert_eq!(found.join(", "), steps, "{plan:?}");
    }
}
