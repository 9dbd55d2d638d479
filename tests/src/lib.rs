//! The lab: throw-away Kubernetes clusters of real parts, for the tests, the
//! demo and the benchmarks. `docs/testing.md` describes it.

mod cluster;
pub mod fleet;
pub mod lab;
pub mod main_job;
pub mod manifests;
mod scenarios;
pub mod witness;

pub use cluster::Cluster;
pub use lab::{Lab, Node, NodeOptions, consistently, eventually, eventually_within};
pub use scenarios::{Scenarios, catch_panic};
pub use witness::Witness;
