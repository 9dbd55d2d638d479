//! A package that a config names is marked as wanted, so that the package manager does not remove it as unused.

use anyhow::Result;

use super::{Direction, Kind, Writer};
use crate::{
    machine::Machine,
    platform::packages::{self, MARKS_DIRECTORY, PackageManager},
    store::{Store, operations::Marks},
    sys,
};

impl Marks {
    async fn set(
        &self,
        store: &Store<'_>,
        machine: &impl Machine,
        direction: Direction,
    ) -> Result<()> {
        let manager = packages::manager(store, machine)?;
        let installed = manager.installed().await?;
        let (manual, automatic) = direction.pick(
            (&self.automatic, &self.manual),
            (&self.manual, &self.automatic),
        );
        for (names, is_automatic) in [(manual, false), (automatic, true)] {
            let differs = |name: &&str| {
                installed
                    .get(name)
                    .is_some_and(|now| now.is_automatic != is_automatic)
            };
            let names: Vec<_> = names.iter().map(String::as_str).filter(differs).collect();
            if !names.is_empty() {
                manager.mark(&names, is_automatic).await?;
            }
        }
        machine.flush(MARKS_DIRECTORY).await
    }
}

impl Kind for Marks {
    fn directories(&self) -> Vec<&str> {
        vec![MARKS_DIRECTORY]
    }

    async fn write(&self, writer: &Writer<'_, impl Machine>) -> Result<()> {
        let Some(machine) = writer.machine.filter(|_| writer.can_reach(MARKS_DIRECTORY)) else {
            return Ok(());
        };
        match self.set(writer.store, machine, writer.direction).await {
            // An undo must not depend on a program that the update may have broken.
            Err(error) if writer.direction == Direction::Undo && !sys::is_transient(&error) => {
                tracing::warn!("{error:#}");
                Ok(())
            }
            result => result,
        }
    }
}
