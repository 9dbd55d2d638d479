//! New versions of the kubelet, the runtime and their helpers: whether each runs on this node, and may.

use std::{collections::BTreeSet, io::Read};

use anyhow::{Context, Result, anyhow, ensure};
use refit_proto::{plan::Component, text};

use crate::{
    disk::Item, layout::View, machine::Machine, store::operations::PathEdit, sys::Version,
    update::fetch::PackageWork,
};

/// A kubelet may be so many minor versions behind the API server, and none ahead.
const MAX_SKEW: u32 = 3;

/// The old version is unknown if the old program does not run.
#[derive(Clone, Copy)]
pub struct Upgrade {
    pub before: Option<Version>,
    pub after: Version,
}

impl Upgrade {
    /// Whether it goes back to an earlier minor version.
    pub fn is_downgrade(self) -> bool {
        self.before
            .is_some_and(|it| it.series() > self.after.series())
    }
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
        let edit = self.edits.iter().find(|it| it.path == path);
        edit.map(|it| &it.after)
            .or(self.packages.given_back(path))
            .filter(|it| it.contents().is_some())
    }

    fn is_binary(&self, file: &Item) -> Result<bool> {
        let mut start = Vec::new();
        if let Some(digest) = file.contents() {
            self.view
                .store
                .stream(digest, &self.view.objects)?
                .take(4)
                .read_to_end(&mut start)?;
        }
        Ok(start == b"\x7fELF")
    }

    /// The same, if it may be run. A script that a config gives as text may do anything, so it is not.
    fn new_program(&self, path: &str) -> Result<Option<&Item>> {
        let mut downloads = self.downloads.iter();
        let is_download = downloads.any(|it| self.view.locate(it).is_ok_and(|it| it == path));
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
            let why = text::quoted(&text::truncate(why.trim(), 300));
            anyhow!(
                "the new {path} does not run on this node ({why}); check that it is the program itself, for this processor and distribution"
            )
        };
        let output = match self.machine.run_contents(program, flag.as_slice()).await {
            Err(error) if is_of_program(&error) => {
                return Err(refusal(&error.root_cause().to_string()));
            }
            output => output?,
        };
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        match output.status.success() || flag.is_none() {
            true => Ok(said),
            false => Err(refusal(
                said.lines().next().unwrap_or(&output.status.to_string()),
            )),
        }
    }

    /// What the update makes of the program at a path with no links in it. A packaged one
    /// may need libraries that come with it, so its package vouches for it.
    async fn new_version(&self, path: &str) -> Result<Option<String>> {
        Ok(
            match (self.new_program(path)?, self.packages.change_of(path)) {
                (Some(file), _) => Some(self.run_new(path, file, Some("--version")).await?),
                (None, change) => change.and_then(|it| Some(it.after.as_ref()?.version.clone())),
            },
        )
    }

    /// `programs` are what the kubelet's unit runs, before the update and after it.
    pub async fn kubelet(
        &self,
        [old, new]: [Option<&str>; 2],
        notes: &mut Vec<String>,
    ) -> Result<Option<Upgrade>> {
        let is_kubelet = |path: &&String| Component::at_path(path) == Some(Component::Kubelet);
        let written = self
            .edits
            .iter()
            .filter(|it| it.after.contents().is_some())
            .map(|it| &it.path);
        let mut changed = written
            .chain(self.packages.owners.keys())
            .filter(is_kubelet);
        // Behind a wrapper script, the file's name is all that there is to go by.
        let Some(program) = new.or_else(|| changed.next().map(String::as_str)) else {
            return Ok(None);
        };
        let program = match program.contains('/') {
            true => program.to_owned(),
            false => crate::sys::program::find(program)
                .unwrap_or_default()
                .display()
                .to_string(),
        };
        let (path, old) = (self.view.resolve(&program)?, old.unwrap_or(&program));
        for unused in changed.filter(|it| **it != path) {
            notes.push(format!(
                "nothing runs {unused}: the kubelet's unit runs {program}"
            ));
        }
        let is_removed = self.view.packaged.get(&path) == Some(&Item::Absent)
            && self.new_file(&path).is_none()
            || self
                .edits
                .iter()
                .any(|it| it.path == path && it.after == Item::Absent);
        ensure!(
            !is_removed,
            "the update would remove {path}, which is this node's kubelet; keep its entry"
        );
        let said = match self.new_version(&path).await? {
            Some(said) => said,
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
        let after = Version::find(&said);
        let after = after.with_context(|| {
            format!("the new {path} does not tell its version; check that it is a kubelet")
        })?;
        Ok(Some(Upgrade {
            before: self.present_version(old).await,
            after,
        }))
    }

    /// Starts each new program of the runtime once. Returns containerd's path and its upgrade, if there is one.
    pub async fn runtime(&self) -> Result<Option<(String, Upgrade)>> {
        let mut upgrade = None;
        let paths = self.edits.iter().map(|it| &it.path);
        for path in paths.chain(self.packages.owners.keys()) {
            let Some(component) = Component::at_path(path) else {
                continue;
            };
            match (component, self.new_program(path)?) {
                (Component::Runtime, _) => {
                    let after = self
                        .new_version(path)
                        .await?
                        .and_then(|it| Version::find(&it));
                    if let Some(after) = after.filter(|_| path.ends_with("/containerd")) {
                        let before = self.present_version("containerd").await;
                        upgrade = Some((path.clone(), Upgrade { before, after }));
                    }
                }
                (Component::RuntimeHelper, Some(file)) => {
                    let flag = if path.contains("-shim") {
                        "-v"
                    } else {
                        "--version"
                    };
                    self.run_new(path, file, Some(flag)).await?;
                }
                // The plugins' archive has a licence too.
                (Component::CniPlugin, Some(file)) if self.is_binary(file)? => {
                    self.run_new(path, file, None).await?;
                }
                _ => {}
            }
        }
        Ok(upgrade)
    }
}

/// Whether the kernel does not take the file, or lacks its loader.
fn is_of_program(error: &anyhow::Error) -> bool {
    let code = error
        .downcast_ref::<std::io::Error>()
        .and_then(std::io::Error::raw_os_error);
    [
        nix::libc::ENOEXEC,
        nix::libc::ENOENT,
        nix::libc::ELIBBAD,
        nix::libc::EACCES,
    ]
    .map(Some)
    .contains(&code)
}

/// Kubernetes' version skew policy.
pub fn check_skew(kubelet: Version, server: Version) -> Result<()> {
    ensure!(
        kubelet.series() <= server.series(),
        "the kubelet would be {kubelet}, which is newer than the API server's {server}; upgrade the control plane first"
    );
    ensure!(
        kubelet.major == server.major && kubelet.minor + MAX_SKEW >= server.minor,
        "the kubelet would be {kubelet}, more than {MAX_SKEW} minor versions behind the API server's {server}; give the config a kubelet of {}.{} or later",
        server.major,
        server.minor.saturating_sub(MAX_SKEW)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        Version::find(text).unwrap()
    }

    #[test]
    fn a_kubelet_is_never_ahead_and_at_most_three_versions_behind() {
        let fits = |kubelet| check_skew(version(kubelet), version("1.34.1")).is_ok();
        assert_eq!(
            ["1.30.9", "1.31.0", "1.34.7", "1.35.0", "2.33.0"].map(fits),
            [false, true, true, false, false]
        );
    }
}
