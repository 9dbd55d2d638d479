//! apt's marks. A package that a config names is marked manual, so that `apt autoremove` leaves it.

use anyhow::Result;

use super::{Direction, Kind, Writer};
use crate::{machine::Machine, store::operations::Marks, sys};

const DIRECTORY: &str = "/var/lib/apt";

impl Marks {
    async fn set(&self, machine: &impl Machine, direction: Direction) -> Result<()> {
        let installed = machine.installed_packages().await?;
        let (manual, automatic) = direction.pick(
            (&self.automatic, &self.manual),
            (&self.manual, &self.automatic),
        );
        for (verb, names, is_automatic) in [("manual", manual, false), ("auto", automatic, true)] {
            let differs = |name: &&str| {
                installed
                    .get(name)
                    .is_some_and(|now| now.is_automatic != is_automatic)
            };
            let names: Vec<_> = names.iter().map(String::as_str).filter(differs).collect();
            if !names.is_empty() {
                let _lock = machine.lock_packages(false).await?;
                machine
                    .change_packages("apt-mark", &[&[verb], &*names].concat())
                    .await?;
            }
        }
        machine
            .run("sync", &["--file-system", DIRECTORY])
            .await
            .map(drop)
    }
}

impl Kind for Marks {
    fn directories(&self) -> Vec<&str> {
        vec![DIRECTORY]
    }

    async fn write(&self, writer: &Writer<'_, impl Machine>) -> Result<()> {
        let Some(machine) = writer.machine.filter(|_| writer.can_reach(DIRECTORY)) else {
            return Ok(());
        };
        match self.set(machine, writer.direction).await {
            // An undo must not depend on an apt that the update may have broken.
            Err(error) if writer.direction == Direction::Undo && !sys::is_transient(&error) => {
                tracing::warn!("{error:#}");
                Ok(())
            }
            result => result,
        }
    }
}
