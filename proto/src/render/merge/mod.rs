//! Laying configs over one another: the later one wins, field by field.

mod finish;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    rc::Rc,
};

use crate::{
    block,
    config::{Block, Group, HostPath, Package, Source, Unit, UnitName, User, UserAccount},
    ignition::{Declared, Fragment, PathKind, PathSpec},
    paths::KUBELET_DROP_IN,
    problem::{ObjectRef, Problem},
};

/// Where something was declared.
#[derive(Clone)]
struct Origin {
    object: Rc<ObjectRef>,
    field: String,
}

impl Origin {
    fn locate(&self, problem: Problem) -> Problem {
        problem.at(&self.object, &self.field)
    }

    fn overrides(&self, earlier: &Self, what: &str) -> Problem {
        self.locate(Problem::warning(
            format!("overrides {what} of {}", earlier.object),
            "if both are meant to apply, give them different paths or join them",
        ))
    }
}

/// The configs added so far.
#[derive(Default)]
pub struct Merge {
    /// Each with the config that last gave it contents.
    paths: BTreeMap<HostPath, (PathSpec, Origin)>,
    /// Only in files that no config gives whole.
    blocks: BTreeMap<HostPath, BTreeMap<String, (Block, Origin)>>,
    units: BTreeMap<UnitName, (Unit, Origin)>,
    drop_ins: BTreeMap<(UnitName, String), Origin>,
    users: BTreeMap<String, User>,
    accounts: BTreeMap<String, (UserAccount, Origin)>,
    groups: BTreeMap<String, (Group, Origin)>,
    packages: BTreeMap<String, (Package, Origin)>,
    pub extensions: BTreeSet<String>,
    pub realtime_kernel: bool,
    pub kernel_arguments: Vec<String>,
    pub problems: Vec<Problem>,
}

impl Merge {
    pub fn add(&mut self, object: ObjectRef, fragment: Fragment) {
        let object = Rc::new(object);
        let origin = |field| Origin {
            object: object.clone(),
            field,
        };
        for (path, Declared { field, spec }) in fragment.paths {
            self.add_path(path, spec, origin(field));
        }
        for ((path, name), Declared { field, spec }) in fragment.blocks {
            self.add_block(path, name, spec, origin(field));
        }
        for (name, Declared { field, spec }) in fragment.units {
            self.add_unit(name, spec, origin(field));
        }
        for (name, Declared { field, spec }) in fragment.accounts {
            let (mut merged, _) = self.accounts.remove(&name).unzip();
            merged.get_or_insert_default().merge(spec);
            self.accounts
                .extend(merged.map(|account| (name, (account, origin(field)))));
        }
        for (name, Declared { field, spec }) in fragment.groups {
            let (mut merged, _) = self.groups.remove(&name).unzip();
            merged.get_or_insert_default().merge(spec);
            self.groups
                .extend(merged.map(|group| (name, (group, origin(field)))));
        }
        for (name, Declared { field, spec }) in fragment.packages {
            self.add_package(name, spec, origin(field));
        }
        for (name, later) in fragment.users {
            let user = self.users.entry(name).or_default();
            user.ssh_keys.extend(later.ssh_keys);
            user.password_hash = later.password_hash.or(user.password_hash.take());
        }
    }

    /// An entry that only asks for the package keeps the version that an earlier one gave.
    fn add_package(&mut self, name: String, mut later: Package, origin: Origin) {
        if let Some((spec, earlier)) = self.packages.remove(&name) {
            later.version = later
                .version
                .or(spec.version.clone())
                .filter(|_| !later.absent);
            later.on_change = later.on_change.or(spec.on_change);
            if later.absent != spec.absent
                || spec.version.is_some() && later.version != spec.version
            {
                let message = format!("overrides the package {name} of {}", earlier.object);
                let problem = Problem::warning(message, "unless that is meant, keep one entry");
                self.problems.push(origin.locate(problem));
            }
        }
        self.packages.insert(name, (later, origin));
    }

    fn add_path(&mut self, path: HostPath, later: PathSpec, origin: Origin) {
        if later.kind != PathKind::File(None) || later.overwrite {
            for (name, (_, earlier)) in self.blocks.remove(&path).unwrap_or_default() {
                let what = format!("the block {name} in {path}");
                self.problems.push(origin.overrides(&earlier, &what));
            }
        }
        let Some((spec, earlier)) = self.paths.get_mut(&path) else {
            self.paths.insert(path, (later, origin));
            return;
        };
        let is_blank = |kind: &_| matches!(kind, PathKind::File(None) | PathKind::Link(None));
        if !builds_on(&later.kind, &spec.kind) {
            self.problems.push(origin.overrides(earlier, &path));
            (*spec, *earlier) = (later, origin);
            return;
        }
        if !is_blank(&later.kind) {
            if spec.kind != later.kind && !is_blank(&spec.kind) {
                self.problems.push(origin.overrides(earlier, &path));
            }
            (spec.kind, spec.on_change, *earlier) = (later.kind, later.on_change, origin);
        }
        spec.overwrite |= later.overwrite;
        spec.mode = later.mode.or(spec.mode);
        spec.user = later.user.or(spec.user.take());
        spec.group = later.group.or(spec.group.take());
    }

