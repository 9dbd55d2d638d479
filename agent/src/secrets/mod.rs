//! Secrets on their way to nodes: `copies` keeps each value that a rendered
//! config refers to, and `grants` lets the members of its pool read that copy.

pub mod copies;
pub mod grants;
