//! `refit uninstall`: removes Refit, and leaves the nodes and users' objects.
//!
//! Every step can be repeated, so an uninstall that was cut off is finished by
//! running it again. None of them needs the agent, except a restore.

mod leftovers;
mod restore;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::{batch::v1::Job, coordination::v1::Lease};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams},
};
use refit_proto::api::{ClusterOperator, ControllerConfig, Duration, names};

use crate::{
    deadline::Deadline,
    deploy::{self, Object},
    lease::LeaseMonitor,
    live, output,
};

/// How long an agent that runs gets for cleaning up, before this command does it.
const AGENT_CLEANUP_TIMEOUT: Duration = Duration::from_secs(60);
/// Enough for a standby. This command can do the rest itself, so it waits for no new pod.
const TAKEOVER: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// First roll every node back to its originals, within each pool's budget, windows and gates
    #[arg(long)]
    restore: bool,
    /// Give up a restore after this long, with nothing removed [default: never]
    #[arg(long, value_name = "DURATION", requires = "restore")]
    timeout: Option<Duration>,
}

pub async fn run(args: Args, client: &Client) -> Result<()> {
    deploy::refuse_upstream(client).await?;
    if args.restore {
        restore::run(client, Deadline::after(args.timeout)).await?;
    }
    delete_controller_config(client).await?;

    // The agent and the daemons lose their rights first, so that they undo none of what follows.
    output::note("Removing the workloads and the roles");
    let image = deploy::DEFAULT_IMAGE;
    delete(client, deploy::access()?).await?;
    delete(client, deploy::setup(image)?).await?;
    delete(client, deploy::agent(image)?).await?;
    delete(client, deploy::daemon(image)?).await?;
    delete_setup_jobs(client).await?;

    output::note("Releasing the nodes and removing the generated configs");
    leftovers::remove(client).await?;
    delete_reports(client).await?;
    delete(client, deploy::admission_policy()?).await?;

    let nodes = if args.restore {
        "The nodes have their originals back."
    } else {
        "The nodes keep their configs."
    };
    let (key, value) = names::APP_LABEL;
    output::print(&format!(
        "Refit is uninstalled. {nodes}\n\
         Your pools and configs remain. To remove them, with the CRDs and the namespace:\n  \
         kubectl delete crd,namespace -l {key}={value}\n\
         Each node keeps an idle guard. To remove it, run there:\n  \
         /var/lib/refit/bin/refitd uninstall    # or /etc/refit/bin/refitd, if /var is noexec\n"
    ))
}

/// Deletes the object, and lets a running agent stop its rollouts and clean up.
async fn delete_controller_config(client: &Client) -> Result<()> {
    if live::controller(client).await?.is_none() {
        return Ok(());
    }
    output::note("Deleting the ControllerConfig");
    let api = Api::<ControllerConfig>::all(client.clone());
    let params = DeleteParams::default();
    let deleted = api.delete_opt(names::CONTROLLER_CONFIG, &params).await;
    deleted.context("cannot delete the ControllerConfig")?;

    let mut monitor = LeaseMonitor::new(TAKEOVER.0);
    let held = async || {
        let config = live::controller(client).await?;
        let held = config.is_some_and(|c| c.finalizers().iter().any(|f| f == names::FINALIZER));
        if !held {
            return Ok(Vec::new());
        }
        anyhow::ensure!(!monitor.has_stopped(client).await?, "no agent is running");
        Ok(vec!["the agent has not cleaned up yet".to_owned()])
    };
    if let Err(error) = Deadline::after(AGENT_CLEANUP_TIMEOUT)
        .until("the agent", held)
        .await
    {
        let why = output::describe(&error);
        output::note(&format!("Cleaning up in the agent's place: {why}"));
    }
    Ok(())
}

async fn delete(client: &Client, objects: Vec<Object>) -> Result<()> {
    try_join_all(objects.iter().map(|object| object.delete(client))).await?;
    Ok(())
}

/// `refit manifests` gives each image's Job a name of its own.
async fn delete_setup_jobs(client: &Client) -> Result<()> {
    let (key, value) = names::APP_LABEL;
    let ours = ListParams::default().labels(&format!("{key}={value}"));
    let api = Api::<Job>::namespaced(client.clone(), names::NAMESPACE);
    let params = DeleteParams::background();
    let deleted = api.delete_collection(&params, &ours).await;
    deleted.context("cannot delete the setup Jobs").map(drop)
}

/// The ClusterOperator and the Lease, which would describe an agent that is gone.
async fn delete_reports(client: &Client) -> Result<()> {
    let params = DeleteParams::default();
    let operators = Api::<ClusterOperator>::all(client.clone());
    let deleted = operators.delete_opt(names::CLUSTER_OPERATOR, &params).await;
    deleted.context("cannot delete the ClusterOperator")?;
    let leases = Api::<Lease>::namespaced(client.clone(), names::NAMESPACE);
    let deleted = leases.delete_opt(names::AGENT, &params).await;
    deleted.context("cannot delete the agent's Lease").map(drop)
}
