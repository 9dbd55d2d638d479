use std::{
    fs,
    os::unix::fs::symlink,
    process::{Command, Stdio},
};

use serde_json::json;

use crate::{Root, config, fails, files, max_pods, succeeds};

const UNITS: &str = "etc/systemd/system";

#[test]
fn a_dry_run_shows_what_an_apply_then_does_once() {
    let (root, manifest) = (Root::new(), files(["/etc/new/file"], "text"));
    let plan = "add    /etc/new/file\nActions: drain, reboot\n";
    assert!(succeeds(root.applying(&manifest).arg("--dry-run")).starts_with(plan));
    assert_eq!(root.snapshot().len(), 1);
    assert!(!root.path("var").exists());

    assert!(root.apply(&manifest).starts_with(plan));
    assert_eq!(root.read("etc/new/file"), "text");
    assert!(root.apply(&manifest).starts_with("Actions: none\n"));

    root.write("etc/new/file", "drifted");
    root.apply(&manifest);
    assert_eq!(root.read("etc/new/file"), "text");
}

#[test]
fn units_are_enabled_disabled_masked_and_restored() {
    let root = Root::new();
    let install = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n";
    let wants = |unit| root.path(&format!("{UNITS}/multi-user.target.wants/{unit}"));
    root.write("usr/lib/systemd/system/on.service", install);
    root.write(&format!("{UNITS}/own.service"), install);
    fs::create_dir_all(wants("")).unwrap();
    symlink("/usr/lib/systemd/system/on.service", wants("on.service")).unwrap();
    let before = root.snapshot();

    root.apply(&config(json!({"systemd": {"units": [
        {"name": "new.service", "enabled": true, "contents": install},
        {"name": "on.service", "enabled": false},
        {"name": "own.service", "mask": true},
    ]}})));
    let link = |path| {
        fs::read_link(path)
            .ok()
            .map(|target| target.display().to_string())
    };
    assert_eq!(
        link(wants("new.service")).unwrap(),
        format!("/{UNITS}/new.service")
    );
    assert_eq!(link(wants("on.service")), None);
    assert_eq!(
        link(root.path(&format!("{UNITS}/own.service"))).unwrap(),
        "/dev/null"
    );

    root.apply(&config(json!({})));
    assert_eq!(root.snapshot(), before);
}

#[test]
fn the_kubelet_is_made_to_read_its_settings_and_keeps_its_own() {
    let with_unit = |unit: &str| {
        let root = Root::new();
        root.write("usr/lib/systemd/system/kubelet.service", unit);
        assert!(root.apply(&max_pods()).contains("restart the kubelet"));
        root
    };
    let kubeadm = with_unit(
        "[Service]\nEnvironment=\"KUBELET_CONFIG_ARGS=--config=/own.yaml\"\n\
         ExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS\n",
    );
    let flags =
        "KUBELET_CONFIG_ARGS=--config=/own.yaml --config-dir=/etc/kubernetes/kubelet.conf.d";
    assert!(
        kubeadm
            .read(&format!("{UNITS}/kubelet.service.d/zz-refit.conf"))
            .contains(flags)
    );

    let own_directory =
        with_unit("[Service]\nExecStart=/usr/bin/kubelet --config-dir /etc/own.d\n");
    assert!(own_directory.path("etc/own.d/50-refit.conf").is_symlink());
    assert!(!own_directory.path(UNITS).exists());
}

#[test]
fn a_named_config_dir_is_one_that_the_kubelet_reads() {
    let with_flags = |flags: &str| {
        let (root, unit) = (Root::new(), "usr/lib/systemd/system/kubelet.service");
        root.write(
            unit,
            &format!("[Service]\nExecStart=/usr/bin/kubelet{flags}\n"),
        );
        root.write(
            "etc/refit/refitd.toml",
            "kubelet.config-dir = '/etc/named.d'",
        );
        root
    };
    let unread = with_flags("");
    unread.apply(&max_pods());
    assert!(unread.path("etc/named.d/50-refit.conf").is_symlink());
    let drop_in = unread.read(&format!("{UNITS}/kubelet.service.d/zz-refit.conf"));
    assert!(drop_in.contains("kubelet --config-dir=/etc/named.d"));

    let refusal = fails(&mut with_flags(" --config-dir=/etc/own.d").applying(&max_pods()));
    assert!(
        refusal.contains("reads /etc/own.d, not /etc/named.d"),
        "{refusal}"
    );
}

#[test]
fn no_link_leads_out_of_the_root_or_to_what_is_protected() {
    let root = Root::new();
    let outside = root.0.path().join("outside");
    fs::create_dir(&outside).unwrap();
    symlink(&outside, root.path("etc/absolute")).unwrap();
    symlink("../../outside", root.path("etc/relative")).unwrap();
    symlink("kubernetes", root.path("etc/alias")).unwrap();

    let refusal = fails(&mut root.applying(&files(["/etc/alias/kubelet.conf"], "text")));
    assert!(refusal.contains("credentials"), "{refusal}");
    assert!(!root.path("var").exists());

    root.apply(&files(["/etc/absolute/a", "/etc/relative/b"], "text"));
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
    assert_eq!(root.read("outside/b"), "text");
}

#[test]
fn a_killed_apply_is_recovered_whole() {
    let root = Root::new();
    let paths: Vec<_> = (0..60).map(|n| format!("/etc/many/{n:02}")).collect();
    let version = |text| files(paths.iter().map(String::as_str), text);
    let states = ["new", "old"].map(|text| {
        root.apply(&version(text));
        root.snapshot()
    });
    let staged = || {
        fs::read_dir(root.path("etc/many"))
            .unwrap()
            .count()
            .saturating_sub(paths.len())
    };
    for at in [1, 30, 59] {
        let mut apply = root
            .applying(&version("new"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        while staged() < at && apply.try_wait().unwrap().is_none() {}
        apply.kill().unwrap();
        apply.wait().unwrap();
        succeeds(&mut root.refitd("recover"));
        assert!(states.contains(&root.snapshot()));
        root.apply(&version("old"));
    }
}

#[test]
fn a_file_larger_than_the_memory_is_replaced_and_restored() {
    const MIB: u64 = 1 << 20;
    let (root, path) = (Root::new(), "etc/motd");
    let file = fs::File::create(root.path(path)).unwrap();
    file.set_len(96 * MIB).unwrap();
    let apply_in_little_memory = |manifest| {
        let refitd = root.applying(&manifest);
        let mut limited = Command::new("prlimit");
        limited.arg(format!("--data={}", 48 * MIB));
        succeeds(limited.arg(refitd.get_program()).args(refitd.get_args()));
        fs::metadata(root.path(path)).unwrap().len()
    };
    assert_eq!(apply_in_little_memory(files(["/etc/motd"], "small")), 5);
    assert_eq!(apply_in_little_memory(config(json!({}))), 96 * MIB);
}

#[test]
fn a_damaged_original_is_never_written_back() {
    let root = Root::new();
    root.write("etc/motd", "original");
    root.apply(&files(["/etc/motd"], "managed"));
    for object in fs::read_dir(root.path("var/lib/refit/objects")).unwrap() {
        let path = object.unwrap().path();
        if fs::read(&path).unwrap() == b"original" {
            fs::write(path, "damaged!").unwrap();
        }
    }
    let error = fails(&mut root.applying(&config(json!({}))));
    assert!(error.contains("is missing or damaged"), "{error}");
    assert_eq!(root.read("etc/motd"), "managed");
}
