//! What `prepare` makes of a config on the simulated node, before anything is written.

use anyhow::Result;
use refit_proto::config::{Entry, NodeConfig};

use super::{
    configs::{self, Change},
    node::{Node, request},
};
use crate::{
    disk::Tree,
    mailbox::Target,
    store::{
        Disruption, Store,
        operations::{Loader, Operation},
    },
    update::{Host, Prepared, fetch, prepare},
};

async fn prepared(node: &Node, config: NodeConfig) -> Result<Prepared> {
    let (store, request) = (&Store::at(Tree(&node.disk))?, request("second", config));
    let (host, journal) = (
        Host {
            store,
            machine: Some(node),
        },
        store.journal()?,
    );
    let order = request.order.as_ref().unwrap();
    let Target::Resolved(resolved) = &order.target else {
        unreachable!()
    };
    let terms = fetch::Terms {
        repairs_packages: false,
        withdrawn: &request.policy.withdrawn,
    };
    let fetched = fetch::fetch(&host, &journal, resolved, terms).await?;
    prepare(&host, &journal, &request, order, &fetched).await
}

fn with_file(path: &str, text: &str) -> NodeConfig {
    let mut config = configs::first();
    config
        .paths
        .insert(path.parse().unwrap(), Entry::plain_file(text));
    config
}

/// The kind of operation as it is stored, or for a service its job.
fn describe(operation: &Operation) -> String {
    if let Operation::Service(service) = operation {
        return format!("{} {}", service.apply.unwrap(), service.unit);
    }
    let stored = serde_json::to_value(operation).unwrap();
    stored.as_object().unwrap().keys().next().unwrap().clone()
}

#[tokio::test]
async fn each_change_has_its_cost_and_its_operations() {
    use Disruption::{Drain, Reboot};
    let node = Node::new(Loader::Debian).await;
    for (change, disruption, expected) in [
        (Change::Files, Disruption::None, "paths"),
        (Change::Logins, Disruption::None, "paths, login, login"),
        (Change::Sysctls, Disruption::None, "paths, sysctls"),
        (Change::App, Disruption::None, "paths, restart app.service"),
        (
            Change::Certificate,
            Disruption::None,
            "paths, trust, restart containerd.service",
        ),
        (
            Change::KubeletSetting,
            Disruption::None,
            "paths, daemonReload, restart kubelet.service",
        ),
        (
            Change::CpuManager,
            Drain,
            "paths, daemonReload, restart kubelet.service, checkpoints",
        ),
        (
            Change::Kubelet,
            Drain,
            "paths, checkpoints, restart kubelet.service, checkpoints",
        ),
        (Change::Package, Disruption::None, "packages, marks"),
        (
            Change::UnknownFile,
            Reboot,
            "paths, daemonReload, checkpoints",
        ),
        (
            Change::KernelArgument,
            Reboot,
            "kernelArguments, daemonReload, checkpoints",
        ),
        (
            Change::Kernel,
            Reboot,
            "kernel, packages, kernelArguments, daemonReload, checkpoints",
        ),
    ] {
        let transaction = prepared(&node, configs::with(&[change], None))
            .await
            .unwrap()
            .transaction;
        let operations: Vec<_> = transaction.operations.iter().map(describe).collect();
        assert_eq!(
            (transaction.disruption, &*operations.join(", ")),
            (disruption, expected),
            "{change:?}"
        );
    }
    assert!(
        prepared(&node, configs::first())
            .await
            .unwrap()
            .transaction
            .is_empty()
    );
}

#[tokio::test]
async fn a_refusal_or_a_note_names_its_preflight_check() {
    let node = Node::new(Loader::Debian).await;
    let unit = "[Service]\nExecStart=/usr/bin/kubelet --kubeconfig=/etc/own.conf\n";
    let meta = crate::disk::Meta::root(0o644);
    configs::write(
        Tree(&node.disk),
        "/lib/systemd/system/kubelet.service",
        unit,
        meta,
    )
    .unwrap();
    let crio = format!("{}pids", refit_proto::paths::CRIO_DROP_IN_PREFIX);
    for (path, text, expected) in [
        (
            "/etc/own.conf",
            "a",
            "preflight KubeletCredentials: /etc/own.conf cannot",
        ),
        (
            &crio,
            "",
            "preflight RuntimeSettings: a ContainerRuntimeConfig is for CRI-O",
        ),
        (
            "/etc/fstab",
            "/dev/sdb /var/lib/refit ext4 defaults 0 0",
            "preflight BootMounts: ",
        ),
        (
            "/etc/systemd/system/reboot.target.d/a.conf",
            "[Unit]\nRequires=nothing.service",
            "preflight BootRequirements: ",
        ),
    ] {
        let error = prepared(&node, with_file(path, text))
            .await
            .err()
            .unwrap_or_else(|| panic!("{path} was accepted"));
        assert!(format!("{error:#}").starts_with(expected), "{error:#}");
    }

    configs::write(
        Tree(&node.disk),
        "/etc/os-release",
        "ID=debian\n",
        crate::disk::Meta::root(0o644),
    )
    .unwrap();
    let transaction = prepared(&node, with_file("/etc/chrony.conf", ""))
        .await
        .unwrap()
        .transaction;
    assert_eq!(
        transaction.notes.last().unwrap(),
        "preflight UnreadFiles: nothing reads /etc/chrony.conf: this distribution uses /etc/chrony"
    );
    assert_eq!(transaction.disruption, Disruption::None);
}
