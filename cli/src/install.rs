//! `refit install`: installs or upgrades, in an order that leaves a failed
//! install open to diagnosis.

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use k8s_openapi::{
    api::apps::v1::DaemonSet,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, ResourceExt, api::PostParams};
use refit_proto::api::{ClusterOperator, ClusterOperatorStatus, Duration, names, related_objects};

use crate::{
    deadline::Deadline,
    deploy::{self, Object, Placement, health},
    live, output,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The image of agent and daemon [default: the installed one, or localhost/refit:dev]
    #[arg(long, value_name = "REF", value_parser = deploy::image_reference)]
    image: Option<String>,
    /// Leave out the Deployment and the DaemonSet, to run both as host services
    #[arg(long, conflicts_with = "image")]
    no_workloads: bool,
    /// Only create the ClusterOperator, ControllerConfig and default pools, where missing
    #[arg(long, conflicts_with_all = ["image", "no_workloads"])]
    defaults_only: bool,
    /// How long to wait before naming what is stuck
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Duration,
}

pub async fn run(args: Args, client: &Client) -> Result<()> {
    let deadline = Deadline::after(args.timeout);
    if args.defaults_only {
        deadline.bound(create_defaults(client)).await?;
        return output::print("The ControllerConfig and the default pools exist.\n");
    }

    deadline.bound(deploy::refuse_upstream(client)).await?;
    deadline.bound(check_earlier_uninstall(client)).await?;
    output::note("Applying the namespace and the CRDs");
    let crds = deadline.bound(apply_namespace_and_crds(client)).await?;
    output::note("Applying the admission policy and the roles");
    deadline
        .bound(apply(client, deploy::admission_policy()?))
        .await?;
    deadline.bound(apply(client, deploy::access()?)).await?;
    let established = async || unestablished(client, &crds).await;
    deadline.until("the CRDs", established).await?;
    output::note("Creating the ClusterOperator, ControllerConfig and default pools, where missing");
    deadline.bound(create_defaults(client)).await?;

    if args.no_workloads {
        return output::print(
            "Refit is installed, and its workloads were left alone. Start them with \
             `refit install --image REF`, or run refit-agent and refitd as host services.\n",
        );
    }
    let image = match args.image {
        Some(image) => image,
        None => deadline.bound(installed_image(client)).await?,
    };
    let started = start_workloads(client, &image, deadline).await;
    started.inspect_err(|_| output::note("`refit must-gather --dest-dir DIR` collects more."))?;
    output::print(&format!("Refit runs from {image}.\n"))
}

async fn apply(client: &Client, objects: Vec<Object>) -> Result<()> {
    try_join_all(objects.iter().map(|object| object.apply(client))).await?;
    Ok(())
}

async fn check_earlier_uninstall(client: &Client) -> Result<()> {
    let Some(config) = live::controller(client).await? else {
        return Ok(());
    };
    if config.metadata.deletion_timestamp.is_some() {
        bail!("the ControllerConfig is being deleted; finish that with `refit uninstall` first");
    }
    if config.spec.restore {
        output::warn(
            "the ControllerConfig has spec.restore set, so every pool's target is the empty \
             config; remove that field to apply your configs again",
        );
    }
    Ok(())
}

/// Returns the names of the CRDs.
async fn apply_namespace_and_crds(client: &Client) -> Result<Vec<String>> {
    let objects = deploy::namespace_and_crds()?;
    try_join_all(objects.iter().map(async |object| {
        let (key, _) = names::APP_LABEL;
        let foreign = object.name() == deploy::SHARED_CRD
            && object
                .live(client)
                .await?
                .is_some_and(|crd| !crd.labels().contains_key(key));
        if foreign {
            Ok(())
        } else {
            object.apply(client).await
        }
    }))
    .await?;
    let crds = objects
        .iter()
        .filter(|o| o.kind() == "CustomResourceDefinition");
    Ok(crds.map(Object::name).collect())
}

