//! From the merged entries to a config: defaults, and what only the whole can show.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use super::{Merge, Origin};
use crate::{
    config::{
        Account, Attributes, Entry, Group, HostPath, NodeConfig, Owner, Source, Unit, User,
        UserAccount,
    },
    ignition::{PathKind, PathSpec},
    limits,
    paths::{self, KUBELET_DROP_IN, UNIT_DIR},
    plan::Uses,
    problem::{ObjectRef, Problem},
    unit_file::Settings,
    unread,
};

impl Merge {
    /// The merged config, with defaults filled in, and all that was found on the way.
    pub fn finish(mut self) -> (NodeConfig, Vec<Problem>) {
        let mut problems = mem::take(&mut self.problems);
        problems.extend(self.too_many_paths());
        problems.extend(self.too_many_packages());
        problems.extend(self.clashes());
        problems.extend(self.paths.iter().filter_map(incomplete));
        problems.extend(self.never_started());
        problems.extend(shared_ids("uid", &self.accounts, |account| account.uid));
        problems.extend(shared_ids("gid", &self.groups, |group| group.gid));
        let (mut paths, mut on_change, mut unread) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        let mut warn = |path: &HostPath, origin: &Origin, cause: Option<unread::Cause>| {
            unread.extend(cause.map(|(message, remedy)| {
                let problem = Problem::warning(format!("{path}: {message}"), remedy);
                (path.clone(), origin.locate(problem))
            }));
        };
        for (path, blocks) in &self.blocks {
            for (_, origin) in blocks.values().filter(|(block, _)| block.text.is_some()) {
                warn(path, origin, unread::cause_for_block(path));
            }
        }
        for (path, (mut spec, origin)) in self.paths {
            on_change.extend(spec.on_change.take().map(|actions| (path.clone(), actions)));
            let entry = entry(spec);
            warn(&path, &origin, unread::cause(&path, &entry));
            paths.insert(path, entry);
        }
        let blocks = self.blocks.into_iter();
        let blocks = blocks.map(|(path, blocks)| (path, without_origins(blocks)));
        self.units.retain(|_, (unit, _)| *unit != Unit::default());
        for user in self.users.values_mut() {
            let mut seen = BTreeSet::new();
            user.ssh_keys.retain(|key| seen.insert(key.clone()));
        }
        self.users.retain(|_, user| *user != User::default());
        let mut config = NodeConfig {
            paths,
            on_change,
            blocks: blocks.collect(),
            units: without_origins(self.units),
            users: self.users,
            accounts: without_origins(self.accounts),
            groups: without_origins(self.groups),
            kernel_arguments: self.kernel_arguments,
            packages: without_origins(self.packages),
            extensions: self.extensions,
            realtime_kernel: self.realtime_kernel,
        };
        config
            .accounts
            .values_mut()
            .for_each(UserAccount::normalize);
        config.groups.values_mut().for_each(Group::normalize);
        let uses = Uses::by_units_of([&config]);
        // A unit's environment file may have any name.
        unread.retain(|(path, _)| unread::by_name(path).is_none() || !uses.is_environment(path));
        problems.extend(unread.into_iter().map(|(_, problem)| problem));
        (config, problems)
    }

    /// Each block's path, and where it was declared.
    fn each_block(&self) -> impl Iterator<Item = (&str, &Origin)> {
        let files = self.blocks.iter();
        files.flat_map(|(path, blocks)| blocks.values().map(|(_, origin)| (&**path, origin)))
    }

    /// The units of `spec.units` that are written to be enabled, and that no config enables.
    fn never_started(&self) -> impl Iterator<Item = Problem> {
        self.units.iter().filter_map(|(name, (spec, origin))| {
            let (stem, kind) = name.split();
            let has = |kind| self.units.contains_key(&*format!("{stem}.{kind}"));
            let is_triggered =
                kind == "service" && ["timer", "socket", "path"].into_iter().any(has);
            let is_left =
                spec.live && spec.enabled.is_none() && !name.is_template() && !is_triggered;
            let text = spec.contents.as_ref().filter(|_| is_left)?;
            Settings::of([text]).wanted_by().next()?;
            let message = format!("no config enables {name}, so it may never start");
            Some(origin.locate(Problem::warning(message, "add `enabled: true`")))
        })
    }

    fn too_many_packages(&self) -> Option<Problem> {
        let (_, origin) = self.packages.values().nth(limits::PACKAGES)?;
        let count = self.packages.len();
        let message = format!("the config has {count} packages, and the limit is 1,000 packages");
        Some(origin.locate(Problem::error(message, "leave dependencies to apt")))
    }

