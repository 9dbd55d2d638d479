//! The ClusterOperator `machine-config`: Refit's health in one object.

use std::future;

use anyhow::Result;
use jiff::Timestamp;
use kube::{Api, Client, api::PostParams};
use refit_proto::{
    api::{
        ClusterOperator, ClusterOperatorSpec, ClusterOperatorStatus as Status, Condition,
        ControllerConfig, MachineConfigPool, OperandVersion, names, pool_condition,
        related_objects,
    },
    text,
};

use crate::{
    backoff::Backoff,
    cache::{self, Cache},
    configs::Caches,
    context::SyncError,
    platform::Platforms,
};

/// Upstream's mark of a pool that the cluster cannot do without.
const REQUIRED_LABEL: &str = "operator.machineconfiguration.openshift.io/required-for-upgrade";
const AS_EXPECTED: &str = "AsExpected";

/// Keeps the object there, and its whole status true, for as long as it is polled.
pub async fn report(
    client: &Client,
    caches: &Caches,
    platforms: &Platforms,
    sync_error: &SyncError,
) {
    let mut operator = cache::watch(client, cache::named(names::CLUSTER_OPERATOR));
    let (mut caches, mut sync_error) = (caches.clone(), sync_error.subscribe());
    let mut backoff = Backoff::default();
    loop {
        let problem = sync_error.borrow().clone();
        let synced = caches.controller.borrow().synced && caches.pools.borrow().synced;
        let mut failed = false;
        if operator.borrow().synced && (synced || problem.is_some()) {
            let pools = caches.pools.borrow().clone();
            let pools: Vec<_> = pools.objects.values().map(|pool| &**pool).collect();
            let conditions = conditions(caches.controller().as_deref(), &pools, platforms, problem);
            match write(client, &operator, conditions).await {
                Ok(()) => backoff = Backoff::default(),
                Err(error) => {
                    if !cache::is_stale(&error) {
                        tracing::warn!("cannot write the ClusterOperator: {error:#}");
                    }
                    failed = true;
                }
            }
        }
        tokio::select! {
            () = async { if failed { backoff.wait().await } else { future::pending().await } } => {}
            _ = operator.changed() => {}
            _ = caches.controller.changed() => {}
            _ = caches.pools.changed() => {}
            _ = sync_error.changed() => {}
        }
    }
}

async fn write(
    client: &Client,
    cache: &Cache<ClusterOperator>,
    conditions: Vec<Condition>,
) -> Result<()> {
    let (api, params) = (
        Api::<ClusterOperator>::all(client.clone()),
        PostParams::default(),
    );
    let name = names::CLUSTER_OPERATOR;
    let cached = cache.borrow().objects.get(name).cloned();
    let mut object = match cached {
        Some(object) => (*object).clone(),
        None => {
            api.create(&params, &ClusterOperator::new(name, ClusterOperatorSpec {}))
                .await?
        }
    };
    let old = object.status.take().unwrap_or_default();
    let now = Timestamp::now();
    let status = Status {
        conditions: conditions
            .into_iter()
            .map(|c| c.since(&old.conditions, now))
            .collect(),
        versions: vec![OperandVersion {
            name: "operator".to_owned(),
            version: crate::VERSION.to_owned(),
        }],
        related_objects: related_objects(),
        extension: old.extension.clone(),
    };
    if status != old {
        object.status = Some(status);
        let written = api.replace_status(name, &params, &object).await?;
        cache::catch_up(cache, &written.metadata).await;
    }
    Ok(())
}

/// A reason and a message.
type Cause = Option<(&'static str, String)>;

fn conditions(
    controller: Option<&ControllerConfig>,
    pools: &[&MachineConfigPool],
    platforms: &Platforms,
    sync_error: Option<String>,
) -> Vec<Condition> {
    let refusal = controller.and_then(|controller| platforms.refusal(controller));
    let [progressing, degraded, not_upgradeable] = match refusal {
        Some(_) => [None, None, None],
        None => [
            progressing(controller, pools),
            degraded(controller, pools, sync_error),
            not_upgradeable(pools),
        ],
    };
    let condition = |kind, normally: bool, cause: Cause| match cause {
        Some((reason, message)) => Condition::new(kind, !normally, reason, message),
        None => Condition::new(kind, normally, AS_EXPECTED, ""),
    };
    vec![
        Condition::new(Status::AVAILABLE, true, AS_EXPECTED, "Operational"),
        condition(Status::PROGRESSING, false, progressing),
        condition(Status::DEGRADED, false, degraded),
        condition(Status::UPGRADEABLE, true, not_upgradeable),
        condition(
            Status::DISABLED,
            false,
            refusal.map(|why| ("UnsupportedPlatform", why)),
        ),
    ]
}

/// Only the initial setup counts. An ordinary rollout shows in the pool's status.
fn progressing(controller: Option<&ControllerConfig>, pools: &[&MachineConfigPool]) -> Cause {
    if controller.is_none() {
        let message = format!(
            "waiting for the ControllerConfig {}",
            names::CONTROLLER_CONFIG
        );
        return Some(("WaitingForControllerConfig", message));
    }
    let new = pools.iter().filter(|pool| {
        pool.target().is_none() && pool.condition(pool_condition::DEGRADED).is_none()
    });
    let new = text::some_of(new.map(|pool| pool.name()), 5);
    (!new.is_empty()).then(|| {
        (
            "Initializing",
            format!("waiting for the first config of {new}"),
        )
    })
}

fn degraded(
    controller: Option<&ControllerConfig>,
    pools: &[&MachineConfigPool],
    sync_error: Option<String>,
) -> Cause {
    if let Some(cause) = controller.and_then(ControllerConfig::failure) {
        return Some(("TemplatesFailed", cause.to_owned()));
    }
    if let Some(sync_error) = sync_error {
        return Some(("SyncFailed", sync_error));
    }
    let required = |pool: &MachineConfigPool| {
        pool.name() == names::MASTER || kube::ResourceExt::labels(pool).contains_key(REQUIRED_LABEL)
    };
    pools.iter().filter(|pool| required(pool)).find_map(|pool| {
        let message = format!(
            "pool {} is degraded: {}{}",
            pool.name(),
            pool.condition(pool_condition::DEGRADED)?.message,
            halted(pools)
        );
        Some(("RequiredPoolsFailed", message))
    })
}

/// A clause that names every pool whose rollout has halted, or nothing.
fn halted(pools: &[&MachineConfigPool]) -> String {
    let halted = pools.iter().filter(|pool| {
        let failed = pool.failed_target();
        failed.is_some_and(|failed| failed.halted)
    });
    match halted
        .map(|pool| pool.name())
        .collect::<Vec<_>>()
        .as_slice()
    {
        [] => String::new(),
        names => format!("; halted pools: {}", names.join(", ")),
    }
}

fn not_upgradeable(pools: &[&MachineConfigPool]) -> Cause {
    let degraded = pools
        .iter()
        .filter(|pool| pool.condition(pool_condition::DEGRADED).is_some());
    let degraded = text::some_of(degraded.map(|pool| pool.name()), 5);
    (!degraded.is_empty()).then(|| {
        (
            "DegradedPool",
            format!(
                "degraded pools: {degraded}{}; see `refit status`",
                halted(pools)
            ),
        )
    })
}
