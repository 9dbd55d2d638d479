//! `refitd status` and `refitd diff`. They take no lock and write nothing.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use refit_proto::{
    node::{Outcome, Phase},
    paths::{GUARD_UNIT, STATE_DIR},
    text::printable,
};
use serde::Serialize;

use super::{differences, print, say};
use crate::{
    disk::{RealDisk, Tree},
    guard::{
        drift,
        package_drift::{self, DriftedPackage},
        units::Units,
    },
    machine::{Live, Machine},
    mailbox::Mailbox,
    platform::packages,
    store::{Journal, Record, Store},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Look at this tree, such as the mounted disk of a node
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

#[derive(Debug, clap::Args)]
pub struct DiffArgs {
    #[command(flatten)]
    common: Args,
    /// Show the contents of secrets, and of files that others cannot read
    #[arg(long)]
    show_secrets: bool,
}

/// What `status -o json` prints: add fields, and change none.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    config: Option<String>,
    /// Whether some entries are a later config's, because they stayed after a failed boot.
    config_is_mixed: bool,
    update: Option<Update>,
    last_result: Option<LastResult>,
    drifted_paths: Vec<String>,
    /// The paths that a dropped entry left without the present file of their package.
    outdated_paths: Vec<String>,
    /// Empty under `--root`, as `stopped_units` is.
    drifted_packages: Vec<DriftedPackage>,
    stopped_units: Vec<String>,
    /// `None` under `--root`.
    guard_is_running: Option<bool>,
}

#[derive(Serialize)]
struct Update {
    config: String,
    step: &'static str,
    detail: Option<String>,
}

#[derive(Serialize)]
struct LastResult {
    config: String,
    outcome: &'static str,
    message: Option<String>,
    notes: Vec<String>,
}

impl Args {
    fn root(&self) -> &Path {
        self.root.as_deref().unwrap_or(Path::new("/"))
    }

    fn read_state(&self, store: &Store) -> Result<(Journal, Record)> {
        let unreadable = || format!("cannot read {STATE_DIR}, which only root may");
        let journal = store.journal().with_context(unreadable)?;
        let record = store.record(&journal).with_context(unreadable)?;
        // A wrong mount point must not pass for a node with no drift.
        let is_blank =
            journal.current.is_none() && journal.update.is_none() && journal.last.is_none();
        match self.root.as_ref().filter(|_| is_blank) {
            Some(root) => bail!(
                "{} has no state of Refit in {STATE_DIR}; name the node's root, with its /var mounted",
                root.display()
            ),
            None => Ok((journal, record)),
        }
    }
}

fn print_json(value: &impl Serialize) -> Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

impl Status {
    fn of(store: &Store, journal: &Journal, record: &Record) -> Self {
        let is_busy = journal.is_busy();
        let last_result = journal.last.clone().map(|last| {
            let (outcome, message) = match last.outcome {
                Outcome::Done => ("Done", None),
                Outcome::Refused { reason } => ("Refused", Some(reason)),
                Outcome::RolledBack { reason } => ("RolledBack", Some(reason)),
                Outcome::UndoFailed { reason } => ("UndoFailed", Some(reason)),
            };
            let (config, notes) = (last.assignment.config, last.notes);
            LastResult {
                config,
                outcome,
                message,
                notes,
            }
        });
        Self {
            config: journal.config_name().map(str::to_owned),
            config_is_mixed: journal.current_is_mixed(),
            outdated_paths: drift::outdated(store, record).into_iter().collect(),
            update: journal.running().cloned().map(|update| Update {
                step: if is_busy {
                    update.state.phase()
                } else {
                    Phase::UndoFailed
                }
                .as_str(),
                config: update.assignment.config,
                detail: None,
            }),
            last_result,
            drifted_paths: if is_busy {
                Vec::new()
            } else {
                drift::scan(store, record).into_iter().collect()
            },
            ..Self::default()
        }
    }

