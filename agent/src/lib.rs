//! Refit's control-plane agent.

mod backoff;
pub mod cache;
pub mod events;
pub mod lease;
pub mod metrics;
pub mod seam;

const VERSION: &str = env!("CARGO_PKG_VERSION");
