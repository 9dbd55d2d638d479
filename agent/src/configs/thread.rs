//! The thread that renders.
//!
//! A large config must not hold up the Lease, so it is not rendered on the main thread. It is always
//! the same other one, because malloc keeps, for each thread, as much as that has once needed.

use std::{io, sync::LazyLock, time::Duration};

use anyhow::{Result, anyhow};
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread()
        .max_blocking_threads(1)
        .thread_keep_alive(Duration::MAX)
        .build()
});

pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let runtime = RUNTIME.as_ref();
    let runtime = runtime.map_err(|error| anyhow!("cannot start a thread: {error}"))?;
    Ok(runtime.spawn_blocking(work).await?)
}