    fn rows(self) -> Vec<(&'static str, String)> {
        let mut rows = vec![("Config", self.config.unwrap_or("none".into()))];
        if let Some(Update {
            config,
            step,
            detail,
        }) = self.update
        {
            rows.push(("Update", format!("{step}: {config}")));
            rows.extend(detail.map(|detail| ("", detail)));
        }
        if let Some(last) = self.last_result {
            rows.push(("Last", format!("{}: {}", last.outcome, last.config)));
            rows.extend(last.message.map(|message| ("Cause", message)));
            rows.extend(last.notes.into_iter().map(|note| ("Note", note)));
        }
        rows.extend(
            self.config_is_mixed
                .then(|| ("Drift", drift::MIXED.to_owned())),
        );
        rows.extend(
            self.drifted_packages
                .iter()
                .map(|package| ("Drift", package.to_string())),
        );
        rows.extend(
            self.outdated_paths
                .iter()
                .map(|path| ("Drift", drift::describe_outdated(path))),
        );
        rows.extend(self.drifted_paths.into_iter().map(|path| ("Drift", path)));
        rows.extend(
            self.stopped_units
                .iter()
                .map(|unit| ("Drift", format!("{unit} (not running)"))),
        );
        let stopped = || {
            (
                "Guard",
                format!("not running; see `systemctl status {GUARD_UNIT}`"),
            )
        };
        rows.extend((self.guard_is_running == Some(false)).then(stopped));
        rows
    }
}

pub async fn status(args: Args) -> Result<()> {
    let disk = RealDisk::open(args.root())?;
    let store = Store::at(Tree(&disk))?;
    let (journal, record) = args.read_state(&store)?;
    let mut status = Status::of(&store, &journal, &record);
    if args.root.is_none() {
        let machine = Live::new()?;
        let is_running = machine.unit(GUARD_UNIT).await?.is_active();
        // A download or a drain comes before anything is in the journal.
        let report = Mailbox::at(args.root())
            .report()?
            .filter(|_| is_running)
            .unwrap_or_default();
        if let Some((assignment, phase)) = report.activity {
            let (config, step, detail) = (assignment.config, phase.as_str(), report.detail);
            status.update = Some(Update {
                config,
                step,
                detail,
            });
        }
        let config = store.config(&record)?;
        if status.update.is_none() {
            status
                .stopped_units
                .extend(Units::of(&config, &machine).await.stopped);
        }
        if !journal.is_busy() && (!config.packages.is_empty() || journal.unrestored.is_some()) {
            let installed = packages::installed(&store, &machine).await?;
            status.drifted_packages =
                package_drift::find(&config.packages, journal.unrestored.as_ref(), &installed);
        }
        status.guard_is_running = Some(is_running);
    }
    match args.output {
        Format::Json => print_json(&status),
        Format::Text => status
            .rows()
            .iter()
            .try_for_each(|(label, text)| say(format_args!("{label:7} {text}"))),
    }
}

pub fn diff(args: &DiffArgs) -> Result<()> {
    let disk = RealDisk::open(args.common.root())?;
    let store = Store::at(Tree(&disk))?;
    let (journal, record) = args.common.read_state(&store)?;
    anyhow::ensure!(
        !journal.is_busy(),
        "an update is changing the files; `refitd status` shows its step"
    );
    let paths = differences::all(&store, &record, args.show_secrets)?;
    if args.common.output == Format::Json {
        return print_json(&serde_json::json!({ "paths": paths }));
    }
    if paths.is_empty() {
        return say(
            "No managed path has drifted. `refitd status` also shows packages and stopped services.",
        );
    }
    for difference in paths {
        say(format_args!("--- {} in the config", difference.path))?;
        say(format_args!("+++ {} on the node", difference.path))?;
        for line in difference.diff {
            print(
                &line
                    .split('\t')
                    .map(printable)
                    .collect::<Vec<_>>()
                    .join("\t"),
            )?;
        }
    }
    Ok(())
}
