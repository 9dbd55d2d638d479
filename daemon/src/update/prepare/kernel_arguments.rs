//! How the boot loader's arguments differ from the config's.

use anyhow::{Context, Result};

use super::inputs::Inputs;
use crate::{
    machine::Machine,
    platform::boot::{Boot, command_line},
    store::{
        ManagedArguments,
        operations::{Kernel, KernelArguments},
    },
};

pub struct ArgumentChange {
    pub operation: Option<KernelArguments>,
    /// What Refit manages in the boot loader afterwards.
    pub managed: ManagedArguments,
    pub needs_boot: bool,
}

impl ArgumentChange {
    /// `kernel` is another kernel to try, which needs a boot entry even if the arguments stay.
    pub async fn find(
        inputs: &Inputs<'_, impl Machine>,
        kernel: Option<&Kernel>,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let (old, wanted) = (&inputs.old.kernel, &inputs.config.kernel_arguments);
        let unchanged = |needs_boot| Self {
            operation: None,
            managed: old.clone(),
            needs_boot,
        };
        let Some((machine, facts)) = inputs.machine.zip(inputs.facts.as_ref()) else {
            if *wanted != old.wanted {
                notes.push(
                    "kernel arguments are set only on a running node, which tries them first"
                        .into(),
                );
            }
            return Ok(unchanged(inputs.configs()[0].kernel_arguments != *wanted));
        };
        if *wanted == old.wanted && kernel.is_none() {
            return Ok(unchanged(false));
        }
        let change = Boot::new(inputs.store.tree, machine)
            .plan(&old.added, wanted)
            .await;
        let mut change = change.context("kernelArguments cannot be applied")?;
        change.kernel = kernel.map(|kernel| kernel.after.clone());
        let differs = change.before != change.after;
        // The boot loader may have had the arguments only since the last boot.
        let is_running = command_line::contains(&command_line::words(&facts.command_line), wanted);
        Ok(Self {
            managed: ManagedArguments {
                wanted: wanted.clone(),
                added: change.after.clone(),
            },
            needs_boot: differs || *wanted != old.wanted && !is_running,
            operation: (differs || kernel.is_some()).then_some(change),
        })
    }
}
