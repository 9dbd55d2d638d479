//! Which node goes next, and what a pool says about it.
//!
//! [`decide`] looks at one pool and its members and returns the assignments
//! and the next status. That status is its only memory, so any agent can go on
//! where another stopped. [`upkeep`] looks at one node and returns what its
//! cordon and marks should be. Both describe writes as [`Edit`]s.

mod admission;
mod decide;
mod edit;
mod member;
mod membership;
mod node;
mod record;
mod report;
pub mod steer;
mod upkeep;
mod waves;

pub use admission::{ControlPlane, GateNeed, GateReading};
pub use decide::{Decision, DrainReport, Event, Input, Render, decide};
pub use edit::Edit;
pub use membership::{Exclusion, Membership, membership};
pub use node::{Ailment, NodeState, UNCONFIGURED_TAINT};
pub use upkeep::{drain_to_run, release, stamp, upkeep};

#[cfg(test)]
mod tests;
