//! `refit undo`, and `refit retry`, which lifts its holds.

use anyhow::{Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::{authentication::v1::SelfSubjectReview, core::v1::Secret};
use kube::{Api, Client, api::PartialObjectMeta};
use refit_proto::{
    api::{Duration, MachineConfigPool, SourceRef, SourceRevision, names},
    hold::{Hold, holds},
    rollout::{
        commands::{self, Refusal},
        undo::{self, Undo},
    },
    secret,
    text::some_of,
};

use super::{patch, print_line, started};
use crate::{deadline::Deadline, history, lease, output, pools, wait};

/// The command does its work even if the agent is slower than this.
const AGENT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct UndoArgs {
    /// The pool
    pool: String,
    /// Take back the last change of this source or Secret, such as MachineConfig/99-worker-chrony
    #[arg(long, value_name = "KIND/NAME")]
    source: Option<SourceRef>,
    /// Say what would be taken back, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Debug, clap::Args)]
pub struct RetryArgs {
    /// The pool
    pool: String,
    /// Lift only the hold of this source or Secret
    #[arg(long, value_name = "KIND/NAME")]
    source: Option<SourceRef>,
}

pub async fn undo(args: UndoArgs, client: &Client) -> Result<()> {
    let name = &args.pool;
    // Otherwise a change that was applied a moment ago would not be the last one.
    let before = settled(client, name).await?;
    let undo = hold(client, &args).await?;
    let effect = undo
        .hold
        .as_ref()
        .map_or("those entries stay as they were".to_owned(), Hold::effect);
    let taken_back = &undo.taken_back;
    if args.dry_run {
        return print_line(&format!(
            "This would take back {taken_back}. Then {effect}."
        ));
    }
    let pool = settled(client, name).await?;
    if let Some(asked) = &undo.hold
        && !holds(&pool)
            .iter()
            .any(|hold| hold.is_of_same_change(asked))
    {
        bail!(
            "{} has changed since, so pool {name} has not taken back {taken_back}; see `refit history {name}`",
            asked.source
        );
    }
    let rules = &pool.spec.rollout;
    if !rules.windows.is_empty() || !rules.gates.is_empty() {
        output::warn(&format!(
            "an undo waits for the pool's windows and gates; `refit start {name}` goes past them"
        ));
    }
    if pools::is_render_degraded(&pool) {
        output::warn(&format!(
            "the pool keeps its target while its sources do not render; see `refit status {name}`"
        ));
    }
    let target = pool
        .target()
        .filter(|target| before.target() != Some(target));
    let target = target
        .map(|target| format!(" The target is {target}; `refit diff {name}` shows what changes."));
    let text = format!(
        "Pool {name} takes back {taken_back}. Now {effect}, until the source is edited or \
         `refit retry {name}` lifts the hold.{}",
        target.unwrap_or_default()
    );
    started(client, &pool, "Undone", &text).await
}

/// Decides, and unless this is a dry run patches the pool.
async fn hold(client: &Client, args: &UndoArgs) -> Result<Undo> {
    let name = &args.pool;
    let user = if args.dry_run {
        None
    } else {
        user(client).await
    };
    // Read once, so that a change which arrives meanwhile is not taken back in place of the last one.
    let pool = pools::get(client, name).await?;
    let history = history::read(client, &pool).await?;
    let decide = async |pool: &MachineConfigPool| -> Result<Undo, Refusal> {
        let undo = undo::undo(
            pool,
            history.as_ref(),
            args.source.as_ref(),
            user.as_deref(),
        )?;
        if let Some(hold) = &undo.hold {
            require_revision(client, hold).await?;
        }
        Ok(undo)
    };
    let mut undo = decide(&pool).await?;
    if !args.dry_run {
        let anew = async |pool: &MachineConfigPool| {
            undo = decide(pool).await?;
            Ok(undo.patch.clone())
        };
        patch(client, name, anew).await?;
    }
    Ok(undo)
}

/// Refuses to go back to what has been deleted. A user who may not look is left to the agent's report.
async fn require_revision(client: &Client, hold: &Hold) -> Result<(), Refusal> {
    let Some(to) = &hold.to else {
        return Ok(());
    };
    let mut is_gone = false;
    if hold.source.is_secret() {
        let api = Api::<PartialObjectMeta<Secret>>::namespaced(client.clone(), names::NAMESPACE);
        for version in to.versions().into_values() {
            is_gone |= matches!(api.get_opt(&secret::copy_name(version)).await, Ok(None));
        }
    } else {
        let api = Api::<PartialObjectMeta<SourceRevision>>::all(client.clone());
        is_gone = matches!(api.get_opt(&to.0).await, Ok(None));
    }
    if is_gone {
        return Err(Refusal::RevisionGone(hold.source.to_string()));
    }
    Ok(())
}

pub async fn retry(args: RetryArgs, client: &Client) -> Result<()> {
    let name = &args.pool;
    let (user, mut released) = (user(client).await, Vec::new());
    let mut pool = patch(client, name, async |pool| {
        let retry = commands::retry(
            pool,
            args.source.as_ref(),
            user.as_deref(),
            Timestamp::now(),
        )?;
        released = retry.released;
        Ok(retry.patch)
    })
    .await?;
    let text = if released.is_empty() {
        format!(
            "Pool {name} tries {} again.",
            pool.target().unwrap_or_default()
        )
    } else {
        pool = settled(client, name).await?;
        format!("Pool {name} no longer holds {}.", some_of(released, 10))
    };
    started(client, &pool, "RetryRequested", &text).await
}

/// The pool, once a running agent has caught up with its sources and its holds.
async fn settled(client: &Client, name: &str) -> Result<MachineConfigPool> {
    pools::get(client, name).await?;
    if lease::absence(client).await.is_none() {
        match wait::until_current(client, name, Deadline::after(AGENT_TIMEOUT)).await {
            Ok(pool) => return Ok(pool),
            Err(error) => output::warn(&output::describe(&error)),
        }
    }
    pools::get(client, name).await
}

/// Whom the API server takes the user for. It is only for the history, so no command fails for lack of it.
async fn user(client: &Client) -> Option<String> {
    let api = Api::<SelfSubjectReview>::all(client.clone());
    let review = api
        .create(&Default::default(), &SelfSubjectReview::default())
        .await;
    review.ok()?.status?.user_info?.username
}
