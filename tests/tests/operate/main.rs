//! The command line, the manifests in `deploy/` and the packages, on a real cluster.

#![cfg(test)]

mod charts;
mod commands;
mod gather;
mod install;
mod permissions;
mod uninstall;
mod workloads;

use anyhow::{Result, ensure};
use refit_tests::{Lab, lab::Command};
use serde_json::Value;

/// `kubectl get … -o json`.
async fn get(lab: &Lab, what: &str) -> Result<Value> {
    let get = lab.kubectl(&["get", "-o", "json"]).args(what.split(' '));
    Ok(serde_json::from_str(&get.run().await?)?)
}

/// The names that `kubectl get` lists.
async fn names(lab: &Lab, what: &str) -> Result<Vec<String>> {
    let get = lab.kubectl(&["get", "-o", "name", "--ignore-not-found"]);
    let listed = get.args(what.split(' ')).run().await?;
    let name = |line: &str| line.rsplit('/').next().unwrap_or(line).to_owned();
    Ok(listed.lines().map(name).collect())
}

/// `kubectl patch`, with a merge patch.
fn patch(lab: &Lab, what: &str, patch: Value) -> Command {
    let command = lab.kubectl(&["patch", "--type=merge", "-p", &patch.to_string()]);
    command.args(what.split(' '))
}

/// Runs a command that must exit 1 and say all of `expected` on standard error.
async fn refused(command: Command, expected: &[&str]) -> Result<()> {
    let output = command.output().await?;
    let printed = expected.iter().all(|text| output.stderr.contains(text));
    ensure!(
        output.code == 1 && printed,
        "expected {expected:?} of {output:#?}"
    );
    Ok(())
}
