//! `refit plan`: what applying some manifests would do to the live cluster.
//!
//! It only reads. The cluster's objects are overlaid with the files
//! ([`overlay`]), and the agent's `render` and the daemon's `plan` then say
//! what each pool and node would do ([`forecast`]).

mod budgets;
mod diff;
mod forecast;
mod live;
mod order;
mod overlay;
mod report;
mod software;
mod values;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, api::ListParams};
use refit_proto::{
    api::MachineConfigPool,
    config::NodeConfig,
    manifest::Manifests,
    problem::{ObjectRef, Problem, Severity},
};
use refit_support::history;

pub use self::{
    diff::Differ, report::ChangeReport, software::withdrawn_between, view::change_lines,
};
use self::{
    live::{Live, Member},
    overlay::Proposal,
    report::Report,
};
use crate::{
    cluster::{Cluster, list},
    input, lease,
    output::{self, Format},
    secrets::{self, Found},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A manifest or Butane file, a directory of them (searched in depth), or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", required_unless_present_any = ["delete", "node"], num_args = 1..)]
    paths: Vec<PathBuf>,
    /// Where Butane's `local` files are [default: beside the Butane file]
    #[arg(short = 'd', long, value_name = "DIR")]
    files_dir: Option<PathBuf>,
    /// Preview the removal of an object, such as mc/99-worker-chrony
    #[arg(long, value_name = "KIND/NAME", value_parser = overlay::reference)]
    delete: Vec<ObjectRef>,
    /// Plan for this node alone, with its values filled into the templates
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Show password hashes, and the contents of files that others cannot read
    #[arg(long)]
    show_secrets: bool,
    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<()> {
    let manifests = refit_support::manifests::load(&args.paths, args.files_dir.as_deref());
    if manifests.problems.iter().any(|problem| problem.is_error()) {
        let (pools, problems) = (Vec::new(), manifests.validate());
        return finish(&Report { pools, problems }, args.output);
    }
    let client = cluster.client()?;
    let live = read(&client).await?;
    let proposal = Proposal::new(&live.objects, &manifests.objects, &args.delete)?;
    let node = args.node.as_deref();
    if let Some(name) = node {
        ensure!(
            live.nodes.iter().any(|node| node.state.name == name),
            "the cluster has no Node {name}; `kubectl get nodes` lists them"
        );
    }
    let mut report = forecast::forecast(&live, &proposal, node, args.show_secrets);
    report
        .problems
        .extend(check_secrets(&client, &report, &proposal, &manifests).await?);
    report
        .problems
        .extend(budgets::add(&client, &mut report.pools).await?);
    report.problems = manifests.gather(report.problems);
    finish(&report, args.output)
}

async fn check_secrets(
    client: &Client,
    report: &Report,
    proposal: &Proposal,
    files: &Manifests,
) -> Result<Vec<Problem>> {
    let (configs, mut problems) = (proposal.after.inputs().machine_configs, Vec::new());
    for secret in report
        .pools
        .iter()
        .flat_map(|pool| &pool.secrets)
        .collect::<BTreeSet<_>>()
    {
        if files.has_secret(&secret.name) {
            let message = format!(
                "the files' Secret {} is not compared with the cluster's; a new value updates the nodes too",
                secret.name
            );
            problems.push(Problem::new(Severity::Note, message, ""));
        } else if let Found::Missing(missing) = secrets::look_up(client, secret).await? {
            // Something else, such as cert-manager, may be about to create it.
            let mut problem = secret.problem(&missing, &configs);
            problem.severity = Severity::Warning;
            problem.message += ", and nothing of this plan starts for a pool that needs it";
            problems.push(problem);
        }
    }
    Ok(problems)
}

fn finish(report: &Report, format: Format) -> Result<()> {
    match format {
        Format::Json => output::print_json(report)?,
        Format::Text => {
            output::print(&view::text(&report.pools))?;
            input::show(&report.problems);
        }
    }
    input::refuse_errors(&report.problems)
}

async fn read(client: &Client) -> Result<Live> {
    let sources = crate::live::sources(client).await?;
    let mut objects =
        sources.context("the cluster has no ControllerConfig; run `refit install`")?;
    let nodes: Vec<Node> = list(&Api::all(client.clone()), ListParams::default()).await?;
    let nodes: Vec<_> = nodes.into_iter().map(Member::from).collect();
    let pools = objects.inputs().pools;
    let configs = rendered_configs(client, &pools, &nodes).await?;
    let mut earlier = BTreeMap::new();
    for pool in pools {
        let held = history::earlier(client, pool).await?;
        earlier.insert(pool.name().to_owned(), held);
    }
    objects.extend(crate::live::policy(client).await?);
    Ok(Live {
        objects,
        nodes,
        agent_node: lease::leader_node(client).await,
        configs,
        earlier,
    })
}

/// The configs that pools and nodes name, as far as they still exist.
async fn rendered_configs(
    client: &Client,
    pools: &[&MachineConfigPool],
    nodes: &[Member],
) -> Result<BTreeMap<String, NodeConfig>> {
    let targets = pools
        .iter()
        .flat_map(|pool| [pool.target(), pool.last_reached()])
        .flatten();

    let running = nodes
        .iter()
        .filter_map(|node| node.state.view.current_name());
    let mut configs = BTreeMap::new();
    for name in targets.chain(running).collect::<BTreeSet<_>>() {
        let decoded = history::rendered_config(client, name).await?;
        configs.extend(decoded.map(|config| (name.to_owned(), config)));
    }
    Ok(configs)
}
