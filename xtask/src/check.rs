//! `cargo xtask check`: all that can be known without a lab, and without root.

use anyhow::{Context, Result, ensure};

use crate::{cargo, test};

pub async fn run() -> Result<()> {
    for command in [
        "fmt --all --check",
        "clippy --workspace --all-targets -- -D warnings",
    ] {
        let status = cargo::command().args(command.split(' ')).status();
        ensure!(
            status.context("cannot run cargo")?.success(),
            "`cargo {command}` failed"
        );
    }
    test::run(test::Args::without_lab()).await
}
