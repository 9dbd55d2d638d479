//! The checks that need no cluster.

use std::time::{Duration, SystemTime};

use refit_proto::api::Check;

use super::{Finding, Level, Log, socket};
use crate::{
    layout::kubelet::flag,
    machine::{
        arguments_of, program,
        systemd::{Systemd, UnitState},
    },
    store::{Kubelet, Moment},
};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// Also says whether the node is shutting down, when no other finding means anything.
pub async fn boot(systemd: &Systemd) -> (Finding, bool) {
    let finding = Finding::good("boot").see(Log::Boot);
    let state = systemd.system_state().await.unwrap_or_default();
    let finding = if systemd.in_emergency().await.unwrap_or(false) {
        finding.but(Level::Broken, "it ended in emergency mode")
    } else if matches!(state.as_str(), "running" | "degraded") {
        finding
    } else if state == "stopping" {
        finding.but(Level::Bad, "the node is shutting down")
    } else {
        // A check of its own: a boot that never finishes must not excuse an emergency.
        Finding::good("start-up").but(Level::Starting, format!("systemd is {state}"))
    };
    (finding, state == "stopping")
}

/// A unit that need not run may be inactive, but not failed.
fn assess(finding: Finding, name: &str, state: &UnitState, must_run: bool) -> Finding {
    let finding = Finding {
        restarts: state.restarts,
        ..finding.see(Log::Unit(name.to_owned()))
    };
    let (level, is) = match (&*state.load, &*state.active, &*state.sub) {
        ("bad-setting" | "error", ..) => (Level::Broken, "cannot be loaded".to_owned()),
        (_, "failed", _) => (Level::Broken, format!("failed ({})", state.result)),
        _ if state.is_active() => return finding,
        (.., "auto-restart") if state.result != "success" => (Level::Bad, "crashed".to_owned()),
        (_, active, _) if must_run => (Level::Bad, format!("is {active}")),
        (_, "activating", _) => (Level::Starting, "is starting".to_owned()),
        _ => return finding,
    };
    finding.but(level, format!("{name} {is}"))
}

async fn unit(systemd: &Systemd, check: &str, name: &str, must_run: bool) -> (Finding, UnitState) {
    let finding = Finding::good(check);
    match systemd.unit(name).await {
        Ok(state) => (assess(finding, name, &state, must_run), state),
        Err(error) => (
            finding.but(Level::Bad, format!("{error:#}")),
            UnitState::default(),
        ),
    }
}

fn unless_failing(finding: Finding, answer: anyhow::Result<()>) -> Finding {
    match answer {
        Err(error) if !finding.level.is_failing() => finding.but(Level::Bad, format!("{error:#}")),
        _ => finding,
    }
}

pub async fn changed_unit(systemd: &Systemd, name: &str) -> Finding {
    let check = format!("unit {name}");
    match unit(systemd, &check, name, false).await {
        // What is left of a unit that was removed or masked is of no concern.
        (_, state) if !state.exists() => Finding::good(check),
        (finding, _) => finding,
    }
}

pub async fn runtime(systemd: &Systemd, kubelet: &Kubelet) -> Finding {
    let mut finding = Finding::good("container runtime");
    if let Some(name) = &kubelet.runtime_unit {
        let (found, state) = unit(systemd, &finding.check, name, true).await;
        finding = if state.exists() { found } else { finding };
    }
    unless_failing(finding, socket::grpc(&kubelet.runtime_socket).await)
}

/// Also says when the kubelet started, in seconds since 1970.
pub async fn kubelet(systemd: &Systemd, kubelet: &Kubelet, now: &Moment) -> (Finding, i64) {
    let (mut finding, state) = unit(systemd, "kubelet", &kubelet.unit, true).await;
    if let Some(url) = &kubelet.healthz {
        finding = unless_failing(finding, socket::http(url).await);
    }
    let reads = flag(&arguments_of(state.pid).unwrap_or_default(), "config-dir");
    if let Some(directory) = &kubelet.config_dir
        && finding.level == Level::Good
        && reads.as_ref() != Some(directory)
    {
        finding = finding.but(
            Level::Bad,
            format!("it runs without --config-dir={directory}"),
        );
        finding.log = None;
    }
    // The wall clock may have been stepped since, before or after the kubelet's report.
    let (by_wall, by_boot) = state.started;
    let age = Duration::from_millis(now.millis).saturating_sub(Duration::from_micros(by_boot));
    let reckoned = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .saturating_sub(age);
    let started = reckoned.min(Duration::from_micros(by_wall));
    (finding, started.as_secs().cast_signed())
}

pub async fn pool_check(systemd: &Systemd, check: &Check) -> Finding {
    let command = check.command.as_deref().and_then(<[_]>::split_first);
    let whole_command = check.command.as_ref().map(|words| words.join(" "));
    let names = [&check.name, &check.unit, &whole_command, &check.url];
    let name = names.into_iter().flatten().next();
    let finding = Finding::good(format!("check {}", name.map_or("", |name| name)));
    match (&check.unit, command, &check.url) {
        (Some(name), ..) => unit(systemd, &finding.check, name, true).await.0,
        (_, Some((name, _)), _) if program::find(name).is_none() => {
            finding.but(Level::Unknown, format!("this node has no {name}"))
        }
        (_, Some((name, arguments)), _) => {
            let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
            let ran = program::run(name, &arguments, COMMAND_TIMEOUT).await;
            unless_failing(finding, ran.map(drop))
        }
        (.., Some(url)) if socket::is_loopback(url) => {
            unless_failing(finding, socket::http(url).await)
        }
        _ => finding.but(Level::Unknown, "it has no unit, command or loopback URL"),
    }
}
