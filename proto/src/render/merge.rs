//! Laying configs over one another: the later one wins, field by field.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    rc::Rc,
};

use crate::{
    config::{Entry, HostPath, NodeConfig, Owner, Unit, UnitName, User},
    ignition::{Declared, Fragment, PathKind, PathSpec, UnitSpec},
    limits,
    paths::{KUBELET_DROP_IN, UNIT_DIR},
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
    units: BTreeMap<UnitName, (UnitSpec, Origin)>,
    drop_ins: BTreeMap<(UnitName, String), Origin>,
    users: BTreeMap<String, User>,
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
        for (name, Declared { field, spec }) in fragment.units {
            self.add_unit(name, spec, origin(field));
        }
        for (name, later) in fragment.users {
            let user = self.users.entry(name).or_default();
            user.ssh_keys.extend(later.ssh_keys);
            user.password_hash = later.password_hash.or(user.password_hash.take());
        }
    }

    fn add_path(&mut self, path: HostPath, later: PathSpec, origin: Origin) {
        let Some((spec, earlier)) = self.paths.get_mut(&path) else {
            self.paths.insert(path, (later, origin));
            return;
        };
        let is_blank = |kind: &_| matches!(kind, PathKind::File(None) | PathKind::Link(None));
        let same_kind = mem::discriminant(&spec.kind) == mem::discriminant(&later.kind);
        if !same_kind {
            self.problems.push(origin.overrides(earlier, &path));
            (*spec, *earlier) = (later, origin);
            return;
        }
        if !is_blank(&later.kind) {
            if spec.kind != later.kind && !is_blank(&spec.kind) {
                self.problems.push(origin.overrides(earlier, &path));
            }
            (spec.kind, *earlier) = (later.kind, origin);
        }
        spec.mode = later.mode.or(spec.mode);
        spec.user = later.user.or(spec.user.take());
        spec.group = later.group.or(spec.group.take());
    }

    fn add_unit(&mut self, name: UnitName, later: UnitSpec, origin: Origin) {
        let blank = || (UnitSpec::default(), origin.clone());
        let (spec, earlier) = self.units.entry(name.clone()).or_insert_with(blank);
        if later.contents.is_some() {
            if spec.contents.is_some() && spec.contents != later.contents {
                self.problems.push(origin.overrides(earlier, &name));
            }
            (spec.contents, *earlier) = (later.contents, origin.clone());
        }
        spec.enabled = later.enabled.or(spec.enabled);
        spec.mask = later.mask.or(spec.mask);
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

    /// The merged config, with defaults filled in, and all that was found on the way.
    pub fn finish(mut self) -> (NodeConfig, Vec<Problem>) {
        let mut problems = mem::take(&mut self.problems);
        problems.extend(self.too_many_paths());
        problems.extend(self.clashes());
        problems.extend(self.paths.iter().filter_map(incomplete));
        let paths = self.paths.into_iter();
        let units = self.units.into_iter();
        let units = units.map(|(name, (spec, _))| (name, unit(spec)));
        for user in self.users.values_mut() {
            let mut seen = BTreeSet::new();
            user.ssh_keys.retain(|key| seen.insert(key.clone()));
        }
        self.users.retain(|_, user| *user != User::default());
        let config = NodeConfig {
            paths: paths.map(|(path, (spec, _))| (path, entry(spec))).collect(),
            units: units.filter(|(_, unit)| *unit != Unit::default()).collect(),
            users: self.users,
            kernel_arguments: self.kernel_arguments,
        };
        (config, problems)
    }

    fn too_many_paths(&self) -> Option<Problem> {
        let count = self.paths.len() + self.units.len() + self.drop_ins.len();
        if count <= limits::PATHS {
            return None;
        }
        let paths = self.paths.values().map(|(_, origin)| origin);
        let units = self.units.values().map(|(_, origin)| origin);
        let mut shares = BTreeMap::<&ObjectRef, usize>::new();
        for origin in paths.chain(units).chain(self.drop_ins.values()) {
            *shares.entry(&origin.object).or_default() += 1;
        }
        let (largest, share) = shares.into_iter().max_by_key(|(_, share)| *share)?;
        let message = format!(
            "the config has {count} paths, {share} of them from here, and the limit is 10,000 paths"
        );
        let remedy = "ship large trees in a package or an image";
        Some(Problem::error(message, remedy).at(largest, "spec.config"))
    }

    /// Two declarations that cannot both be on one disk.
    fn clashes(&self) -> Vec<Problem> {
        let units = self.units.iter();
        let unit_files = units
            .filter(|(_, (spec, _))| spec.contents.is_some() || spec.mask == Some(true))
            .map(|(name, (_, origin))| (format!("{UNIT_DIR}/{name}"), origin));
        let drop_ins = self.drop_ins.iter();
        let drop_ins =
            drop_ins.map(|((unit, file), origin)| (format!("{UNIT_DIR}/{unit}.d/{file}"), origin));
        let of_units: BTreeMap<_, _> = unit_files.chain(drop_ins).collect();

        let mut problems = Vec::new();
        for (path, unit) in &of_units {
            if let Some((_, origin)) = self.paths.get(path.as_str()) {
                problems.push(origin.locate(Problem::error(
                    format!("{path} is also written as a unit, by {}", unit.object),
                    "declare it once, under systemd.units",
                )));
            }
        }
        let no_directory = |path: &str| match self.paths.get(path) {
            Some((spec, origin)) => (spec.kind != PathKind::Directory).then_some(origin),
            None => of_units.get(path).copied(),
        };
        let paths = self.paths.iter().map(|(path, (_, o))| (&**path, o));
        for (path, origin) in paths.chain(of_units.iter().map(|(path, o)| (&**path, *o))) {
            let mut parents = path.match_indices('/').map(|(end, _)| &path[..end]);
            if let Some((parent, other)) = parents.find_map(|p| Some((p, no_directory(p)?))) {
                let maker = &other.object;
                problems.push(origin.locate(Problem::error(
                    format!("{path} lies below {parent}, which {maker} makes a file or a link"),
                    "change one of the two paths",
                )));
            }
        }
        problems
    }
}

