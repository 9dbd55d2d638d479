//! `refitd apply` and `refitd recover`: the same transaction, with no cluster.
//! On the running host the guard carries it out. Under `--root` this process does.

mod differences;
mod host;
pub mod inspect;
mod preview;
mod tree;

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, bail};
use refit_proto::{
    config::NodeConfig,
    node::{Assignment, Attempt, Outcome},
    text::printable,
};

use self::preview::Preview;
use crate::{
    disk::{RealDisk, Tree},
    machine::{Live, credentials},
    mailbox::{Order, Origin, Policy, Request, Resolved, Target},
    settings::Settings,
    store::{Ended, Store},
    update::Host,
};

#[derive(Debug, clap::Args)]
pub struct RootArgs {
    /// Change only this tree, and report the actions instead of taking them
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct ApplyArgs {
    /// A manifest, a directory of them, or - for standard input; repeats. Secrets and a Node among them fill in the config
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
    /// The pool whose config to apply [default: the one that the manifests are for]
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    #[command(flatten)]
    place: RootArgs,
    /// Show what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
}

fn say(line: impl ToString) -> Result<()> {
    print(&printable(&line.to_string()))
}

/// The caller has escaped the text.
fn print(text: &str) -> Result<()> {
    let written = writeln!(std::io::stdout(), "{text}");
    // A reader that has left must not end an update half way.
    written.or_else(|error| match error.kind() {
        std::io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error).context("cannot write the result"),
    })
}

fn warn(line: impl ToString) {
    writeln!(std::io::stderr(), "{}", printable(&line.to_string())).ok();
}

/// One run of `apply`.
struct Job {
    request: Request,
    order: Order,
    config: Resolved,
    /// Only the packages, the extensions and the kind of kernel, as they were declared.
    software: NodeConfig,
}

impl Job {
    fn read(args: &ApplyArgs, settings: Settings) -> Result<Self> {
        let (manifests, mut offline) =
            refit_support::manifests::render_pool(&args.files, args.pool.as_deref())?;
        offline.rendered.warnings.iter().for_each(warn);
        let node = settings.node_name.map_or_else(credentials::host_name, Ok)?;
        let secrets = Resolved::secret_paths(&offline.rendered.config);
        let values_of = manifests.resolve(&mut offline.rendered.config, &node)?;
        if let Some(other) = values_of.filter(|name| *name != node && args.place.root.is_none()) {
            warn(format_args!(
                "note: this node is {node}, and its templates get the values of the Node {other}"
            ));
        }
        let declared = &offline.rendered.config;
        let software = NodeConfig {
            packages: declared.packages.clone(),
            extensions: declared.extensions.clone(),
            realtime_kernel: declared.realtime_kernel,
            ..NodeConfig::default()
        };
        let config = Resolved::of(offline.rendered.config, secrets, |secret| {
            manifests.secret_value(secret).ok()
        })?;
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let order = Order {
            assignment: Assignment {
                config: offline.rendered.name,
                attempt: Some(Attempt::Retry(format!("local-{}", time.as_nanos()))),
            },
            target: Target::Resolved(config.clone()),
            origin: Origin::Local,
            drained: true,
        };
        let request = Request {
            node,
            policy: Policy {
                drift: Default::default(),
                ..Policy::of(offline.pool.spec, offline.policy)
            },
            order: Some(order.clone()),
            ..Request::default()
        };
        Ok(Self {
            request,
            order,
            config,
            software,
        })
    }
}

fn note(notes: &[String]) {
    notes
        .iter()
        .for_each(|note| warn(format_args!("note: {note}")));
}

fn conclude(ended: &Ended) -> Result<()> {
    note(&ended.notes);
    match &ended.outcome {
        Outcome::Done => say(format_args!("Applied {}.", ended.assignment.config)),
        Outcome::Refused { reason } => bail!("refused, and nothing was changed: {reason}"),
        Outcome::RolledBack { reason } => bail!("rolled back: {reason}"),
        Outcome::UndoFailed { reason } => bail!("{reason}"),
    }
}

pub async fn apply(args: ApplyArgs) -> Result<()> {
    let root = args.place.root.as_deref();
    let disk = RealDisk::open(root.unwrap_or(Path::new("/")))?;
    let store = Store::at(Tree(&disk))?;
    let job = Job::read(&args, Settings::load(store.tree)?)?;
    let machine = root.is_none().then(Live::new).transpose()?;
    let host = Host {
        store: &store,
        machine: machine.as_ref(),
    };
    if args.dry_run {
        let preview = Preview::of(&host, &job).await?;
        note(&preview.notes);
        preview.show()?;
        return say("Nothing was written: this is a dry run.");
    }
    match root {
        Some(_) => tree::apply(&disk, host, &job).await,
        None => host::apply(&host, &job).await,
    }
}

pub async fn recover(args: RootArgs) -> Result<()> {
    let disk = RealDisk::open(args.root.as_deref().unwrap_or(Path::new("/")))?;
    let store = Store::at(Tree(&disk))?;
    match args.root {
        Some(_) => tree::recover(&disk, &store).await?,
        None => host::recover(&store).await?,
    }
    let journal = store.journal()?;
    let config = journal
        .current
        .map_or("the empty config".into(), |current| current.name);
    say(format_args!("The node is on {config}."))
}
