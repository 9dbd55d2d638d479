//! The checks that need no cluster.

use std::time::{Duration, SystemTime};

use refit_proto::api::CheckId;

use super::{Finding, Level, Log, cri, socket};
use crate::{
    machine::{
        arguments_of,
        systemd::{Systemd, UnitState},
    },
    platform::kubernetes::flag,
    store::{Kubelet, Moment, PoolCheck, Probe},
    sys::program,
};

pub const START_UP: &str = "start-up";

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// Also says whether the node is shutting down, when no other finding means anything.
pub async fn boot(systemd: &Systemd) -> (Finding, bool) {
    let finding = Finding::good(CheckId::Boot).with_log(Log::Boot);
    let state = systemd.system_state().await.unwrap_or_default();
    let finding = if systemd.in_emergency().await.unwrap_or(false) {
        finding.with(Level::Failed, "it ended in emergency mode")
    } else if matches!(state.as_str(), "running" | "degraded") {
        finding
    } else if state == "stopping" {
        finding.with(Level::Failing, "the node is shutting down")
    } else {
        // A check of its own: a boot that never finishes must not excuse an emergency.
        Finding::named(CheckId::Boot, START_UP).with(Level::Starting, format!("systemd is {state}"))
    };
    (finding, state == "stopping")
}

/// A unit that need not run may be inactive, but not failed.
fn assess(finding: Finding, name: &str, state: &UnitState, must_run: bool) -> Finding {
    let finding = Finding {
        restarts: state.restarts,
        ..finding.with_log(Log::Unit(state.id.clone()))
    };
    let (level, is) = match (&*state.load, &*state.active, &*state.sub) {
        ("bad-setting" | "error", ..) => (Level::Failed, "cannot be loaded".to_owned()),
        (_, "failed", _) => (Level::Failed, format!("failed ({})", state.result)),
        _ if state.is_active() => return finding,
        (.., "auto-restart") if state.result != "success" => (Level::Failing, "crashed".to_owned()),
        (_, active, _) if must_run => (Level::Failing, format!("is {active}")),
        (_, "activating", _) => (Level::Starting, "is starting".to_owned()),
        _ => return finding,
    };
    finding.with(level, format!("{name} {is}"))
}

async fn unit(
    systemd: &Systemd,
    finding: Finding,
    name: &str,
    must_run: bool,
) -> (Finding, UnitState) {
    match systemd.unit(name).await {
        Ok(state) => (assess(finding, name, &state, must_run), state),
        Err(error) => (
            finding.with(Level::Failing, format!("{error:#}")),
            UnitState::default(),
        ),
    }
}

pub async fn changed_unit(systemd: &Systemd, name: &str) -> Finding {
    let good = Finding::about(CheckId::Units, name);
    match unit(systemd, good.clone(), name, false).await {
        // What is left of a unit that was removed or masked is of no concern.
        (_, state) if !state.exists() => good,
        (finding, _) => finding,
    }
}

pub async fn runtime(systemd: &Systemd, kubelet: &Kubelet) -> Finding {
    let mut finding = Finding::good(CheckId::Runtime);
    if let Some(name) = &kubelet.runtime_unit {
        let (found, state) = unit(systemd, finding.clone(), name, true).await;
        finding = if state.exists() { found } else { finding };
    }
    finding.or_error(cri::answers(&kubelet.runtime_socket).await)
}

/// Also says when the kubelet started, in seconds since 1970.
pub async fn kubelet(systemd: &Systemd, kubelet: &Kubelet, now: &Moment) -> (Finding, i64) {
    let (mut finding, state) = unit(
        systemd,
        Finding::good(CheckId::Kubelet),
        &kubelet.unit,
        true,
    )
    .await;
    if let Some(url) = &kubelet.healthz {
        finding = finding.or_error(socket::http(url).await);
    }
    let reads = flag(&arguments_of(state.pid).unwrap_or_default(), "config-dir");
    if let Some(directory) = &kubelet.config_dir
        && finding.level == Level::Good
        && reads.as_ref() != Some(directory)
    {
        finding = finding.with(
            Level::Failing,
            format!("it runs without --config-dir={directory}"),
        );
        finding.log = None;
    }
    // The wall clock may have been stepped since, before or after the kubelet's report.
    let (by_wall, by_boot) = state.started;
    let age = Duration::from_millis(now.millis).saturating_sub(Duration::from_micros(by_boot));
    finding.age = age;
    let estimated = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .saturating_sub(age);
    let started = estimated.min(Duration::from_micros(by_wall));
    (finding, started.as_secs().cast_signed())
}

pub async fn pool_check(systemd: &Systemd, check: &PoolCheck) -> Finding {
    let finding = Finding::about(CheckId::PoolChecks, &check.name);
    match &check.probe {
        Some(Probe::Unit(name)) => unit(systemd, finding, name, true).await.0,
        Some(Probe::Command { program, .. }) if program::find(program).is_none() => {
            finding.with(Level::Unknown, format!("this node has no {program}"))
        }
        Some(Probe::Command { program, arguments }) => {
            let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
            let ran = program::run(program, &arguments, COMMAND_TIMEOUT).await;
            finding.or_error(ran.map(drop))
        }
        Some(Probe::Url(url)) if socket::is_loopback(url) => {
            finding.or_error(socket::http(url).await)
        }
        Some(Probe::Url(_)) | None => {
            finding.with(Level::Unknown, "it has no unit, command or loopback URL")
        }
    }
}
