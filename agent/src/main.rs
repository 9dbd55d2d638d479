//! `refit-agent`.

use std::{
    io::{Write, stdout},
    panic,
    process::{self, ExitCode},
};

use anyhow::Result;
use clap::Parser;
use refit_agent::options::{Command, Options};
use refit_support::{completions, logging};

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(Command::Completions { shell }) = options.command {
        let script = completions::script(shell, refit_agent::command());
        return stdout()
            .write_all(script.as_bytes())
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    logging::init(options.log_format);
    // A leader that had lost one of its tasks would go on renewing the Lease.
    panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        process::exit(1);
    }));
    match run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> Result<()> {
    // The agent mostly waits for the API server, and each thread costs memory.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(refit_agent::run(options));
    runtime.shutdown_background();
    result
}
