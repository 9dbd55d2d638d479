//! Rollouts by the real agent on the real API server, over simulated nodes.
//!
//! Starting a lab takes longer than most scenarios do. So each test runs
//! several at once, each in a pool of its own.

#![cfg(test)]

mod checks;
mod commands;
mod cure;
mod dashboard;
mod drains;
mod faults;
mod fields;
mod first_node;
mod gates;
mod gitops;
mod membership;
mod one_node;
mod order;
mod relay;
mod simulated;
mod templates;
mod undo;