    fn add_block(&mut self, path: HostPath, name: String, later: Block, origin: Origin) {
        match self.paths.get_mut(&path) {
            None => {}
            Some((spec, _)) if spec.kind == PathKind::File(None) && !spec.overwrite => {}
            Some((spec, earlier)) => {
                if let Err(problem) = write_block(spec, &name, later) {
                    let message = format!("{path}, which {} gives, {problem}", earlier.object);
                    let remedy = "put these lines into that entry, or change one of the two paths";
                    let problem = Problem::error(message, remedy);
                    self.problems.push(origin.locate(problem));
                }
                return;
            }
        }
        let blocks = self.blocks.entry(path.clone()).or_default();
        if let Some((_, earlier)) = blocks.get(&name).filter(|(old, _)| old.text != later.text) {
            let what = format!("the block {name} in {path}");
            self.problems.push(origin.overrides(earlier, &what));
        }
        blocks.insert(name, (later, origin));
    }

    fn add_unit(&mut self, name: UnitName, later: Unit, origin: Origin) {
        let blank = || (Unit::default(), origin.clone());
        let (spec, earlier) = self.units.entry(name.clone()).or_insert_with(blank);
        if later.contents.is_some() {
            if spec.contents.is_some() && spec.contents != later.contents {
                self.problems.push(origin.overrides(earlier, &name));
            }
            (spec.contents, *earlier) = (later.contents, origin.clone());
            spec.is_template = later.is_template;
        }
        spec.enabled = later.enabled.or(spec.enabled);
        spec.mask = later.mask.or(spec.mask);
        spec.live |= later.live;
        for (file, contents) in later.drop_ins {
            let differs = spec.drop_ins.get(&file).is_some_and(|old| *old != contents);
            let key = (name.clone(), file.clone());
            if let Some(earlier) = self.drop_ins.insert(key, origin.clone())
                && differs
            {
                let what = format!("{name}.d/{file}");
                self.problems.push(origin.overrides(&earlier, &what));
            }
            spec.drop_ins.insert(file, contents);
        }
    }

    /// Refuses a MachineConfig's own kubelet drop-in, which KubeletConfigs are about to replace.
    pub fn reserve_kubelet_drop_in(&mut self, is_template: impl Fn(&str) -> bool) {
        if let Some((_, origin)) = self.paths.remove(KUBELET_DROP_IN)
            && !is_template(&origin.object.name)
        {
            self.problems.push(origin.locate(Problem::error(
                format!("{KUBELET_DROP_IN} would be lost, since the pool's KubeletConfigs are rendered there"),
                "move these settings into a KubeletConfig",
            )));
        }
    }
}

/// Whether the later entry keeps the fields that it leaves out. A secret never
/// takes the mode or the owner of a file that was none.
fn builds_on(later: &PathKind, earlier: &PathKind) -> bool {
    let is_file = |kind: &_| matches!(kind, PathKind::File(_) | PathKind::Unresolved(_));
    let is_secret = |kind: &_| matches!(kind, PathKind::Unresolved(Source::Secret(_)));
    if is_secret(later) {
        is_secret(earlier)
    } else {
        is_file(later) && is_file(earlier) || mem::discriminant(later) == mem::discriminant(earlier)
    }
}

/// Puts a block into a file that a config gives whole, or says why that file cannot take it.
fn write_block(file: &mut PathSpec, name: &str, block: Block) -> Result<(), &'static str> {
    let contents = match &mut file.kind {
        PathKind::File(_) if block.is_template => {
            return Err("cannot take a block that is a template");
        }
        PathKind::File(contents) => contents,
        PathKind::Unresolved(Source::Download(_)) => return Err("is a download"),
        PathKind::Unresolved(_) => return Err("is a template or a secret"),
        _ => return Err("is not a file"),
    };
    let old = contents.as_deref().unwrap_or_default();
    let new = block::write(old, name, block.text.as_deref().map(str::as_bytes));
    let new = new.map_err(|_| "has damaged markers of this block")?;
    if let Some(later) = block.on_change {
        str::from_utf8(&new).map_err(|_| "is not text")?;
        let all = file.on_change.get_or_insert_default();
        all.restart.extend(later.restart);
        all.reload.extend(later.reload);
        all.drain |= later.drain;
        all.reboot |= later.reboot;
    }
    *contents = Some(new.into());
    Ok(())
}
