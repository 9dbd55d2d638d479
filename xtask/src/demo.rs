//! `cargo xtask demo`: the tour of `refit_demo`, on a cluster that can be kept.

use anyhow::Result;
use console::style;
use refit_tests::{
    Cluster, Lab, Node, NodeOptions,
    lab::{API_SERVER, Hypervisor, Kubernetes, Options, System, Vm, binary, tools},
};

use crate::cargo;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Leave the cluster up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
    /// In place of the tour, leave up a cluster whose one node is a guest of libvirt
    #[arg(long)]
    libvirt: bool,
    /// In place of the tour, leave up two nodes with a registry, name servers and Services
    #[arg(long, conflicts_with = "libvirt")]
    complete: bool,
}

pub async fn run(args: Args) -> Result<()> {
    tools::require_root()?;
    cargo::build_programs("dev")?;
    let options = Options {
        name: Some("demo".to_owned()),
        ..Options::cluster()
    };
    let cluster = if args.libvirt {
        libvirt_guest(options).await?
    } else if args.complete {
        let options = Options {
            name: options.name,
            ..Options::complete()
        };
        let nodes = vec![NodeOptions::with_refitd(); 2];
        Cluster::with_host_services(Lab::start(options).await?, &nodes).await?
    } else {
        refit_demo::tour(Lab::start(options)).await?
    };
    if !args.keep && !args.libvirt && !args.complete {
        println!("\nThe cluster is gone. `cargo xtask demo --keep` leaves it up.");
        return Ok(());
    }

    let kubeconfig = cluster.admin().kubeconfig_via(cluster.forward(API_SERVER)?);
    let kubeconfig = cluster.write("kubeconfig", kubeconfig)?;
    let refit = binary("refit");
    let shell = |node: &Node| format!("  {}  # {}\n", node.shell_line(), node.name());
    let virsh = |node: &Node| format!("  {} dumpxml {}\n", node.virsh_line(), node.name());
    let (access, lines): (_, String) = if args.libvirt {
        (
            "For the guest's definition",
            cluster.nodes.iter().map(virsh).collect(),
        )
    } else {
        (
            "For a shell on a node",
            cluster.nodes.iter().map(shell).collect(),
        )
    };
    let manifest = if args.libvirt {
        "examples/huge-pages.yaml"
    } else {
        "demo/manifests/max-pods.yaml"
    };
    println!(
        "\n{}

  export KUBECONFIG={}
  export PATH={}:{}:$PATH
  kubectl get nodes,mcp
  refit plan -f {manifest}
  kubectl apply -f {manifest}
  refit status --watch

{access}:

{lines}
Each node's journal is in {}. Ctrl-C here removes the cluster.",
        style("The cluster is up. In another terminal, as root:").bold(),
        kubeconfig.display(),
        refit.parent().unwrap_or(&refit).display(),
        Kubernetes::default().programs()?.display(),
        cluster.logs().display(),
    );
    Ok(tokio::signal::ctrl_c().await?)
}

async fn libvirt_guest(options: Options) -> Result<Cluster> {
    println!("Booting a Debian 13 guest through libvirt. Without KVM that takes minutes.");
    let vm = Vm {
        hypervisor: Hypervisor::Libvirt,
        ..Vm::default()
    };
    let node = NodeOptions {
        system: System::Debian13,
        vm: Some(vm),
        ..NodeOptions::with_refitd()
    };
    Cluster::with_host_services(Lab::start(options).await?, &[node]).await
}
