use serde_json::{Value, json};

use super::*;
use crate::plan::{Disruption, plan, tests::config};

fn package(name: &str, version: &str) -> Value {
    match version {
        "any" => json!({"packages": [{"name": name}]}),
        "absent" => json!({"packages": [{"name": name, "absent": true}]}),
        _ => json!({"packages": [{"name": name, "version": version}]}),
    }
}

fn program(name: &str, url_path: &str) -> Value {
    let hash = format!("{:0<64}", hex::encode(url_path));
    let download = json!({"url": format!("https://192.0.2.1/{url_path}"), "sha256": hash[..64]});
    json!({"files": [{"path": format!("/usr/bin/{name}"), "mode": "0755", "download": [download]}]})
}

fn preview(old: &NodeConfig, new: &NodeConfig, withdrawn: &Withdrawn) -> (Effect, Disruption) {
    let preview = Preview::new(old, new, &Default::default(), withdrawn);
    let software = preview.software.values().next().unwrap();
    (software.effect, preview.plan.disruption())
}

#[test]
#[rustfmt::skip]
fn each_change_of_software_is_named_for_what_a_node_does() {
    use {Disruption::{Drain, None, Reboot}, Effect::*};
    let nothing = || json!({});
    let libc = |version| package("libc6", version);
    let containerd = |version| package("containerd.io", version);
    let kubelet = |version| program("kubelet", &format!("v{version}/kubelet"));
    let runtime = |version| program("containerd", &format!("containerd-{version}.gz"));
    let bundle = |version| program("containerd", &format!("docker-{version}.tgz"));
    for (old, new, expected) in [
        (nothing(), libc("any"), (Install, None)),
        (nothing(), libc("2.36-9"), (Install, None)),
        (libc("any"), libc("2.36-9"), (Install, None)),
        (libc("2.36-9"), libc("2.36-10"), (Upgrade, None)),
        (libc("2.36-9"), libc("2.36-9~bpo1"), (Downgrade, None)),
        (libc("1:1.0"), libc("2.0"), (Downgrade, None)),
        (libc("2.36-9"), libc("any"), (Keep, None)),
        (libc("2.36-9"), nothing(), (KeepOrRemove, None)),
        (libc("any"), libc("absent"), (Remove, None)),
        (libc("absent"), nothing(), (Install, None)),
        (json!({"extensions": ["sysstat"]}), nothing(), (KeepOrRemove, None)),
        (package("linux-image-6.1.0-9-amd64", "any"), nothing(), (Keep, None)),
        (package("linux-image-6.1.0-9-amd64", "absent"), nothing(), (Keep, None)),
        (package("linux-image-6.1.0-10-amd64", "any"), package("linux-image-6.1.0-11-amd64", "any"), (KeepOrRemove, Reboot)),
        (package("kubernetes-cni", "1.6.0-1.1"), nothing(), (Keep, None)),
        (package("kubelet", "1.34.3-1.1"), nothing(), (Keep, None)),
        (package("kubelet", "1.34.3-1.1"), package("kubelet", "any"), (Keep, None)),
        (containerd("1.7.9-1"), containerd("1.7.27-1"), (Upgrade, Drain)),
        (containerd("1.6.33-1"), containerd("1.7.27-1"), (Upgrade, Reboot)),
        (containerd("1.7.27-1"), containerd("2.0.0+really1.7.27-1"), (Upgrade, Drain)),
        (nothing(), containerd("1.7.27-1"), (Install, Drain)),
        (nothing(), kubelet("1.34.3"), (Install, Drain)),
        (kubelet("1.33.9"), kubelet("1.34.3"), (Upgrade, Drain)),
        (kubelet("1.34.10"), kubelet("1.34.3"), (Downgrade, Drain)),
        (kubelet("1.34.3"), kubelet("1.33.9"), (Downgrade, Reboot)),
        (kubelet("1.34.3"), kubelet("latest"), (Install, Drain)),
        (kubelet("1.34.3"), nothing(), (Keep, None)),
        (runtime("2.0.1"), runtime("1.7.27"), (Downgrade, Reboot)),
        (bundle("27.3.1"), bundle("27.4.0"), (Install, Drain)),
    ] {
        let found = preview(&config(old.clone()), &config(new.clone()), &Withdrawn::default());
        assert_eq!(found, expected, "from {old} to {new}");
    }
}

#[test]
fn a_dropped_program_goes_back_only_where_the_node_has_the_withdrawn_version() {
    use crate::{
        api::MachineConfigPool,
        rollout::withdrawal::{self, Software, Succession},
    };
    let nothing = NodeConfig::default();
    for entry in [package, program] {
        let [earlier, target] =
            ["1.34.2", "1.34.3"].map(|version| config(entry("kubelet", version)));
        let configs = Succession {
            previous: &Software::of(&target),
            next: &Software::default(),
            completed: Some(&Software::of(&earlier)),
            undone: &Software::default(),
        };
        let withdrawn = withdrawal::withdrawn(
            &MachineConfigPool::new("worker", Default::default()),
            &configs,
        );
        assert_eq!(
            preview(&earlier, &nothing, &withdrawn),
            (Effect::Keep, Disruption::None)
        );
        let with = |withdrawn| preview(&target, &nothing, withdrawn);
        assert_eq!(with(&withdrawn), (Effect::Restore, Disruption::Drain));
        let none = Withdrawn::default();
        assert_eq!(with(&none), (Effect::Keep, Disruption::None));
        // A node that does go back takes its actions from the comparison.
        assert!(plan(&target, &nothing, &Default::default()).drains());
    }
}
