//! A simulated apt and dpkg. A fault can strike between any two phases of their work.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    configs::{POISON, write},
    grub,
    node::Node,
};
use crate::{
    disk::{Item, Meta, Tree, memory::MemoryDisk},
    platform::packages::{Contents, Installed, Request, Solution, State, Status},
    store::{PackageChange, PackageFile, Store, operations::Job},
};

const DATABASE: &str = "/var/lib/dpkg/status";
const MARKS: &str = "/var/lib/apt/extended_states";
pub const APP: &str = "/usr/bin/app";
/// The version of `app` that brings version 2 of `library`.
pub const NEEDS_NEW_LIBRARY: &str = "9.2";
pub const OLD_KERNEL: &str = "linux-image-6.1";
pub const NEW_KERNEL: &str = "linux-image-6.2";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Row {
    version: String,
    /// Each package has one file.
    files: Vec<String>,
    is_configured: bool,
    /// Whether only its config files and its purge script are left.
    is_removed: bool,
    is_held: bool,
    is_automatic: bool,
}

impl Row {
    /// The line that `dpkg-query` prints for the package's state.
    fn listing(&self, name: &str) -> String {
        let state = match (self.is_removed, self.is_configured) {
            (true, _) => "config-files",
            (_, true) => "installed",
            _ => "unpacked",
        };
        let wanted = if self.is_held { "hold" } else { "install" };
        format!("{name} all {wanted} {state} {}\n", self.version)
    }
}

type Database = BTreeMap<String, Row>;

fn file_of(name: &str, version: &str) -> String {
    match name.strip_prefix("linux-image-") {
        Some(release) => format!("/boot/vmlinuz-{release}-{version}"),
        None => format!("/usr/bin/{name}"),
    }
}

/// Every later version of `app` depends on `library`, and so does `tool`.
fn dependency(name: &str, version: &str) -> Option<&'static str> {
    (name == "tool" || name == "app" && version != "0").then_some("library")
}

/// Every package here is for all architectures.
fn name_of(id: &str) -> &str {
    id.trim_end_matches(":all")
}

fn purge_script(name: &str) -> String {
    format!("/var/lib/dpkg/{name}.postrm")
}

/// What a package's purge script deletes.
pub fn data_of(name: &str) -> String {
    format!("/var/lib/{name}.data")
}

fn read(disk: &MemoryDisk) -> Database {
    let file = disk.peek(DATABASE);
    file.map_or_else(Database::new, |file| {
        serde_json::from_slice(&file.bytes).unwrap()
    })
}

fn put(disk: &MemoryDisk, path: &str, text: &str) {
    disk.unobserved(|| write(Tree(disk), path, text, Meta::root(0o755)).unwrap());
}

fn edit(disk: &MemoryDisk, change: impl FnOnce(&mut Database)) -> Result<()> {
    disk.faults.pass()?;
    let mut database = read(disk);
    change(&mut database);
    put(disk, DATABASE, &serde_json::to_string(&database)?);
    let automatic = database.iter().filter(|(_, row)| row.is_automatic);
    let marks = automatic
        .map(|(name, _)| format!("Package: {name}\nArchitecture: amd64\nAuto-Installed: 1\n\n"));
    put(disk, MARKS, &marks.collect::<String>());
    Ok(())
}

/// `app` is on hold, as a kubelet's package is, and marked automatic.
pub fn install(disk: &MemoryDisk) {
    install_by_hand(disk, "app", "0");
    install_by_hand(disk, OLD_KERNEL, "0");
    let mark = |row: &mut Row| (row.is_held, row.is_automatic) = (true, true);
    edit(disk, |all| mark(all.get_mut("app").unwrap())).unwrap();
}

pub fn install_by_hand(disk: &MemoryDisk, name: &str, version: &str) {
    if let Some(needed) =
        dependency(name, version).filter(|needed| installed(disk).get(needed).is_none())
    {
        install_by_hand(disk, needed, "1");
    }
    put(disk, &file_of(name, version), version);
    put(disk, &purge_script(name), "");
    edit(disk, |all| {
        let row = all.entry(name.into()).or_default();
        (row.version, row.files) = (version.into(), vec![file_of(name, version)]);
        (row.is_configured, row.is_removed) = (true, false);
    })
    .unwrap();
}

