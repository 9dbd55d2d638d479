//! `cargo xtask demo`: the tour of `refit_demo`, on a cluster that can be kept.

use anyhow::Result;
use console::style;
use refit_tests::{
    Lab, Node,
    lab::{API_SERVER, Options, binary, tools},
};

use crate::cargo;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Leave the cluster up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub async fn run(args: Args) -> Result<()> {
    tools::require_root()?;
    cargo::build_programs("dev")?;
    let options = Options {
        name: Some("demo".to_owned()),
        ..Options::cluster()
    };
    let cluster = refit_demo::tour(Lab::start(options)).await?;
    if !args.keep {
        println!("\nThe cluster is gone. `cargo xtask demo --keep` leaves it up.");
        return Ok(());
    }

    let kubeconfig = cluster.admin().kubeconfig_via(cluster.forward(API_SERVER)?);
    let kubeconfig = cluster.write("kubeconfig", kubeconfig)?;
    let refit = binary("refit");
    let shell = |node: &Node| format!("  {}  # {}\n", node.shell_line(), node.name());
    let shells: String = cluster.nodes.iter().map(shell).collect();
    println!(
        "\n{}

  export KUBECONFIG={}
  export PATH={}:{}:$PATH
  kubectl get nodes,mcp
  refit plan -f demo/manifests/max-pods.yaml
  kubectl apply -f demo/manifests/max-pods.yaml
  refit status --watch

For a shell on a node:

{}
Each node's journal is in {}. Ctrl-C here removes the cluster.",
        style("The cluster is up. In another terminal, as root:").bold(),
        kubeconfig.display(),
        refit.parent().unwrap_or(&refit).display(),
        tools::kubernetes()?.display(),
        shells,
        cluster.logs().display(),
    );
    Ok(tokio::signal::ctrl_c().await?)
}
