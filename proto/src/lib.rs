//! What the agent, the daemon and the CLI agree on. Nothing here does I/O or
//! reads a clock, so a preview cannot disagree with a rollout.

pub mod api;
pub mod block;
pub mod butane;
pub mod config;
pub mod early_boot;
pub mod field;
pub mod hold;
pub mod ignition;
mod kubelet;
pub mod limits;
pub mod manifest;
mod named_enum;
pub mod node;
pub mod paths;
mod plain;
pub mod plan;
pub mod problem;
pub mod quantity;
pub mod render;
pub mod resolve;
pub mod rollout;
pub mod secret;
#[cfg(any(test, feature = "simulated-daemon"))]
pub mod simulated;
pub mod template;
pub mod text;
pub mod unit_file;
pub mod unread;
