//! What people write: `validate`, `render`, `convert` and `plan`, with no cluster.

#![cfg(test)]

mod butane;
mod common;
mod files;
mod guard;
mod limits;
mod pitfalls;
mod settings;
mod software;
mod validate;
mod values;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use common::*;
use refit_proto::config::NodeConfig;
use serde_json::Value;

fn program() -> PathBuf {
    env!("CARGO_BIN_EXE_refit").into()
}
