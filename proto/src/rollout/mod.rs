//! Which node goes next, and what a pool says about it.
//!
//! [`decide_all`] looks at the pools and their members and returns the assignments
//! and each next status. The status is its only memory, so any agent can go on
//! where another stopped. [`reconcile_node`] looks at one node and returns what its
//! cordon and marks should be. Both describe writes as [`Edit`]s.

mod admission;
mod after;
pub mod blame;
pub mod commands;
mod conditions;
mod control_plane;
mod deadlines;
mod decide;
mod decision;
mod edit;
pub mod eviction;
mod expansion;
mod features;
mod gates;
pub mod history;
mod input;
mod losses;
mod member;
mod membership;
mod node;
pub mod node_report;
mod notes;
mod order;
mod queue;
mod reconcile;
mod record;
mod rejoin;
mod report;
mod silence;
pub mod source_report;
mod time;
pub mod undo;
mod verdict;
mod watch;
mod waves;
mod windows;
pub mod withdrawal;

pub use after::{describe_cycle, describe_unknown};
pub use control_plane::ControlPlane;
pub use deadlines::is_silent;
pub use decide::decide_all;
pub use decision::{Decision, Event};
pub use edit::Edit;
pub use expansion::{Expansion, Expansions, describe_missing_values};
pub use features::describe_missing_features;
pub use gates::{GateNeed, GateReading};
pub use input::{DrainReport, Input, Render};
pub use membership::{Exclusion, Membership, membership};
pub use node::{NodeProblem, NodeState, UNCONFIGURED_TAINT};
pub use queue::place_in_queue;
pub use reconcile::{Labelling, drain_to_run, reconcile_node, release, stamp};
pub use verdict::{Verdict, current_status, verdict};
pub use waves::is_soaking;

#[cfg(test)]
mod tests;
