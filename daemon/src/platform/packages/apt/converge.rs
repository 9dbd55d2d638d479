//! The runs of dpkg that put packages on one side of their changes.

use anyhow::{Result, ensure};
use refit_proto::text;

use super::{Apt, dpkg};
use crate::{
    machine::Machine,
    platform::packages::{Installed, PackageManager, State},
    store::{PackageChange, PackageFile, operations::Direction},
    sys::progress,
};

/// apt has checked the whole change, and dpkg sees one step of it at a time.
const FORCE: &str =
    "--force-confold,confdef,depends,depends-version,breaks,conflicts,hold,remove-reinstreq";

/// One run of dpkg.
#[derive(Debug, PartialEq, Eq)]
struct Call {
    verb: &'static str,
    words: Vec<String>,
}

fn target(change: &PackageChange, direction: Direction) -> Option<&PackageFile> {
    direction.pick(&change.before, &change.after).as_ref()
}

/// What is left to do, however far an earlier attempt got.
fn calls(
    changes: &[PackageChange],
    direction: Direction,
    installed: &Installed,
    file: impl Fn(&PackageFile) -> String,
) -> Vec<Call> {
    let mut changes: Vec<_> = changes.iter().collect();
    if direction == Direction::Undo {
        changes.reverse();
    }
    let mut calls = Vec::<Call>::new();
    let mut add = |verb, word| match calls.last_mut().filter(|last| last.verb == verb) {
        Some(last) => last.words.push(word),
        None => calls.push(Call {
            verb,
            words: vec![word],
        }),
    };
    let mut unpacked = Vec::new();
    for change in changes {
        match (
            target(change, direction),
            installed.packages.get(&change.name),
        ) {
            (Some(deb), Some(now))
                if now.version == deb.version
                    && matches!(now.state, State::Installed | State::Triggered) => {}
            (Some(deb), _) => {
                add("--unpack", file(deb));
                unpacked.push(&change.name);
            }

            (None, Some(now)) if now.state != State::Removed => add("--remove", now.id.clone()),
            (None, _) => {}
        }
        for name in change
            .then_configure
            .iter()
            .filter(|name| direction == Direction::Apply && unpacked.contains(name))
        {
            let native = installed.packages.get(name).map(|status| status.id.clone());
            add("--configure", native.unwrap_or(name.clone()));
        }
    }
    calls
}

/// The removed packages that an undo has yet to rid of their config files, by dpkg's names.
fn with_config_files_left<'a>(
    changes: &[PackageChange],
    direction: Direction,
    installed: &'a Installed,
) -> Vec<&'a str> {
    let is_due = |change: &&PackageChange| direction == Direction::Undo && change.is_new;
    let known = changes
        .iter()
        .filter(is_due)
        .filter_map(|change| installed.packages.get(&change.name));
    known
        .filter(|now| now.state == State::Removed)
        .map(|now| &*now.id)
        .collect()
}

/// Has dpkg delete a removed package's config files and forget the package, with none of its scripts.
/// The purge script deletes data which the node may have had before the update.
/// If only the files were deleted, dpkg would take that for someone's wish, and a later install would lack them.
async fn remove_config_files(apt: &Apt<'_, impl Machine>, id: &str) -> Result<()> {
    let Apt { store, machine } = *apt;
    for script in machine
        .run("dpkg-query", &["--control-path", id, "postrm"])
        .await?
        .lines()
    {
        store.tree.delete(&store.tree.resolve(script)?)?;
    }
    dpkg::run(machine, "dpkg", &[FORCE, "--purge", id]).await
}

/// dpkg lifts a hold as it unpacks, and knows nothing of dependencies that apt may remove.
fn marks(changes: &[PackageChange], installed: &Installed) -> Vec<Call> {
    let (mut held, mut automatic) = (Vec::new(), Vec::new());
    for change in changes {
        if let Some(now) = installed.get(&change.name) {
            held.extend((change.is_held && !now.is_held).then(|| change.name.clone()));
            automatic
                .extend((change.is_automatic && !now.is_automatic).then(|| change.name.clone()));
        }
    }
    let calls = [("hold", held), ("auto", automatic)].map(|(verb, words)| Call { verb, words });
    calls
        .into_iter()
        .filter(|call| !call.words.is_empty())
        .collect()
}

