//! What the commands that read manifests share: their flags, and how they
//! print problems.

use std::path::PathBuf;

use anyhow::{Result, bail};
use console::Style;
use refit_proto::{
    manifest::Manifests,
    problem::{Problem, Severity},
};

use crate::output;

#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Files {
    /// A manifest or Butane file, a directory of them (searched in depth), or - for standard input
    #[arg(short = 'f', long = "filename", id = "filename", value_name = "PATH", required = true, num_args = 1..)]
    paths: Vec<PathBuf>,
    /// Where Butane's `local` files are [default: beside the Butane file]
    #[arg(short = 'd', long, value_name = "DIR")]
    files_dir: Option<PathBuf>,
}

impl Files {
    pub fn load(&self) -> Manifests {
        refit_support::manifests::load(&self.paths, self.files_dir.as_deref())
    }
}

/// The values of `-o` for commands that print objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ObjectFormat {
    #[default]
    Yaml,
    Json,
}

/// Prints each problem as compilers do, so that editors and CI systems can link to it.
pub fn show(problems: &[Problem]) {
    for problem in problems {
        let (level, colour) = match problem.severity {
            Severity::Error => ("ERROR", Style::new().red()),
            Severity::Warning => ("WARN", Style::new().yellow()),
            Severity::Note => ("INFO", Style::new().cyan()),
        };
        if output::logs_json() {
            output::log(level, None, &problem.to_string());
            continue;
        }
        let severity = colour.bold().for_stderr().apply_to(problem.severity);
        let parts = [
            problem.position(),
            severity.to_string(),
            problem.subject(),
            problem.message.clone(),
        ];
        let known: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        output::print_stderr(&known.join(": "));
        if !problem.remedy.is_empty() {
            output::print_stderr(&format!("  fix: {}", problem.remedy));
        }
    }
}

pub fn count(problems: &[Problem], severity: Severity) -> usize {
    problems.iter().filter(|p| p.severity == severity).count()
}

/// `1 error`, `2 errors`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Fails if one of the problems is an error.
pub fn refuse_errors(problems: &[Problem]) -> Result<()> {
    match count(problems, Severity::Error) {
        0 => Ok(()),
        errors => bail!("refused, with {}", counted(errors, "error")),
    }
}
