//! `refit check`: has nodes make their checks with no update, and shows which protect them.

mod choose;
mod report;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt};
use refit_proto::{
    api::Duration,
    node::{CheckReport, keys},
    text::some_of,
};
use serde_json::json;

use self::report::NodeChecks;
use crate::{
    deadline::Deadline,
    layout,
    output::{self, Format},
    pools::{self, NodeMeta},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Check one Ready, idle node of this pool [default: one of each pool]
    pool: Option<String>,
    /// Check this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// How long to wait for the answers
    #[arg(long, value_name = "DURATION", default_value = "90s")]
    timeout: Duration,
    /// How to print them
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub async fn run(args: Args, client: &Client) -> Result<()> {
    let chosen = choose::nodes(client, args.pool.as_deref(), args.node.as_deref()).await?;
    let (mut nodes, mut problems) = (chosen.nodes, chosen.problems);
    let token = Timestamp::now().as_nanosecond().to_string();
    for node in &nodes {
        pools::annotate(client, &node.name, json!({keys::CHECK: token})).await?;
    }
    let deadline = Deadline::after(args.timeout);
    let pending = async || read_answers(client, &token, &mut nodes).await;
    let waited = tokio::select! {
        waited = deadline.until("the checks", pending) => waited,
        Ok(()) = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
    };
    let unanswered: Vec<_> = nodes.iter().filter(|node| !node.answered).collect();
    for node in &unanswered {
        // A request that stayed would be carried out whenever the daemon is ready for it.
        let withdrawn = pools::annotate(client, &node.name, json!({keys::CHECK: null}));
        if let Err(error) = deadline.bound(withdrawn).await {
            output::warn(&output::describe(&error));
        }
    }
    if let Err(error) = waited {
        let names = some_of(unanswered.iter().map(|node| &node.name), 5);
        problems.push(format!(
            "{}; the daemon may be of an earlier release, busy or not running on {names}",
            output::describe(&error)
        ));
    }
    match args.output {
        Format::Json => output::print_json(&json!({ "nodes": nodes }))?,
        Format::Text => {
            let answered = nodes.iter().filter(|node| node.answered);
            let blocks: Vec<_> = answered.map(NodeChecks::lines).collect();
            output::print(&layout::join(&blocks.join(&String::new())))?;
        }
    }
    ensure!(problems.is_empty(), problems.join("; "));
    Ok(())
}

/// Takes the answers that have come, and returns a line for each that has not.
async fn read_answers(
    client: &Client,
    token: &str,
    nodes: &mut [NodeChecks],
) -> Result<Vec<String>> {
    let (api, mut pending) = (Api::<NodeMeta>::all(client.clone()), Vec::new());
    for node in nodes.iter_mut().filter(|node| !node.answered) {
        let object = api.get_opt(&node.name).await?;
        let report = object.and_then(|object| CheckReport::read(object.annotations()));
        match report.filter(|report| report.token == token) {
            Some(report) => node.take_answer(report),
            None => pending.push(format!(
                "{} has not answered yet; its checks take some seconds",
                node.name
            )),
        }
    }
    Ok(pending)
}
