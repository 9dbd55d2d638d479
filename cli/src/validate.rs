//! `refit validate`: every problem of some manifests, with no cluster.

use anyhow::{Result, ensure};
use refit_proto::problem::{Problem, Severity};
use serde::Serialize;

use crate::{
    input::{self, Files, count, counted},
    output::{self, Format},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    valid: bool,
    objects: usize,
    errors: usize,
    warnings: usize,
    problems: &'a [Problem],
}

pub fn run(args: &Args) -> Result<()> {
    let manifests = args.files.load();
    let problems = manifests.validate();
    let (errors, warnings) = (
        count(&problems, Severity::Error),
        count(&problems, Severity::Warning),
    );
    let report = Report {
        valid: errors == 0 && (warnings == 0 || !args.strict),
        objects: manifests.objects.0.len(),
        errors,
        warnings,
        problems: &problems,
    };
    let (errors, warnings) = (counted(errors, "error"), counted(warnings, "warning"));
    match args.output {
        Format::Json => output::print_json(&report)?,
        Format::Text => {
            input::show(&problems);
            if report.valid {
                let objects = counted(report.objects, "object");
                output::print(&format!("valid: {objects}, {warnings}\n"))?;
            }
        }
    }
    ensure!(report.valid, "not valid: {errors}, {warnings}");
    Ok(())
}
