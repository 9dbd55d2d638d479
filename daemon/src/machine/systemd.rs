//! systemd's D-Bus API, on the socket that works with no bus, so also in early
//! boot and in emergency mode.

use std::{
    collections::HashMap,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Mutex;
use zbus::{DynamicType, Message, OwnedObjectPath, OwnedVariant, Type};

use super::peer::Peer;
use crate::{
    store::operations::Job,
    sys::{timed_out, watchdog},
};

const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
const WATCHDOG: &str = "RuntimeWatchdogUSec";

/// A reload reruns every generator, which is slow on a loaded node.
const CALL_TIMEOUT: Duration = Duration::from_secs(90);

/// A unit's state, in systemd's words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnitState {
    /// Its own name, under which it logs. It may have been asked for by an alias.
    pub id: String,
    pub load: String,
    pub active: String,
    pub sub: String,
    pub result: String,
    /// Whether it could be enabled, and is not.
    pub is_disabled: bool,
    /// Whether it is about to be started or stopped.
    pub has_job: bool,
    /// Whether a `Condition…=` kept it from starting.
    pub is_skipped: bool,
    /// Restarts that systemd made by itself.
    pub restarts: u32,
    /// Whether it is inactive again once it has done its work.
    pub runs_once: bool,
    /// The units that systemd stops whenever this one stops.
    pub bound_by: Vec<String>,
    /// The sockets, timers and paths that start it.
    pub triggered_by: Vec<String>,
    pub pid: u32,
    /// When the main process started: microseconds by the wall clock, and since the boot.
    pub started: (u64, u64),
}

impl UnitState {
    pub fn is_active(&self) -> bool {
        matches!(self.active.as_str(), "active" | "reloading")
    }

    /// Whether it is cleanly stopped. A failed unit is not.
    pub fn is_inactive(&self) -> bool {
        self.active == "inactive"
    }

    /// Whether it has been started in this boot.
    pub fn has_run(&self) -> bool {
        self.started != (0, 0)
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

    /// The number of the unit's job, or 0.
    fn take_job(&mut self) -> u32 {
        let job = self.0.remove("Job").and_then(|value| value.try_into().ok());
        job.map_or(0, |(id, _): (u32, OwnedObjectPath)| id)
    }
}

pub struct Systemd(Mutex<Peer>);

async fn with_timeout<T>(asking: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = watchdog::during(tokio::time::timeout(CALL_TIMEOUT, asking)).await;
    answer.map_err(|_| timed_out("systemd does not answer"))?
}

impl Systemd {
    pub async fn connect(root: &Path) -> Result<Self> {
        let socket = root.join("run/systemd/private");
        let peer = with_timeout(Peer::connect(&socket)).await;
        let peer = peer.with_context(|| format!("cannot reach systemd at {}", socket.display()))?;
        Ok(Self(Mutex::new(peer)))
    }

