//! Which node goes next, and what a pool says about it.

mod membership;
pub mod steer;

pub use membership::{Exclusion, Membership, membership};