async fn unestablished(client: &Client, names: &[String]) -> Result<Vec<String>> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let crds = try_join_all(names.iter().map(|name| api.get(name))).await;
    let crds = crds.context("cannot read the CRDs")?;
    let pending = crds.into_iter().filter_map(|crd| {
        let name = crd.name_any();
        let conditions = crd.status.and_then(|s| s.conditions).unwrap_or_default();
        let find = |kind, status| {
            conditions
                .iter()
                .find(|c| c.type_ == kind && c.status == status)
        };
        if find("Established", "True").is_some() {
            return None;
        }
        let clash = find("NamesAccepted", "False").and_then(|c| c.message.as_deref());
        Some(format!(
            "CRD {name}: {}",
            clash.unwrap_or("not established")
        ))
    });
    Ok(pending.collect())
}

/// All at once: the API server holds each creation in a new CRD for two seconds.
async fn create_defaults(client: &Client) -> Result<()> {
    let defaults = deploy::defaults()?;
    let created = try_join_all(defaults.iter().map(|object| object.create(client)));
    let (operator, created) = tokio::join!(create_cluster_operator(client), created);
    // It serves diagnosis only, and the agent creates it too.
    if let Err(error) = operator.context("cannot create the ClusterOperator") {
        output::warn(&output::describe(&error));
    }
    created.map(drop)
}

/// One pass, and one attempt at the status: a status that someone else wrote first is kept.
async fn create_cluster_operator(client: &Client) -> kube::Result<()> {
    let api = Api::<ClusterOperator>::all(client.clone());
    let (name, params) = (names::CLUSTER_OPERATOR, PostParams::default());
    let written = async {
        let empty = ClusterOperator::new(name, Default::default());
        let mut operator = api.create(&params, &empty).await?;
        operator.status = Some(ClusterOperatorStatus {
            related_objects: related_objects(),
            ..Default::default()
        });
        api.replace_status(name, &params, &operator).await
    };
    match written.await {
        Err(kube::Error::Api(s)) if s.is_already_exists() || s.is_conflict() => Ok(()),
        result => result.map(drop),
    }
}

async fn installed_image(client: &Client) -> Result<String> {
    let found = live::agent(client).await?;
    let containers = found.and_then(|d| Some(d.spec?.template.spec?.containers));
    let agent = containers.into_iter().flatten().find(|c| c.name == "agent");
    let image = agent.and_then(|container| container.image);
    Ok(image.unwrap_or_else(|| deploy::DEFAULT_IMAGE.to_owned()))
}

async fn start_workloads(client: &Client, image: &str, deadline: Deadline) -> Result<()> {
    let daemon_sets = Api::<DaemonSet>::namespaced(client.clone(), names::NAMESPACE);
    let installed = async { Ok(daemon_sets.get_opt(names::DAEMON).await?.is_some()) };
    let upgrading = deadline.bound(installed).await?;

    output::note(&format!("Starting the agent from {image}"));
    let mut agent = deploy::agent(image)?;
    let placement = deadline.bound(Placement::find(client)).await?;
    placement.note().into_iter().for_each(output::note);
    placement.warning().into_iter().for_each(output::warn);
    for object in &mut agent {
        placement.apply_to(object);
    }
    deadline.bound(apply(client, agent)).await?;
    // In an upgrade the old agent has completed the ControllerConfig already.
    // The new image has to prove itself there before any daemon is replaced.
    let agent_works = async || {
        let templates = match health::disabled(client).await? {
            Some(_) => Vec::new(),
            None => health::templates(client).await?,
        };
        if templates.is_empty() && !upgrading {
            return Ok(templates);
        }
        Ok([health::agent(client).await?, templates].concat())
    };
    deadline.until("the agent", agent_works).await?;
    if let Some(why) = deadline.bound(health::disabled(client)).await? {
        output::warn(&format!(
            "the agent is disabled, so the daemons are left out: {why}"
        ));
        return Ok(());
    }

    output::note("Starting the daemons");
    deadline
        .bound(apply(client, deploy::daemon(image)?))
        .await?;
    let all_run = async || {
        let (agent, daemons) = tokio::try_join!(health::agent(client), health::daemons(client))?;
        Ok([agent, daemons].concat())
    };
    deadline.until("the workloads", all_run).await
}
