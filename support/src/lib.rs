//! The effects that the agent, the daemon and the CLI share.

pub mod cluster;
pub mod completions;
pub mod diff;
pub mod event;
pub mod history;
pub mod listener;
pub mod logging;
pub mod manifests;
pub mod metrics;
pub mod monitoring;
pub mod proxy;
pub mod requests;
pub mod resolver;
pub mod secret_copies;
pub mod shutdown;
