//! What changed packages cost, and the operations that they come to.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use refit_proto::{
    paths::{below_unit_directory, is_within},
    plan::{ChangeKind, Component, Software, Subject},
    text,
};

use crate::{
    disk::{Item, Tree},
    machine::Machine,
    platform::{
        boot::Boot,
        packages::{image_beside_modules, is_initramfs, is_of_kernel, kernel_at, kernel_named},
    },
    store::{
        PackageChange,
        operations::{Kernel, Operation, Packages},
    },
    update::fetch::PackageWork,
};

/// By release, whether the changes put a kernel into `/boot` or take it away.
fn changed_kernels<'a>(tree: Tree, work: &'a PackageWork) -> Result<BTreeMap<&'a str, bool>> {
    let mut kernels = BTreeMap::new();
    for (path, item) in work.files.iter() {
        if let Some(release) = kernel_at(path) {
            *kernels.entry(release).or_default() |= *item != Item::Absent;
        }
    }
    for change in &work.changes {
        let comes_or_goes = change.before.is_some() != change.after.is_some();
        if let Some(release) = kernel_named(&change.name).filter(|_| comes_or_goes)
            && tree
                .stat(&tree.resolve(&image_beside_modules(release))?)?
                .is_some()
        {
            kernels.entry(release).or_insert(change.after.is_some());
        }
    }
    Ok(kernels)
}

/// The services and sockets that the new versions have.
fn units(work: &PackageWork) -> Vec<String> {
    let files = work
        .files
        .iter()
        .filter(|(_, item)| item.contents().is_some());
    let names = files.filter_map(|(path, _)| below_unit_directory(path));
    let is_single = |name: &&str| {
        !name.contains(['/', '@']) && (name.ends_with(".service") || name.ends_with(".socket"))
    };
    names.filter(is_single).map(str::to_owned).collect()
}

/// What going back after a failed boot must know of the packages' files.
fn owners(work: &PackageWork) -> BTreeMap<String, String> {
    let mut owners = work.owners.clone();
    owners.retain(|path, _| {
        let has_contents = work
            .files
            .get(path)
            .is_some_and(|item| item.contents().is_some());
        Component::at_path(path).is_some() || has_contents && !is_within(path, "/etc")
    });
    owners
}

/// The kernel that a change of packages makes the node run, if it is not the running kernel.
pub async fn kernel(
    tree: Tree<'_>,
    machine: &impl Machine,
    work: &PackageWork,
) -> Result<Option<Kernel>> {
    let kernels = changed_kernels(tree, work)?;
    let [removed, added] = [false, true].map(|is_added| {
        let releases = kernels.keys().copied();
        releases
            .filter(|release| kernels[release] == is_added)
            .collect::<Vec<_>>()
    });
    if added.is_empty() && removed.is_empty() {
        return Ok(None);
    }
    let before = machine.facts()?.kernel_release;
    if added.is_empty() && !removed.contains(&&*before) {
        return Ok(None);
    }
    ensure!(
        !added.contains(&&*before),
        "a package would overwrite the running kernel {before}, and leave none to go back to; name a kernel of another release"
    );
    ensure!(
        added.len() < 2,
        "only one kernel can be tried, and the packages bring {}; name one",
        text::some_of(&added, 3)
    );
    let boot = Boot::new(tree, machine);
    let present = boot
        .kernels()
        .await
        .context("the kernel cannot be changed")?;
    let remaining = present
        .iter()
        .map(String::as_str)
        .find(|release| !removed.contains(release));
    let after = added
        .first()
        .copied()
        .or(remaining)
        .context("the node would be left with no kernel; name another")?;
    let mut owners = work.owners.iter();
    let own = owners.find_map(|(path, owner)| (kernel_at(path) == Some(&before)).then_some(owner));
    let is_deferred = |change: &&PackageChange| {
        change.after.is_none() && (is_of_kernel(&change.name) || own == Some(&change.name))
    };
    Ok(Some(Kernel {
        is_new: !present.iter().any(|release| release == after),
        after: after.to_owned(),
        before,
        arguments: Vec::new(),
        old_choice: boot.kernel_choice()?,
        removals: work.changes.iter().filter(is_deferred).cloned().collect(),
    }))
}

/// A node goes by the files in a package, and knows of dependencies too.
pub fn facts(work: &PackageWork, kernel: Option<&Kernel>) -> BTreeMap<Subject, Software> {
    let is_tried =
        |release| kernel.is_some_and(|kernel| [&*kernel.before, &*kernel.after].contains(&release));
    let mut facts = BTreeMap::new();
    for change in &work.changes {
        let mut software = Software::new(match (&change.before, &change.after) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Removed,
            _ => ChangeKind::Modified,
        });
        software.components.extend(
            kernel_named(&change.name)
                .is_some_and(is_tried)
                .then_some(Component::Kernel),
        );
        for (path, _) in work
            .owners
            .iter()
            .filter(|(_, owner)| **owner == change.name)
        {
            let is_kernel = kernel.is_some() && kernel_at(path).is_some();
            software
                .components
                .extend(Component::at_path(path).or(is_kernel.then_some(Component::Kernel)));
            software.has_units |= below_unit_directory(path).is_some();
        }
        facts.insert(Subject::Package(change.name.clone()), software);
    }
    facts
}

/// The kernel's operation comes first: it keeps the old kernel the default while the packages change.
pub fn operations(work: &PackageWork, kernel: Option<Kernel>) -> Vec<Operation> {
    let mut changes = work.changes.clone();
    changes.retain(|change| {
        kernel
            .as_ref()
            .is_none_or(|kernel| !kernel.removals.contains(change))
    });
    let packages = (!changes.is_empty()).then(|| Packages {
        changes,
        units: units(work),
        owners: owners(work),
    });
    let kernel = kernel.map(Operation::Kernel);
    kernel
        .into_iter()
        .chain(packages.map(Operation::Packages))
        .collect()
}

/// What the packages need in each directory. A new initramfs is written beside the old one.
pub fn space(tree: Tree, work: &PackageWork) -> Result<Vec<(&'static str, u64)>> {
    if work.changes.is_empty() {
        return Ok(Vec::new());
    }
    let mut initramfs = 0;
    for name in tree
        .list("/boot")?
        .iter()
        .filter(|name| work.builds_initramfs && is_initramfs(name))
    {
        initramfs = initramfs.max(
            tree.stat(&format!("/boot/{name}"))?
                .map_or(0, |stat| stat.size),
        );
    }
    let needs = [
        ("/usr", work.bytes),
        ("/boot", work.boot_bytes + initramfs + initramfs / 4),
    ];
    Ok(needs.into_iter().filter(|(_, bytes)| *bytes > 0).collect())
}
