//! All that differs between one kind of node and another.
//!
//! No other module names a package manager, a distribution or a container runtime.
//! `docs/architecture.md` says how to add one.

pub mod boot;
pub mod kubernetes;
pub mod os;
pub mod packages;
pub mod runtime;
pub mod systemd;
