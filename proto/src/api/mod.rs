//! The custom resources, as upstream defines them, with Refit's additions.

mod condition;
mod disruption;
mod duration;
mod node_policy;
mod selector;

pub use condition::*;
pub use disruption::*;
pub use duration::*;
pub use node_policy::*;
pub use selector::*;
