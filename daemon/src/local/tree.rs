//! An update of a tree that is not running.

use anyhow::{Context, Result, ensure};

use super::{Job, Preview, conclude, warn};
use crate::{
    disk::RealDisk,
    machine::Live,
    mailbox::Request,
    store::Store,
    update::{Engine, Host, Next},
};

async fn drive(engine: &mut Engine<'_, Live>, request: &Request) -> Result<()> {
    let unfinished = "an update is unfinished; fix the cause and run `refitd recover`";
    while engine.advance(request).await.context(unfinished)? == Next::Now {}
    Ok(())
}

fn is_new(store: &Store) -> Result<bool> {
    Ok(store.tree.stat(&store.directory)?.is_none())
}

pub(super) async fn apply(disk: &RealDisk, host: Host<'_, Live>, job: &Job) -> Result<()> {
    if is_new(host.store)? {
        // A refusal leaves not even a state directory.
        Preview::of(&host, job).await?;
        host.store.initialize()?;
    }
    let _lock = disk.lock(&host.store.directory)?;
    let mut engine = Engine::open(host)?;
    drive(&mut engine, &Request::default()).await?;
    ensure!(
        engine.journal().update.is_none(),
        "the node itself began an update of this tree; boot it, so that it can finish"
    );
    let preview = Preview::of(&engine.host, job).await?;
    drive(&mut engine, &job.request).await?;
    preview.show()?;
    conclude(
        engine
            .journal()
            .last
            .as_ref()
            .context("the update has no result")?,
    )
}

pub(super) async fn recover(disk: &RealDisk, store: &Store<'_>) -> Result<()> {
    if is_new(store)? {
        return Ok(());
    }
    let _lock = disk.lock(&store.directory)?;
    let machine = None::<&Live>;
    let mut engine = Engine::open(Host { store, machine })?;
    drive(&mut engine, &Request::default()).await?;
    if engine.journal().is_busy() {
        warn("note: the old files are back, and the node ends the rollback at its next boot");
    }
    Ok(())
}
