//! The lab: throw-away Kubernetes clusters of real parts, for the tests, the
//! demo and the benchmarks. `docs/testing.md` describes it.

pub mod lab;

pub use lab::{Lab, consistently, eventually, eventually_within};
