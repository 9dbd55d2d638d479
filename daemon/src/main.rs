use std::process::ExitCode;

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    refit_support::resolver::load_no_modules();
    refitd::Cli::parse().run().await
}