    fn too_many_paths(&self) -> Option<Problem> {
        let count =
            self.paths.len() + self.each_block().count() + self.units.len() + self.drop_ins.len();
        if count <= limits::PATHS {
            return None;
        }
        let paths = self.paths.values().map(|(_, origin)| origin);
        let paths = paths.chain(self.each_block().map(|(_, origin)| origin));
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

        let paths = self.paths.iter().map(|(path, (_, o))| (&**path, o));
        let paths: Vec<_> = paths.chain(self.each_block()).collect();

        let mut problems = Vec::new();
        for (path, origin) in &paths {
            if let Some(unit) = of_units.get(*path) {
                problems.push(origin.locate(Problem::error(
                    format!("{path} is also written as a unit, by {}", unit.object),
                    "declare it once, as a unit",
                )));
            }
        }
        for (path, origin) in self.each_block() {
            if let Some((_, other)) = self.paths.get(path) {
                problems.push(origin.locate(Problem::error(
                    format!(
                        "{path} has a block, and {} sets only its mode or owner",
                        other.object
                    ),
                    "give the whole file, or set those with a file in /etc/tmpfiles.d",
                )));
            }
        }
        let no_directory = |path: &str| match self.paths.get(path) {
            Some((spec, origin)) => (spec.kind != PathKind::Directory).then_some(origin),
            None => {
                let block = self.blocks.get(path).and_then(|all| all.values().next());
                of_units
                    .get(path)
                    .copied()
                    .or(block.map(|(_, origin)| origin))
            }
        };
        let units = of_units.iter().map(|(path, o)| (&**path, *o));
        for (path, origin) in paths.into_iter().chain(units) {
            let mut parents = path.match_indices('/').map(|(end, _)| &path[..end]);
            if let Some((parent, other)) = parents.find_map(|p| Some((p, no_directory(p)?))) {
                let maker = &other.object;
                problems.push(origin.locate(Problem::error(
                    format!("{path} lies below {parent}, which {maker} makes a file or a link, or removes"),
                    "change one of the two paths",
                )));
            }
        }
        problems
    }
}

fn without_origins<K: Ord, T>(all: BTreeMap<K, (T, Origin)>) -> BTreeMap<K, T> {
    let each = all.into_iter().map(|(key, (value, _))| (key, value));
    each.collect()
}

fn shared_ids<T>(
    what: &str,
    all: &BTreeMap<String, (T, Origin)>,
    id: fn(&T) -> Option<u32>,
) -> Vec<Problem> {
    let mut owners = BTreeMap::new();
    let clashes = all.iter().filter_map(|(name, (spec, origin))| {
        let id = id(spec)?;
        let (other, object) = owners.insert(id, (name, &origin.object))?;
        let message = format!("{name} has the {what} {id}, which {object} gives to {other}");
        Some(origin.locate(Problem::error(message, format!("give each its own {what}"))))
    });
    clashes.collect()
}

fn incomplete((path, (spec, origin)): (&HostPath, &(PathSpec, Origin))) -> Option<Problem> {
    let is_json = |bytes: &[u8]| serde_json::from_slice::<serde_json::Map<_, _>>(bytes).is_ok();
    let problem = match &spec.kind {
        PathKind::Link(None) => Problem::error(format!("{path}: no target"), "add `target`"),
        PathKind::File(None) if spec.overwrite && **path != *KUBELET_DROP_IN => Problem::warning(
            format!("{path}: with no contents, this empties the file"),
            "to change only its mode or owner, use Ignition 3 and leave out `overwrite`",
        ),
        PathKind::File(_) | PathKind::Unresolved(_)
            if **path == *"/etc/sudoers" && others_may_write(spec) =>
        {
            Problem::error(
                format!("{path}: sudo refuses everyone if anyone but root may write this file"),
                "leave out the user, and use the mode 0440",
            )
        }
        PathKind::Unresolved(Source::Secret(_)) if paths::below_unit_directory(path).is_some() => {
            Problem::warning(
                format!("{path}: systemd shows a unit's settings to every user"),
                "put the secret in a file of its own, and name that in EnvironmentFile= or LoadCredential=",
            )
        }
        PathKind::Unresolved(Source::Secret(_))
            if spec.mode.is_some_and(|mode| mode & 0o004 != 0) && **path != *KUBELET_DROP_IN =>
        {
            Problem::warning(
                format!("{path}: with this mode every user of the node can read the secret"),
                "unless it is public, leave the mode out, and give it a `user`",
            )
        }
        PathKind::Unresolved(Source::Download(_))
            if is_program_path(path) && spec.mode.unwrap_or_default() & 0o111 == 0 =>
        {
            Problem::warning(
                format!("{path}: this program is not executable"),
                "give it the mode \"0755\"",
            )
        }
        _ if **path != *KUBELET_DROP_IN => return None,
        PathKind::File(Some(contents)) if is_json(contents) => return None,
        _ => Problem::error(
            format!("{path} is the file that KubeletConfigs are rendered to, as JSON"),
            "use a KubeletConfig, or another name in that directory",
        ),
    };
    Some(origin.locate(problem))
}

fn is_program_path(path: &HostPath) -> bool {
    let directory = path.parent();
    directory.is_some_and(|directory| ["bin", "sbin"].contains(&directory.file_name()))
}

fn others_may_write(spec: &PathSpec) -> bool {
    let is_other = |account: &Option<Account>| {
        account
            .as_ref()
            .is_some_and(|account| *account != Account::Id(0))
    };
    let mode = spec.mode.unwrap_or_default();
    is_other(&spec.user) || mode & 0o002 != 0 || is_other(&spec.group) && mode & 0o020 != 0
}

fn entry(spec: PathSpec) -> Entry {
    let directory = spec.kind == PathKind::Directory;
    let is_whole = spec.mode.is_some() && spec.user.is_some() && spec.group.is_some();
    if !spec.overwrite && (spec.kind == PathKind::File(None) || directory && !is_whole) {
        return Entry::Attributes(Attributes {
            directory,
            mode: spec.mode,
            user: spec.user,
            group: spec.group,
        });
    }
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
        PathKind::Absent => Entry::Absent,
        PathKind::Unresolved(source) => Entry::Unresolved {
            mode: spec.mode.unwrap_or(match source {
                Source::Secret(_) => 0o600,
                Source::Template(_) | Source::Download(_) => 0o644,
            }),
            source,
            owner,
        },
    }
}