    async fn call<R: DeserializeOwned + Type>(
        &self,
        (path, interface): (&str, &str),
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<R> {
        let call = Message::method_call(path, method)
            .interface(interface)
            .build(body)?;
        let reply = with_timeout(self.0.lock().await.call(call)).await?;
        Ok(reply.body().deserialize()?)
    }

    async fn manager<R: DeserializeOwned + Type>(
        &self,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<R> {
        self.call((MANAGER_PATH, MANAGER), method, body).await
    }

    async fn property(&self, name: &str) -> Result<OwnedVariant> {
        let object = (MANAGER_PATH, PROPERTIES);
        self.call(object, "Get", &(MANAGER, name)).await
    }

    pub async fn reload(&self) -> Result<()> {
        let reloaded = self.manager("Reload", &()).await;
        reloaded.context("cannot reload systemd")
    }

    /// `initializing`, `starting`, `running`, `degraded`, `maintenance` or `stopping`.
    pub async fn system_state(&self) -> Result<String> {
        Ok(self.property("SystemState").await?.try_into()?)
    }

    /// When systemd started, by the wall clock.
    pub async fn boot_time(&self) -> Result<SystemTime> {
        let time = self.property("UserspaceTimestamp").await?;
        Ok(SystemTime::UNIX_EPOCH + Duration::from_micros(time.try_into()?))
    }

    /// How long the hardware watchdog waits for systemd before it resets the node.
    /// Zero means that systemd does not use it.
    pub async fn watchdog_timeout(&self) -> Result<Duration> {
        let time = self.property(WATCHDOG).await?;
        Ok(Duration::from_micros(time.try_into()?))
    }

    /// The timeout lasts until the next boot, and also applies to a device that appears later.
    pub async fn set_watchdog_timeout(&self, timeout: Duration) -> Result<()> {
        let object = (MANAGER_PATH, PROPERTIES);
        let time = OwnedVariant::from(u64::try_from(timeout.as_micros())?);
        self.call(object, "Set", &(MANAGER, WATCHDOG, time)).await
    }

    pub async fn in_emergency(&self) -> Result<bool> {
        for name in ["emergency.service", "rescue.service"] {
            if self.unit(name).await?.is_active() {
                return Ok(true);
            }
        }
        Ok(self.system_state().await? == "maintenance")
    }

    pub async fn active_services(&self) -> Result<Vec<String>> {
        type Row = (
            String,
            String,
            String,
            String,
            String,
            String,
            OwnedObjectPath,
            u32,
            String,
            OwnedObjectPath,
        );
        let body = (vec!["active"], vec!["*.service"]);
        let rows = self.manager::<Vec<Row>>("ListUnitsByPatterns", &body).await;
        let rows = rows.context("cannot ask systemd for its services")?;
        Ok(rows.into_iter().map(|(name, ..)| name).collect())
    }

    pub async fn unit(&self, name: &str) -> Result<UnitState> {
        let read = async {
            let path: OwnedObjectPath = self.manager("LoadUnit", &name).await?;
            let object = (path.as_str(), PROPERTIES);
            self.call(object, "GetAll", &"").await.map(Properties)
        };
        let mut all = read
            .await
            .with_context(|| format!("cannot ask systemd about {name}"))?;
        Ok(UnitState {
            id: all.take("Id"),
            load: all.take("LoadState"),
            active: all.take("ActiveState"),
            sub: all.take("SubState"),
            result: all.take("Result"),
            is_disabled: all.take::<String>("UnitFileState") == "disabled",
            has_job: all.take_job() != 0,
            is_skipped: all.take::<u64>("ConditionTimestampMonotonic") != 0
                && !all.take::<bool>("ConditionResult"),
            restarts: all.take("NRestarts"),
            runs_once: all.take::<String>("Type") == "oneshot"
                && !all.take::<bool>("RemainAfterExit"),
            bound_by: all.take("BoundBy"),
            triggered_by: all.take("TriggeredBy"),
            pid: all.take("MainPID"),
            started: (
                all.take("ExecMainStartTimestamp"),
                all.take("ExecMainStartTimestampMonotonic"),
            ),
        })
    }

    /// Queues a job and waits for its result.
    pub async fn job(&self, job: Job, unit: &str, timeout: Duration) -> Result<()> {
        let method = match job {
            Job::Start => "StartUnit",
            Job::Stop => "StopUnit",
            Job::Reload => "ReloadOrRestartUnit",
            Job::Restart => "RestartUnit",
        };
        // A stop must not spread to the units that require this one, such as the kubelet.
        let mode = match job {
            Job::Stop => "ignore-requirements",
            Job::Start | Job::Reload | Job::Restart => "replace",
        };
        if job != Job::Stop {
            // A unit that crashed too often refuses to start until this is done.
            self.reset_failed(unit).await;
        }
        let waiting = tokio::time::timeout(timeout, self.result_of(method, unit, mode));
        let Ok(result) = watchdog::during(waiting).await else {
            bail!("{unit} did not {job} within {} s", timeout.as_secs());
        };
        let result = result.with_context(|| format!("cannot {job} {unit}"))?;
        ensure!(
            matches!(result.as_str(), "done" | "skipped"),
            "{unit} did not {job}: systemd's result is \"{result}\""
        );
        if job == Job::Stop {
            // Only now: the reset unloads a unit whose file is gone, and then it cannot be stopped.
            self.reset_failed(unit).await;
        }
        Ok(())
    }

    async fn reset_failed(&self, unit: &str) {
        if let Err(error) = self.manager::<()>("ResetFailedUnit", &unit).await {
            tracing::debug!("cannot reset {unit}: {error:#}");
        }
    }

    async fn result_of(&self, method: &str, unit: &str, mode: &str) -> Result<String> {
        let queued: OwnedObjectPath = self.manager(method, &(unit, mode)).await?;
        loop {
            let signal = self.0.lock().await.removed_job().await?;
            let (_, job, _, result): (u32, OwnedObjectPath, String, String) =
                signal.body().deserialize()?;
            if job == queued {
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
