//! An update on a node, as one transaction.
//!
//! [`prepare`] checks a config against the node and writes nothing. Its result
//! is a script, which the [`Engine`] records and then carries out or undoes,
//! one journalled step at a time. `steps` decides which step comes next, and
//! `files` and `actions` are what the steps do.

mod actions;
mod edits;
mod engine;
mod files;
mod order;
mod prepare;
mod steps;
mod sysctls;
#[cfg(test)]
mod tests;
mod trial;

pub use engine::{Engine, Next};
pub use order::{Order, Origin, Policy, Request, Target};
pub use prepare::{Prepared, prepare};

use crate::{disk::Tree, store::Store};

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