fn incomplete((path, (spec, origin)): (&HostPath, &(PathSpec, Origin))) -> Option<Problem> {
    let is_json = |bytes: &[u8]| serde_json::from_slice::<serde_json::Map<_, _>>(bytes).is_ok();
    let problem = match &spec.kind {
        PathKind::Link(None) => Problem::error(format!("{path}: no target"), "add `target`"),
        _ if **path != *KUBELET_DROP_IN => return None,
        PathKind::File(Some(contents)) if is_json(contents) => return None,
        _ => Problem::error(
            format!("{path} is the file that KubeletConfigs are rendered to, as JSON"),
            "use a KubeletConfig, or another name in that directory",
        ),
    };
    Some(origin.locate(problem))
}

fn entry(spec: PathSpec) -> Entry {
    let owner = Owner {
        user: spec.user.unwrap_or_default(),
        group: spec.group.unwrap_or_default(),
    };
    match spec.kind {
        PathKind::File(contents) => Entry::File {
            contents: contents.unwrap_or_default(),
            mode: spec.mode.unwrap_or(0o644),
            owner,
        },
        PathKind::Directory => Entry::Directory {
            mode: spec.mode.unwrap_or(0o755),
            owner,
        },
        PathKind::Link(target) => Entry::Link {
            target: target.unwrap_or_default(),
            owner,
        },
    }
}

fn unit(spec: UnitSpec) -> Unit {
    Unit {
        contents: spec.contents,
        enabled: spec.enabled,
        mask: spec.mask,
        drop_ins: spec.drop_ins,
    }
}
