//! An update on a node, as one transaction.
//!
//! `fetch` puts downloads and packages into the store. Then
//! [`prepare`] checks a config against the node and writes nothing. Its result
//! is a list of operations, which the [`Engine`] stores and then applies or
//! undoes, one journalled state at a time. `state` decides which state is next.

mod engine;
mod fallback_config;
mod fetch;
mod prepare;
mod purpose;
pub mod reboot_request;
mod redact;
mod state;
#[cfg(test)]
mod tests;
mod trial;

pub use engine::{Engine, Next};
pub use fetch::Fetched;
pub use prepare::{Prepared, prepare};
pub use purpose::Purpose;
pub use redact::Redactor;

use crate::{disk::Tree, health::Observe, platform::packages::Repositories, store::Store};

/// All effects that an update has on a running node, but for those on its disk.
pub trait Effects: Observe + Repositories {}

impl<M: Observe + Repositories> Effects for M {}

/// What an update works on.
pub struct Host<'a, M> {
    pub store: &'a Store<'a>,
    /// `None` under `--root`.
    pub machine: Option<&'a M>,
}

impl<'a, M> Host<'a, M> {
    pub fn tree(&self) -> Tree<'a> {
        self.store.tree
    }
}
