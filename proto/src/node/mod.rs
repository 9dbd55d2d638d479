//! The node protocol: the annotations through which agent and daemon talk.
//!
//! [`NodeView`] is what both sides read, and [`Transition`] is the one table
//! of what either may write.

mod check_report;
mod feature;
pub mod keys;
mod template_hash;
mod transition;
mod view;
pub mod witness;

pub use check_report::{CheckReport, CheckResult, CheckState};
pub use feature::{Feature, Features};
pub use template_hash::{FIRST_BOOT_HASH, config_name, template_hash, with_template_hash};
pub use transition::{Patch, Transition};
pub use view::{
    Assignment, Attempt, Drain, DrainRequest, GoBack, NodeView, Outcome, Phase, PoolStamp,
    Progress, State, Unavailability, Unhealthy,
};

#[cfg(test)]
mod tests;
