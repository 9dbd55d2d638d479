//! New versions of the kubelet, the runtime and their helpers: whether each can run on this node.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use nix::libc::{EACCES, ELIBBAD, ENOENT, ENOEXEC};
use refit_proto::{plan::Component, text};

use crate::{
    disk::Item,
    machine::Machine,
    platform::runtime::{self, Runtime},
    store::operations::PathEdit,
    sys::{Upgrade, Version},
    update::fetch::{PackageWork, is_compiled},
    view::View,
};

/// A program that an update replaces.
pub struct Replaced {
    /// With no links in it.
    pub path: String,
    pub upgrade: Upgrade,
}

pub struct Programs<'a, M> {
    pub machine: &'a M,
    /// The tree after the update.
    pub view: &'a View<'a>,
    pub edits: &'a [PathEdit],
    pub packages: &'a PackageWork,
    pub downloads: &'a BTreeSet<String>,
}

impl<M: Machine> Programs<'_, M> {
    /// The file that the update puts at a path, unless that comes from a package.
    fn new_file(&self, path: &str) -> Option<&Item> {
        let edit = self.edits.iter().find(|edit| edit.path == path);
        edit.map(|edit| &edit.after)
            .or(self.packages.given_back(path))
            .filter(|item| item.contents().is_some())
    }

    fn is_binary(&self, file: &Item) -> Result<bool> {
        let View { store, objects, .. } = self.view;
        file.contents().map_or(Ok(false), |digest| {
            is_compiled(store.stream(digest, objects)?)
        })
    }

    /// The new file, if it may be run. A script that a config gives as text may do anything, and is never run.
    fn new_program(&self, path: &str) -> Result<Option<&Item>> {
        let mut downloads = self.downloads.iter();
        let is_download = downloads.any(|download| {
            self.view
                .locate(download)
                .is_ok_and(|located| located == path)
        });
        Ok(match self.new_file(path) {
            Some(file) if is_download || self.is_binary(file)? => Some(file),
            _ => None,
        })
    }

    async fn present_version(&self, program: &str) -> Option<Version> {
        Version::find(&self.machine.run(program, &["--version"]).await.ok()?)
    }

    /// Returns what the new file says. With no `flag`, it need only start.
    async fn run_new(&self, path: &str, file: &Item, flag: Option<&str>) -> Result<String> {
        let Item::File { contents, meta } = file else {
            return Ok(String::new());
        };
        ensure!(
            meta.mode & 0o100 != 0,
            "{path} would not be executable; give it the mode \"0755\""
        );
        let program = self.view.store.stream(contents, &self.view.objects)?;
        let refusal = |why: &str| {
            let why = text::excerpt(why.trim(), 300);
            anyhow!(
                "the new {path} does not run on this node ({why}); check that it is the program itself, for this processor and distribution"
            )
        };
        let output = match self.machine.run_contents(program, flag.as_slice()).await {
            Err(error) if cannot_execute(&error) => {
                return Err(refusal(&error.root_cause().to_string()));
            }
            output => output?,
        };
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() || flag.is_none() {
            Ok(printed)
        } else {
            Err(refusal(
                printed.lines().next().unwrap_or(&output.status.to_string()),
            ))
        }
    }

    /// What the update makes of the program at a path with no links in it. A packaged one
    /// may need libraries that come with it, so its package vouches for it.
    async fn new_version(&self, path: &str) -> Result<Option<String>> {
        Ok(
            match (self.new_program(path)?, self.packages.change_of(path)) {
                (Some(file), _) => Some(self.run_new(path, file, Some("--version")).await?),
                (None, change) => {
                    change.and_then(|change| Some(change.after.as_ref()?.version.clone()))
                }
            },
        )
    }

    /// `programs` are what the kubelet's unit runs, before the update and after it.
    pub async fn kubelet(
        &self,
        [old, new]: [Option<&str>; 2],
        notes: &mut Vec<String>,
    ) -> Result<Option<Replaced>> {
        let is_kubelet = |path: &&String| Component::at_path(path) == Some(Component::Kubelet);
        let written = self
            .edits
            .iter()
            .filter(|edit| edit.after.contents().is_some())
            .map(|edit| &edit.path);
        let mut changed = written
            .chain(self.packages.owners.keys())
            .filter(is_kubelet);
        // Behind a wrapper script, the file's name is all that there is to go by.
        let Some(program) = new.or_else(|| changed.next().map(String::as_str)) else {
            return Ok(None);
        };
        let program = if program.contains('/') {
            program.to_owned()
        } else {
            crate::sys::program::find(program)
                .unwrap_or_default()
                .display()
                .to_string()
        };
        let (path, old) = (self.view.resolve(&program)?, old.unwrap_or(&program));
        for unused in changed.filter(|other| **other != path) {
            notes.push(format!(
                "nothing runs {unused}: the kubelet's unit runs {program}"
            ));
        }
        let is_removed = self.view.packaged.get(&path) == Some(&Item::Absent)
            && self.new_file(&path).is_none()
            || self
                .edits
                .iter()
                .any(|edit| edit.path == path && edit.after == Item::Absent);
        ensure!(
            !is_removed,
            "the update would remove {path}, which is this node's kubelet; keep its entry"
        );
        let printed = match self.new_version(&path).await? {
            Some(printed) => printed,
            None if !old.contains('/') || View::live(self.view.store).resolve(old)? == path => {
                return Ok(None);
            }
            None if self.new_file(&path).is_some() => return Ok(None),
            None => self
                .machine
                .run(&path, &["--version"])
                .await
                .unwrap_or_default(),
        };
        let after = Version::find(&printed);
        let after = after.with_context(|| {
            format!("the new {path} does not tell its version; check that it is a kubelet")
        })?;
        let before = self.present_version(old).await;
        Ok(Some(Replaced {
            path,
            upgrade: Upgrade { before, after },
        }))
    }

    /// Starts each new program of the runtime once. Returns the runtime's own program if that takes a reboot, with the reason.
    pub async fn runtime(&self) -> Result<Option<(String, String)>> {
        let mut reboot = None;
        let paths = self.edits.iter().map(|edit| &edit.path);
        for path in paths.chain(self.packages.owners.keys()) {
            let Some(component) = Component::at_path(path) else {
                continue;
            };
            match (component, self.new_program(path)?) {
                (Component::Runtime, _) => {
                    let after = self
                        .new_version(path)
                        .await?
                        .and_then(|output| Version::find(&output));
                    if let Some((runtime, after)) = Runtime::of_program(path).zip(after)
                        && let Some(before) = self.present_version(runtime.program).await
                        && let Some(why) = runtime.why_upgrade_reboots(before, after)
                    {
                        reboot = Some((path.clone(), why));
                    }
                }
                (Component::RuntimeHelper, Some(file)) => {
                    self.run_new(path, file, Some(runtime::version_flag(path)))
                        .await?;
                }
                // The plugins' archive has a licence too.
                (Component::CniPlugin, Some(file)) if self.is_binary(file)? => {
                    self.run_new(path, file, None).await?;
                }
                _ => {}
            }
        }
        Ok(reboot)
    }
}

/// Whether the kernel does not take the file, or lacks its loader.
fn cannot_execute(error: &anyhow::Error) -> bool {
    let code = error
        .downcast_ref::<std::io::Error>()
        .and_then(std::io::Error::raw_os_error);
    matches!(code, Some(ENOEXEC | ENOENT | ELIBBAD | EACCES))
}