/// The packages that lack what they depend on, as `apt-get check` would name them.
pub fn broken(disk: &MemoryDisk) -> Vec<String> {
    let installed = installed(disk);
    let needed = |name: &String| dependency(name, installed.version(name)?);
    let names = installed.packages.keys();
    names
        .filter(|name| needed(name).is_some_and(|needed| installed.get(needed).is_none()))
        .cloned()
        .collect()
}

pub fn query(disk: &MemoryDisk, program: &str, arguments: &[&str]) -> Result<String> {
    let relations = |name: &str, version: &str| {
        format!(
            "{name}\tall\t{version}\t,{}\t,\t\n",
            dependency(name, version).unwrap_or_default()
        )
    };
    Ok(match (program, arguments) {
        ("dpkg-deb", [.., file]) => {
            let file = String::from_utf8(disk.peek(file).expect("dpkg-deb has no file").bytes)?;
            let (name, version) = file.split_once(' ').unwrap();
            relations(name, version)
        }
        (_, ["--show", "--showformat", _]) => read(disk)
            .iter()
            .map(|(name, row)| row.listing(name))
            .collect(),
        (_, ["--show", _]) => read(disk)
            .iter()
            .map(|(name, row)| relations(name, &row.version))
            .collect(),
        (_, ["--listfiles", name]) => read(disk)[name_of(name)].files.join("\n"),
        (_, ["--control-path", name, "postrm"]) => purge_script(name_of(name)),
        _ => anyhow::bail!("no package has {arguments:?}"),
    })
}

pub fn installed(disk: &MemoryDisk) -> Installed {
    let status = |(name, row): (String, Row)| {
        let status = Status {
            id: name.clone(),
            version: row.version,
            state: if row.is_removed {
                State::Removed
            } else if row.is_configured {
                State::Installed
            } else {
                State::Unfinished
            },
            is_held: row.is_held,
            is_automatic: row.is_automatic,
        };
        (name, status)
    };
    Installed {
        installer: "dpkg",
        architecture: "amd64".into(),
        packages: read(disk).into_iter().map(status).collect(),
    }
}

pub fn solve(store: &Store, request: &Request, installed: &Installed) -> Result<Solution> {
    let asked = request
        .change
        .iter()
        .map(|(name, entry)| (&**name, entry.version.as_deref()));
    let restored = request
        .restore
        .iter()
        .map(|(name, file)| (&**name, Some(&*file.version)));
    let mut steps: Vec<_> = asked
        .chain(restored)
        .collect::<BTreeMap<_, _>>()
        .into_iter()
        .collect();
    let unchanged = installed
        .packages
        .keys()
        .filter(|name| !request.release.contains(*name));
    let mut after: BTreeMap<_, _> = unchanged
        .map(|name| (&**name, installed.version(name)))
        .collect();
    after.extend(steps.clone());
    let needs_library = after
        .iter()
        .any(|(name, version)| version.is_some_and(|version| dependency(name, version).is_some()));
    if needs_library && installed.get("library").is_none() {
        steps.insert(0, ("library", Some("1")));
    }
    if steps.contains(&("app", Some(NEEDS_NEW_LIBRARY))) {
        steps.insert(0, ("library", Some("2")));
    }
    let released = request
        .release
        .iter()
        .filter(|name| *name != "library" || !needs_library);
    steps.extend(released.map(|name| (&**name, None)));
    let mut solution = Solution::default();
    for (name, after) in steps {
        let file = |version: &str| {
            let file = store.receive(format!("{name} {version}").as_bytes())?;
            anyhow::Ok(PackageFile {
                version: version.into(),
                file,
            })
        };
        let (before, mut contents) = (installed.version(name), Contents::default());
        let meta = Meta::root(0o755);
        contents
            .items
            .extend(before.map(|version| (file_of(name, version), Item::Absent)));
        contents
            .items
            .extend(after.map(|version| (file_of(name, version), Item::Attributes { meta })));
        solution.contents.insert(name.into(), contents);
        solution.changes.push(PackageChange {
            name: name.into(),
            before: before.map(file).transpose()?,
            after: after.map(file).transpose()?,
            is_new: !installed.packages.contains_key(name),
            is_held: installed.get(name).is_some_and(|status| status.is_held),
            is_automatic: installed
                .get(name)
                .map_or(name == "library", |now| now.is_automatic),
            ..PackageChange::default()
        });
    }
    Ok(solution)
}

