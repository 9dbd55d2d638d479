//! Whether `refitd run` is in touch with the cluster. It holds a lock for as
//! long as it is, so its death shows as promptly as its errors do.

use std::fs::{File, TryLockError};

use anyhow::{Context, Result};

use super::Mailbox;

const LOCK: &str = "connected.lock";

impl Mailbox {
    /// Says that this process is connected, until the result is dropped.
    pub fn connect(&self) -> Result<File> {
        let file = self.open_lock(LOCK)?;
        // Other processes hold the lock only for a moment, in `is_connected`.
        file.lock().context("cannot mark the connection")?;
        Ok(file)
    }

    pub fn is_connected(&self) -> Result<bool> {
        match self.open_lock(LOCK)?.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error).context("cannot test the connection"),
        }
    }

    /// Ends once nobody is connected. It does not poll.
    pub async fn disconnected(&self) -> Result<()> {
        let (file, (sender, locked)) = (self.open_lock(LOCK)?, tokio::sync::oneshot::channel());
        std::thread::Builder::new().spawn(move || sender.send(file.lock_shared()))?;
        locked
            .await?
            .context("cannot wait for the connection to end")
    }
}
