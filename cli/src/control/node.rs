//! `refit pause --node`, `resume --node` and `repair`.

use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;
use kube::{Client, Resource};
use refit_proto::{
    api::Duration,
    node::{Feature, Progress, Transition, keys},
};
use serde_json::json;

use super::{done, print_line};
use crate::{
    deadline::Deadline,
    output,
    pools::{self, annotate},
};

#[derive(Debug, clap::Args)]
pub struct RepairArgs {
    /// The node
    #[arg(long, value_name = "NAME")]
    node: String,
    /// Withdraw the request if the node has not carried it out by then
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: Duration,
}

pub async fn pause(client: &Client, names: &[String], paused: bool) -> Result<()> {
    let (pools, mut nodes) = (pools::all(client).await?, Vec::new());
    for name in names {
        nodes.push(pools::node(client, name).await?);
    }
    for (object, node) in nodes {
        let name = &node.name;
        if !paused && !node.view.paused {
            print_line(&format!("Node {name} is not paused."))?;
            continue;
        }
        annotate(client, name, Transition::Pause(paused).patch()).await?;
        let (reason, text) = match (paused, node.progress()) {
            (false, _) => ("Resumed", format!("Node {name} is resumed.")),
            (true, Progress::Busy) => (
                "Paused",
                format!(
                    "Node {name} is paused. Its update is called off, unless that has changed the node already."
                ),
            ),
            (true, _) => (
                "Paused",
                format!("Node {name} is paused, and keeps its config."),
            ),
        };
        let own = refit_proto::rollout::membership(&pools, &node.labels).pool;
        let own = pools
            .iter()
            .find(|pool| Some(pool.name()) == own.as_deref());
        if let Some(pool) = own.filter(|pool| pool.spec.paused && !paused) {
            output::warn(&format!(
                "its pool is paused too, until `refit resume {}`",
                pool.name()
            ));
        }
        done(client, object.object_ref(&()), reason, &text).await?;
    }
    Ok(())
}

pub async fn repair(args: RepairArgs, client: &Client) -> Result<()> {
    let name = args.node;
    let (object, node) = pools::node(client, &name).await?;
    ensure!(
        node.progress() != Progress::Unannounced,
        "no daemon has announced itself on {name}; start refitd there"
    );
    ensure!(
        node.view.features.has(Feature::Repair),
        "the daemon on {name} does not know this command; upgrade refitd there"
    );
    ensure!(
        node.progress() != Progress::Busy,
        "{name} is being updated; run this again when `refit status --node {name}` shows the end"
    );
    let Some(drift) = node.view.drift else {
        return print_line(&format!("Nothing has drifted on {name}."));
    };
    let token = Timestamp::now().as_millisecond().to_string();
    annotate(client, &name, json!({keys::REPAIR: token})).await?;
    let text = format!("Node {name} repairs {drift}.");
    done(client, object.object_ref(&()), "RepairRequested", &text).await?;

    let mut left = None;
    let pending = async || {
        let (_, node) = pools::node(client, &name).await?;
        left = node.view.drift;
        Ok(Vec::from_iter(
            node.view
                .pending_repair
                .map(|_| format!("{name} has not finished it")),
        ))
    };
    let deadline = Deadline::after(args.timeout);
    let answered = tokio::select! {
        answered = deadline.until("the repair", pending) => answered,
        Ok(()) = tokio::signal::ctrl_c() => Err(anyhow!("interrupted; the request is withdrawn")),
    };
    // A request that stayed would overwrite someone's work whenever the daemon returns.
    annotate(client, &name, json!({keys::REPAIR: null})).await?;
    answered?;
    if let Some(left) = left {
        bail!(
            "{name} still differs from its config: {left}; `refit status --node {name}` says why for a package. On the node, `journalctl -u refit-guard` says why for a path, and `systemctl status` for a service"
        );
    }
    print_line(&format!("Node {name} matches its config."))
}