fn remove_files(disk: &MemoryDisk, name: &str) -> Result<()> {
    edit(disk, |all| {
        let row = all.entry(name.into()).or_default();
        (row.is_configured, row.is_removed) = (false, false);
    })?;
    disk.faults.pass()?;
    for path in &read(disk)[name].files {
        disk.unobserved(|| Tree(disk).delete(path).unwrap());
    }
    Ok(())
}

/// What a package's scripts do. A poisoned `app` fails there, and a poisoned kernel only as it boots.
fn run_scripts(node: &Node, name: &str, version: &str) -> Result<()> {
    node.disk.faults.pass()?;
    if let Some(error) = node.broken_scripts {
        return Err(error());
    } else if name.starts_with("linux-image") {
        put_menu(&node.disk);
    } else if name == "app" {
        ensure!(!version.contains(POISON), "app's postinst failed");
        if !node.is_booting() {
            node.system
                .borrow_mut()
                .job(&node.disk, Job::Restart, "app.service")?;
        }
    }
    Ok(())
}

fn put_menu(disk: &MemoryDisk) {
    disk.unobserved(|| grub::update(disk).unwrap());
}

pub fn run(node: &Node, arguments: &[&str]) -> Result<()> {
    let disk = &node.disk;
    let mut words = arguments
        .iter()
        .copied()
        .filter(|word| !word.starts_with("--force"));
    let verb = words.next().unwrap();
    for word in words.map(name_of) {
        match verb {
            "--unpack" => {
                let file = String::from_utf8(disk.peek(word).expect("dpkg has no file").bytes)?;
                let (name, version) = file.split_once(' ').unwrap();
                ensure!(
                    node.refuses_downgrade_to.get() != Some(version),
                    "{name}'s preinst refuses a downgrade"
                );
                remove_files(disk, name)?;
                put(disk, &purge_script(name), "");
                edit(disk, |all| {
                    let row = all.get_mut(name).unwrap();
                    (row.version, row.files, row.is_held) =
                        (version.into(), vec![file_of(name, version)], false);
                })?;
                disk.faults.pass()?;
                put(disk, &file_of(name, version), version);
            }
            "--remove" => {
                remove_files(disk, word)?;
                run_scripts(node, word, "")?;
                edit(disk, |all| all.get_mut(word).unwrap().is_removed = true)?;
            }
            "--purge" => {
                if disk.peek(&purge_script(word)).is_some() {
                    disk.unobserved(|| {
                        [data_of(word), purge_script(word)]
                            .map(|path| Tree(disk).delete(&path).unwrap())
                    });
                }
                edit(disk, |all| drop(all.remove(word)))?;
            }
            "--configure" => {
                for (name, row) in read(disk)
                    .into_iter()
                    .filter(|(_, row)| !row.is_configured && !row.is_removed)
                {
                    ensure!(
                        row.files.iter().all(|path| disk.peek(path).is_some())
                            && !row.files.is_empty(),
                        "{name} is half installed"
                    );
                    run_scripts(node, &name, &row.version)?;
                    edit(disk, |all| all.get_mut(&name).unwrap().is_configured = true)?;
                }
            }
            "hold" => edit(disk, |all| all.get_mut(word).unwrap().is_held = true)?,
            "auto" | "manual" => edit(disk, |all| {
                all.get_mut(word).unwrap().is_automatic = verb == "auto"
            })?,
            _ => panic!("dpkg {arguments:?}"),
        }
    }
    Ok(())
}
