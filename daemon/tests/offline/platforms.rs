//! What kubeadm, k3s and CRI-O keep on a node, as far as its files show it.

use serde_json::{Value, json};

use super::*;

const MANIFEST: &str = "etc/kubernetes/manifests/kube-apiserver.yaml";

fn api_server(version: &str, flag: &str) -> String {
    let image = format!("registry.k8s.io/kube-apiserver:v{version}");
    json!({"spec": {"containers": [{"image": image, "command": [flag]}]}}).to_string()
}

fn managing(manifest: &str) -> Value {
    let escaped: String = manifest
        .bytes()
        .map(|byte| format!("%{byte:02X}"))
        .collect();
    files([&*format!("/{MANIFEST}")], &escaped)
}

/// A node on 1.33 whose API server has a flag from a config.
fn control_plane() -> Root {
    let root = Root::new();
    root.write(MANIFEST, &api_server("1.33.4", "--own"));
    root.apply(&managing(&api_server("1.33.4", "--ours")));
    root
}

#[test]
fn a_manifest_of_the_same_version_is_put_back() {
    let root = control_plane();
    root.apply(&files([], ""));
    assert_eq!(root.read(MANIFEST), api_server("1.33.4", "--own"));
}

#[test]
fn what_kubeadm_has_upgraded_is_not_taken_back() {
    let (root, upgraded) = (control_plane(), api_server("1.34.3", "--own"));
    root.write(MANIFEST, &upgraded);
    let stale = fails(&mut root.applying(&managing(&api_server("1.33.4", "--other"))));
    assert!(stale.contains("back from 1.34.3 to 1.33.4"), "{stale}");
    root.apply(&files([], ""));
    assert_eq!(root.read(MANIFEST), upgraded);
}

#[test]
fn an_image_with_no_version_is_not_taken_back() {
    let root = control_plane();
    let pinned = api_server("1.34.3", "--ours").replace(":v1.34.3", "@sha256:12");
    root.apply(&managing(&pinned));
    root.apply(&files([], ""));
    assert_eq!(root.read(MANIFEST), pinned);
}

#[test]
fn a_manifest_that_cannot_be_read_or_is_a_second_one_is_refused() {
    let root = control_plane();
    for text in ["foo: [", ""] {
        let refusal = fails(&mut root.applying(&managing(text)));
        assert!(refusal.contains("is not the YAML of a Pod"), "{refusal}");
    }
    let second = managing(&api_server("1.33.4", "--ours")).to_string();
    let second = serde_json::from_str(&second.replace(".yaml", ".yml")).unwrap();
    let refusal = fails(&mut root.applying(&second));
    assert!(refusal.contains("a second manifest"), "{refusal}");
}

#[test]
fn an_upgraded_manifest_becomes_the_original() {
    let (root, upgraded) = (control_plane(), api_server("1.34.3", "--own"));
    root.write(MANIFEST, &upgraded);
    root.apply(&managing(&api_server("1.34.3", "--ours")));
    root.apply(&files([], ""));
    assert_eq!(root.read(MANIFEST), upgraded);
}

#[test]
fn a_kubelet_arg_of_k3s_shadows_a_setting() {
    for (arguments, file) in [
        ("--kubelet-arg max-pods=9", ""),
        ("--kubelet-arg=--max-pods=9", ""),
        ("", "kubelet-arg: [v=2, max-pods=9]"),
    ] {
        let root = Root::new();
        let unit = format!("[Service]\nExecStart=/usr/local/bin/k3s agent {arguments}\n");
        root.write("etc/systemd/system/k3s-agent.service", &unit);
        root.write(
            "etc/systemd/system/multi-user.target.wants/k3s-agent.service",
            "",
        );
        root.write("etc/rancher/k3s/config.yaml", file);
        let refusal = fails(&mut root.applying(&max_pods()));
        assert!(refusal.contains("the flag --max-pods"), "{refusal}");
    }
}

#[test]
fn a_later_drop_in_of_crio_shadows_a_setting() {
    let spec = json!({"containerRuntimeConfig": {"logLevel": "debug"}});
    let (root, debug) = (Root::new(), for_workers("ContainerRuntimeConfig", spec));
    let packaged = "etc/crio/crio.conf.d/10-crio.conf";
    root.write(packaged, "[crio.runtime]\nlog_level = 'info'\n");
    let refusal = fails(&mut root.applying(&debug));
    let cause = format!("crio.runtime.log_level would have no effect, because /{packaged}");
    assert!(refusal.contains(&cause), "{refusal}");
    root.write(packaged, "[crio.runtime]\ndefault_runtime = 'crun'\n");
    root.apply(&debug);
}

#[test]
fn a_later_drop_in_of_the_kubelet_shadows_a_setting() {
    let root = Root::new();
    let unit = "[Service]\nExecStart=/usr/bin/kubelet --config-dir /etc/own.d\n";
    root.write("etc/systemd/system/kubelet.service", unit);
    root.write("etc/own.d/10-earlier.conf", "maxPods: 3\n");
    root.write("etc/own.d/90-later.conf", "maxPods: 4\n");
    let refusal = fails(&mut root.applying(&max_pods()));
    let cause = "maxPods would have no effect, because /etc/own.d/90-later.conf";
    assert!(refusal.contains(cause), "{refusal}");
    root.write("etc/own.d/90-later.conf", "podsPerCore: 4\n");
    root.apply(&max_pods());
}
