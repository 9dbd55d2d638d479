//! systemd's D-Bus API, on the socket that works with no bus, so also in early
//! boot and in emergency mode.

use std::{collections::HashMap, os::unix::net::UnixStream, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use serde::{Serialize, de::DeserializeOwned};
use zbus::{
    Connection, DynamicType, MessageStream, OwnedObjectPath, OwnedVariant, Type,
    connection::Builder,
};

use super::Job;
use crate::watchdog;

const SERVICE: &str = "org.freedesktop.systemd1";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";

/// A reload reruns every generator, which is slow on a loaded node.
const CALL_TIMEOUT: Duration = Duration::from_secs(90);

/// A unit's state, in systemd's words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnitState {
    pub load: String,
    pub active: String,
    pub sub: String,
    pub result: String,
    /// Restarts that systemd made by itself.
    pub restarts: u32,
    pub pid: u32,
    /// When the main process started: microseconds by the wall clock, and since the boot.
    pub started: (u64, u64),
}

impl UnitState {
    pub fn is_active(&self) -> bool {
        matches!(self.active.as_str(), "active" | "reloading")
    }

    pub fn exists(&self) -> bool {
        !matches!(self.load.as_str(), "not-found" | "masked")
    }
}

struct Properties(HashMap<String, OwnedVariant>);

impl Properties {
    fn take<T: TryFrom<OwnedVariant> + Default>(&mut self, name: &str) -> T {
        let value = self.0.remove(name).and_then(|value| value.try_into().ok());
        value.unwrap_or_default()
    }
}

pub struct Systemd(Connection);

impl Systemd {
    pub async fn connect(root: &Path) -> Result<Self> {
        let socket = root.join("run/systemd/private");
        let failed = || format!("cannot reach systemd at {}; run as root", socket.display());
        let stream = UnixStream::connect(&socket).with_context(failed)?;
        let builder = Builder::unix_stream(stream).p2p();
        let connecting = builder.method_timeout(CALL_TIMEOUT).build();
        let connection = watchdog::during(tokio::time::timeout(CALL_TIMEOUT, connecting)).await;
        Ok(Self(connection.with_context(failed)?.with_context(failed)?))
    }

    async fn call<R: DeserializeOwned + Type>(
        &self,
        (path, interface): (&str, &str),
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<R> {
        let call = (self.0).call_method(Some(SERVICE), path, Some(interface), method, body);
        Ok(watchdog::during(call).await?.body().deserialize()?)
    }

    async fn manager<R: DeserializeOwned + Type>(
        &self,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<R> {
        self.call((MANAGER_PATH, MANAGER), method, body).await
    }

    pub async fn reload(&self) -> Result<()> {
        let reloaded = self.manager("Reload", &()).await;
        reloaded.context("cannot reload systemd")
    }

    /// `initializing`, `starting`, `running`, `degraded`, `maintenance` or `stopping`.
    pub async fn system_state(&self) -> Result<String> {
        let object = (MANAGER_PATH, "org.freedesktop.DBus.Properties");
        let state: OwnedVariant = self.call(object, "Get", &(MANAGER, "SystemState")).await?;
        Ok(state.try_into()?)
    }

    pub async fn in_emergency(&self) -> Result<bool> {
        for name in ["emergency.service", "rescue.service"] {
            if self.unit(name).await?.is_active() {
                return Ok(true);
            }
        }
        Ok(self.system_state().await? == "maintenance")
    }

    pub async fn unit(&self, name: &str) -> Result<UnitState> {
        let read = async {
            let path: OwnedObjectPath = self.manager("LoadUnit", &name).await?;
            let object = (path.as_str(), "org.freedesktop.DBus.Properties");
            self.call(object, "GetAll", &"").await.map(Properties)
        };
        let mut all = (read.await).with_context(|| format!("cannot ask systemd about {name}"))?;
        Ok(UnitState {
            load: all.take("LoadState"),
            active: all.take("ActiveState"),
            sub: all.take("SubState"),
            result: all.take("Result"),
            restarts: all.take("NRestarts"),
            pid: all.take("MainPID"),
            started: (
                all.take("ExecMainStartTimestamp"),
                all.take("ExecMainStartTimestampMonotonic"),
            ),
        })
    }

    /// Queues a job and waits for its result.
    pub async fn job(&self, job: Job, unit: &str, timeout: Duration) -> Result<()> {
        let (method, verb) = match job {
            Job::Start => ("StartUnit", "start"),
            Job::Stop => ("StopUnit", "stop"),
            Job::Reload => ("ReloadOrRestartUnit", "reload"),
            Job::Restart => ("RestartUnit", "restart"),
        };
        // A unit that crashed too often refuses to start until this is done.
        if let Err(error) = self.manager::<()>("ResetFailedUnit", &unit).await {
            tracing::debug!("cannot reset {unit}: {error:#}");
        }
        let waiting = tokio::time::timeout(timeout, self.result_of(method, unit));
        let Ok(result) = watchdog::during(waiting).await else {
            bail!("{unit} did not {verb} within {} s", timeout.as_secs());
        };
        let result = result.with_context(|| format!("cannot {verb} {unit}"))?;
        ensure!(
            matches!(result.as_str(), "done" | "skipped"),
            "{unit} did not {verb}: systemd's result is \"{result}\""
        );
        Ok(())
    }

    /// On this socket every signal comes unasked. They are read from before the
    /// call, as the job can end before its path is known.
    async fn result_of(&self, method: &str, unit: &str) -> Result<String> {
        let mut messages = MessageStream::from(&self.0);
        let body = (unit, "replace");
        let mut queueing = std::pin::pin!(self.manager::<OwnedObjectPath>(method, &body));
        let (mut queued, mut results) = (None, HashMap::new());
        loop {
            tokio::select! {
                job = &mut queueing, if queued.is_none() => queued = Some(job?),
                message = messages.next() => {
                    let message = message.context("systemd closed the connection")??;
                    if message.header().member().is_some_and(|name| name.as_str() == "JobRemoved") {
                        let (_, job, _, result): (u32, OwnedObjectPath, String, String) =
                            message.body().deserialize()?;
                        results.insert(job, result);
                    }
                }
            }
            if let Some(result) = queued.as_ref().and_then(|job| results.remove(job)) {
                return Ok(result);
            }
        }
    }

    /// Reboots with no regard for shutdown locks. `force` stops no service first.
    pub async fn reboot(&self, force: bool) -> Result<()> {
        if force {
            return self.manager("Reboot", &()).await;
        }
        let body = ("reboot.target", "replace-irreversibly");
        let queued = self.manager::<OwnedObjectPath>("StartUnit", &body).await;
        queued.map(drop)
    }
}
