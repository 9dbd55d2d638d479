//! Putting the guard on a host, and taking it off.

use std::{fs::File, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use refit_proto::paths::{GUARD_UNIT, UNIT_DIR};

use crate::{
    disk::{Body, Digest, Item, Meta, RealDisk, Tree, parent},
    machine::systemd::Systemd,
    mailbox::Mailbox,
    store::{Marker, Store, operations::Job},
};

const UNIT: &str = include_str!("../../../systemd/refit-guard.service");
/// The program's path in the unit, and its path if the state directory is `noexec`.
const PROGRAMS: [&str; 2] = ["/var/lib/refit/bin/refitd", "/etc/refit/bin/refitd"];
const OWN_PROGRAM: &str = "/proc/self/exe";
const JOB_TIMEOUT: Duration = Duration::from_secs(120);

struct Places {
    program: String,
    /// The other place that the program can have.
    unused: String,
    unit_text: String,
    unit: String,
    links: [String; 2],
}

impl Places {
    fn of(disk: &RealDisk, store: &Store) -> Result<Self> {
        let link = |target| {
            store
                .tree
                .resolve(&format!("{UNIT_DIR}/{target}.wants"))
                .map(|wants| format!("{wants}/{GUARD_UNIT}"))
        };
        let mount = statvfs(&disk.outside(&store.directory));
        let [mut program, mut unused] = PROGRAMS;
        // Once moved it stays, since an undo may bring `noexec` back.
        let has_moved = store.tree.stat(&store.tree.resolve(unused)?)?.is_some();
        if has_moved || mount.is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOEXEC)) {
            std::mem::swap(&mut program, &mut unused);
        }
        Ok(Self {
            program: store.tree.resolve(program)?,
            unused: store.tree.resolve(unused)?,
            unit_text: UNIT.replace(PROGRAMS[0], program),
            unit: format!("{}/{GUARD_UNIT}", store.tree.resolve(UNIT_DIR)?),
            links: [link("sysinit.target")?, link("emergency.target")?],
        })
    }
}

fn digest(path: &Path) -> Option<Digest> {
    File::open(path).and_then(Digest::of_stream).ok()
}

fn copy_program(tree: Tree, path: &str) -> Result<()> {
    let mut program = File::open(OWN_PROGRAM).context("cannot read this program")?;
    // SELinux lets systemd run only what is labelled as a program.
    let mut meta = Meta::root(0o700);
    let model = tree.stat(&tree.resolve("/usr/bin/env")?)?;
    meta.xattrs
        .extend(model.and_then(|model| model.meta.label()));
    tree.make_directory(parent(path), 0o700)?;
    tree.replace(path, Body::File(&mut program), &meta)
}

/// Makes this program the host's running guard. Returns `false` if an update
/// is in progress, and so the guard that began it has to stay for now.
pub async fn ensure_running(root: &Path) -> Result<bool> {
    let disk = RealDisk::open(root)?;
    let (tree, store) = (Tree(&disk), Store::at(Tree(&disk))?);
    let systemd = Systemd::connect(root).await?;
    let busy = store.is_busy()?;
    store.initialize()?;
    let places = Places::of(&disk, &store)?;
    let link = format!("{UNIT_DIR}/{GUARD_UNIT}");
    let run = async |job| {
        for place in &places.links {
            if !tree.item(place)?.satisfies(&Item::link(&link)) {
                tree.make_directory(parent(place), 0o755)?;
                tree.replace(place, Body::Link(&link), &Meta::root(Meta::LINK_MODE))?;
            }
        }
        let started = systemd.job(job, GUARD_UNIT, JOB_TIMEOUT).await;
        started.with_context(|| format!("see `journalctl -u {GUARD_UNIT}` on the node"))
    };
    let (found, unit) = (
        digest(&disk.outside(&places.program)),
        tree.text(&places.unit)?,
    );
    // An earlier attempt may have replaced the program, and died before the restart.
    let running = std::fs::read_link(format!("/proc/{}/exe", systemd.unit(GUARD_UNIT).await?.pid));
    let runs_replaced = running.is_ok_and(|path| path.to_string_lossy().ends_with(" (deleted)"));
    if found == digest(Path::new(OWN_PROGRAM))
        && unit.as_ref() == Some(&places.unit_text)
        && !runs_replaced
    {
        return run(Job::Start).await.map(|()| true);
    }
    if busy && found.is_some() && unit.is_some() {
        let Err(error) = run(Job::Start).await else {
            return Ok(false);
        };
        // A guard exits at once if, for example, it is too old for the journal that `refitd recover` left.
        if systemd.unit(GUARD_UNIT).await?.result != "exit-code" {
            return Err(error);
        }
        tracing::warn!("replacing a guard that exits as it starts: {error:#}");
    }
    // A guard that could not open the store must not replace one that can.
    store.journal()?;
    tracing::info!("installing the guard");
    copy_program(tree, &places.program)?;
    let text = Body::File(&mut places.unit_text.as_bytes());
    tree.replace(&places.unit, text, &Meta::root(0o644))?;
    systemd.reload().await?;
    tree.delete(&places.unused)?;
    run(Job::Restart).await.map(|()| true)
}

/// The node keeps its config, and its originals for a later install.
pub async fn remove(root: &Path) -> Result<()> {
    let disk = RealDisk::open(root)?;
    let (tree, store) = (Tree(&disk), Store::at(Tree(&disk))?);
    let lock = Mailbox::open(root)?.lock_file()?;
    ensure!(
        lock.try_lock().is_ok(),
        "`refitd run` is running on this node; stop it first"
    );
    ensure!(
        !store.is_busy()?,
        "an update is in progress; run `refitd recover` first"
    );
    let (places, systemd) = (Places::of(&disk, &store)?, Systemd::connect(root).await?);
    if systemd.unit(GUARD_UNIT).await?.exists() {
        systemd.job(Job::Stop, GUARD_UNIT, JOB_TIMEOUT).await?;
    }
    store.set_marker(Marker::SyncInPod, false)?;
    for path in places
        .links
        .into_iter()
        .chain([places.unit, places.program, places.unused])
    {
        tree.delete(&path)?;
    }
    systemd.reload().await
}
