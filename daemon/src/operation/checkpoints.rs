//! Removing the state of the kubelet's CPU and memory managers.
//!
//! The kubelet does not start while that state disagrees with its settings or
//! with the machine. Too much can cause that to list it: reservations, flags,
//! huge pages. On a drained node the state is worth nothing, so it always goes.

use anyhow::Result;

use super::{Direction, Kind, Node};
use crate::{
    machine::Machine,
    store::operations::{Checkpoints, Job},
};

const FILES: [&str; 2] = ["cpu_manager_state", "memory_manager_state"];

impl Kind for Checkpoints {
    fn directories_while_stopped(&self) -> Vec<&str> {
        vec![&self.before, &self.after]
    }

    fn jobs(&self, _: Direction) -> Vec<(Job, &str)> {
        vec![(Job::Stop, &self.unit), (Job::Start, &self.unit)]
    }

    fn while_stopped(&self, node: &Node<impl Machine>) -> Result<()> {
        tracing::info!("reset the CPU and memory managers' state");
        let directory = node.direction.pick(&self.before, &self.after);
        let delete = |name| node.tree.delete(&format!("{directory}/{name}"));
        FILES.into_iter().try_for_each(delete)
    }
}
