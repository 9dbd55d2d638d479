//! SELinux labels. A replaced file keeps its label, and a new one gets the policy's.

use anyhow::Result;

use super::{Direction, Writer};
use crate::machine::Machine;

/// Labels the paths that an update has created.
pub async fn label(writer: &Writer<'_, impl Machine>, paths: &[&str]) -> Result<()> {
    let applies = writer.direction == Direction::Apply && !paths.is_empty();
    let Some(machine) = writer.machine.filter(|_| applies) else {
        return Ok(());
    };
    if machine.facts()?.selinux && machine.has_program("restorecon") {
        for paths in paths.chunks(100) {
            let arguments = [&["-i"], paths].concat();
            machine.run("restorecon", &arguments).await?;
        }
    }
    Ok(())
}
