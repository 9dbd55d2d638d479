//! `refit must-gather`: what a bug report needs, from a cluster in any state.
//!
//! It needs only the API server. It follows the `relatedObjects` of every
//! ClusterOperator, and Refit's own list even where that object is missing.

mod archive;
mod collect;
mod redact;
mod summary;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use kube::{Client, ResourceExt, api::DynamicObject};
use refit_proto::{
    api::{ClusterOperator, RelatedObject, related_objects},
    node::{NodeView, Progress},
    text::printable,
};

use self::{
    archive::Archive,
    collect::{Collector, within},
    summary::Summary,
};
use crate::{deploy::health, output};

/// For the reads that are not part of the collection itself.
const CHECK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write: a directory that is new or empty
    #[arg(long, value_name = "DIR")]
    dest_dir: PathBuf,
}

pub async fn run(args: Args, client: &Client) -> Result<()> {
    let version = within(CHECK_TIMEOUT, async {
        Ok(client.apiserver_version().await?)
    })
    .await;
    let version = version.context("cannot reach the cluster")?.git_version;
    let archive = Archive::create(&args.dest_dir)?;
    let mut collector = Collector::new(client, &archive);
    let mut summary = Summary::new(version);

    output::note("Collecting the ClusterOperators and their related objects");
    let all_operators = RelatedObject {
        group: "config.openshift.io".to_owned(),
        resource: "clusteroperators".to_owned(),
        ..Default::default()
    };
    let operators = collector.related(&all_operators).await?;
    summary.add(&operators);
    let (mut namespaces, mut unsettled_nodes) = (BTreeSet::new(), BTreeSet::new());
    for related in wanted(operators) {
        let objects = collector.related(&related).await?;
        summary.add(&objects);
        match (related.group.as_str(), related.resource.as_str()) {
            ("", "namespaces") => namespaces.extend(objects.iter().map(ResourceExt::name_any)),
            ("", "nodes") => unsettled_nodes.extend(objects.iter().filter_map(unsettled_node)),
            _ => {}
        }
    }

    output::note("Collecting workloads, Events and logs");
    collector.cluster_events().await?;
    for namespace in &namespaces {
        collector.namespace(namespace, &unsettled_nodes).await?;
    }
    let checks = [
        within(CHECK_TIMEOUT, health::agent(client)).await,
        within(CHECK_TIMEOUT, health::daemons(client)).await,
        within(CHECK_TIMEOUT, health::templates(client)).await,
    ];
    let checks = checks.into_iter();
    let blockers = checks.filter_map(|check| collector.or_skip("a health check", check));
    summary.put_first(blockers.flatten().collect());

    let text = summary.text(&collector.skipped);
    archive.write(&["summary.txt"], &text)?;
    let place = printable(&args.dest_dir.to_string_lossy());
    output::print(&format!("{text}\nThe report is in {place}.\n"))
}

/// Refit's own objects and every operator's, each once.
fn wanted(operators: Vec<DynamicObject>) -> Vec<RelatedObject> {
    let operators = operators.into_iter();
    let statuses = operators.filter_map(|o| o.try_parse::<ClusterOperator>().ok()?.status);
    let mut wanted = related_objects();
    for related in statuses.flat_map(|status| status.related_objects) {
        if !wanted.contains(&related) {
            wanted.push(related);
        }
    }
    wanted
}

/// The node's name, unless it is at rest.
fn unsettled_node(node: &DynamicObject) -> Option<String> {
    (NodeView::read(node.annotations()).progress() != Progress::Idle).then(|| node.name_any())
}