impl Call {
    async fn run(&self, machine: &impl Machine, program: &str, options: &[&str]) -> Result<()> {
        let words = self.words.iter().map(String::as_str);
        let arguments: Vec<_> = options
            .iter()
            .copied()
            .chain([self.verb])
            .chain(words)
            .collect();
        dpkg::run(machine, program, &arguments).await
    }
}

pub async fn converge(
    apt: &Apt<'_, impl Machine>,
    changes: &[PackageChange],
    direction: Direction,
) -> Result<()> {
    let Apt { store, machine } = *apt;
    let left = |installed: &Installed| {
        calls(changes, direction, installed, |deb| {
            store.object_path(&deb.file)
        })
    };
    let is_done = |installed: &Installed| {
        left(installed).is_empty()
            && marks(changes, installed).is_empty()
            && with_config_files_left(changes, direction, installed).is_empty()
    };
    // An update that never got the lock has nothing to undo, and need not wait for the lock again.
    let installed = apt.installed().await?;
    if is_done(&installed) && installed.unfinished().is_empty() {
        return Ok(());
    }
    let _lock = machine.lock(&dpkg::LOCK, false).await?;
    progress::say(format!(
        "dpkg is changing {}",
        text::some_of(changes.iter().map(|change| &change.name), 5)
    ));
    for deb in changes
        .iter()
        .filter_map(|change| target(change, direction))
    {
        let path = store.object_path(&deb.file);
        ensure!(
            store.has_intact(&deb.file)?,
            "{path} is missing or damaged; restore it from a backup"
        );
    }
    let mut calls = left(&apt.installed().await?);
    calls.push(Call {
        verb: "--configure",
        words: vec!["--pending".to_owned()],
    });
    let mut result = Ok(());
    for call in calls {
        if result.is_ok() || direction == Direction::Undo {
            result = result.and(call.run(machine, "dpkg", &[FORCE]).await);
        }
    }
    let installed = apt.installed().await?;
    for id in with_config_files_left(changes, direction, &installed) {
        remove_config_files(apt, id).await?;
    }
    let unfinished = installed.unfinished();
    if direction == Direction::Apply || !left(&installed).is_empty() || !unfinished.is_empty() {
        result?;
    }
    ensure!(
        unfinished.is_empty(),
        "dpkg has not finished {}",
        text::some_of(unfinished, 5)
    );
    for call in marks(changes, &installed) {
        call.run(machine, "apt-mark", &[]).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{disk::Digest, platform::packages::apt::tests::installed};

    fn change(name: &str, before: Option<&str>, after: Option<&str>) -> PackageChange {
        let file = |version: &str| PackageFile {
            version: version.into(),
            file: Digest::of(b""),
        };
        PackageChange {
            name: name.into(),
            before: before.map(file),
            after: after.map(file),
            ..PackageChange::default()
        }
    }

    #[test]
    fn only_what_is_left_is_done() {
        use Direction::{Apply, Undo};
        let upgrade = [
            change("libapp", Some("0.9"), Some("1.0-1")),
            change("app", Some("1.0-1"), Some("2")),
        ];
        let swap = [
            change("ntp", Some("1:4.2.8"), None),
            change("half", None, Some("1")),
        ];
        let pre_dependency = [
            PackageChange {
                then_configure: vec!["libnew".into()],
                ..change("libnew", None, Some("3"))
            },
            change("app", Some("1.0-1"), Some("2")),
        ];
        for (changes, direction, expected) in [
            (
                &pre_dependency,
                Apply,
                "--unpack 3; --configure libnew; --unpack 2",
            ),
            (&upgrade, Apply, "--unpack 2"),
            (&upgrade, Undo, "--unpack 0.9"),
            (&swap, Apply, "--remove ntp:amd64; --unpack 1"),
            (&swap, Undo, "--remove half:amd64"),
        ] {
            let calls = calls(changes, direction, &installed(), |file| {
                file.version.clone()
            });
            let calls: Vec<_> = calls
                .iter()
                .map(|call| format!("{} {}", call.verb, call.words.join(" ")))
                .collect();
            assert_eq!(calls.join("; "), expected);
        }
    }
}
