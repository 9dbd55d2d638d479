//! What people write, through a real API server.

#![cfg(test)]

#[path = "../../../cli/tests/input/common/mod.rs"]
mod common;
mod pitfalls;
mod plan;

use common::*;
use serde_json::Value;

fn program() -> std::path::PathBuf {
    refit_tests::lab::binary("refit")
}
