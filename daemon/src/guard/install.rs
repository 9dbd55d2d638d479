//! Putting the guard on a host, and taking it off.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use refit_proto::paths::{GUARD_UNIT, UNIT_DIR};
use sha2::{Digest, Sha256};

use crate::{
    disk::{Body, Item, Meta, RealDisk, Tree, parent},
    machine::{Job, systemd::Systemd},
    mailbox::Mailbox,
    store::Store,
};

const UNIT: &str = include_str!("../../../systemd/refit-guard.service");
const OWN_PROGRAM: &str = "/proc/self/exe";
const JOB_TIMEOUT: Duration = Duration::from_secs(120);

struct Places {
    program: String,
    unit: String,
    links: [String; 2],
}

impl Places {
    fn of(store: &Store) -> Result<Self> {
        let link = |target| {
            store
                .tree
                .resolve(&format!("{UNIT_DIR}/{target}.wants"))
                .map(|wants| format!("{wants}/{GUARD_UNIT}"))
        };
        Ok(Self {
            program: format!("{}/bin/refitd", store.directory),
            unit: format!("{}/{GUARD_UNIT}", store.tree.resolve(UNIT_DIR)?),
            links: [link("sysinit.target")?, link("emergency.target")?],
        })
    }
}

/// Streamed, to keep the program out of memory.
fn digest(path: &Path) -> Option<impl PartialEq + use<>> {
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(path).ok()?, &mut hasher).ok()?;
    Some(hasher.finalize())
}

fn copy_program(tree: Tree, path: &str) -> Result<()> {
    let mut bytes = Vec::new();
    let read = File::open(OWN_PROGRAM).and_then(|mut file| file.read_to_end(&mut bytes));
    read.context("cannot read this program")?;
    // SELinux lets systemd run only what is labelled as a program.
    let mut meta = Meta::root(0o700);
    let model = tree.stat(&tree.resolve("/usr/bin/env")?)?;
    meta.xattrs
        .extend(model.and_then(|model| model.meta.label()));
    tree.make_directory(parent(path), 0o700)?;
    tree.replace(path, Body::File(&bytes), &meta)
}

/// Makes this program the host's running guard. Returns `false` if an update
/// is under way, and so the guard that began it has to stay for now.
pub async fn ensure_running(root: &Path) -> Result<bool> {
    let disk = RealDisk::open(root)?;
    let (tree, store) = (Tree(&disk), Store::at(Tree(&disk))?);
    let systemd = Systemd::connect(root).await?;
    let (places, busy) = (Places::of(&store)?, store.journal()?.is_busy());
    store.settle()?;
    let found = digest(&disk.outside(&places.program));
    let same = found == digest(Path::new(OWN_PROGRAM));
    let unit = tree.text(&places.unit)?;
    let stays = busy && found.is_some() && unit.is_some();
    let outdated = !same || unit.as_deref() != Some(UNIT);
    let link = format!("{UNIT_DIR}/{GUARD_UNIT}");
    if outdated && !stays {
        tracing::info!("installing the guard");
        copy_program(tree, &places.program)?;
        tree.replace(
            &places.unit,
            Body::File(UNIT.as_bytes()),
            &Meta::root(0o644),
        )?;
        systemd.reload().await?;
    }
    for place in &places.links {
        if !tree.look(place)?.0.satisfies(&Item::link(&link)) {
            tree.make_directory(parent(place), 0o755)?;
            tree.replace(place, Body::Link(&link), &Meta::root(Meta::LINK_MODE))?;
        }
    }
    let job = match outdated && !stays {
        true => Job::Restart,
        false => Job::Start,
    };
    let started = systemd.job(job, GUARD_UNIT, JOB_TIMEOUT).await;
    started.with_context(|| format!("see `journalctl -u {GUARD_UNIT}` on the node"))?;
    Ok(!(outdated && stays))
}

/// The node keeps its config, and its originals for a later install.
pub async fn remove(root: &Path) -> Result<()> {
    let disk = RealDisk::open(root)?;
    let (tree, store) = (Tree(&disk), Store::at(Tree(&disk))?);
    let pen = Mailbox::open(root)?.pen()?;
    ensure!(
        pen.try_lock().is_ok(),
        "`refitd run` is running on this node; stop it first"
    );
    ensure!(
        !store.journal()?.is_busy(),
        "an update is under way; run `refitd recover` first"
    );
    let (places, systemd) = (Places::of(&store)?, Systemd::connect(root).await?);
    if systemd.unit(GUARD_UNIT).await?.exists() {
        systemd.job(Job::Stop, GUARD_UNIT, JOB_TIMEOUT).await?;
    }
    for path in places
        .links
        .into_iter()
        .chain([places.unit, places.program])
    {
        tree.delete(&path)?;
    }
    systemd.reload().await
}
