//! The status of the ControllerConfig, and of each source.

use jiff::Timestamp;
use refit_proto::{
    api::{
        Condition, ControllerConfig, ControllerConfigStatus, MachineConfigStatus, Readiness,
        SettingsStatus, SourceRef,
    },
    render::Verdict,
    rollout::source_report::{Rendering, assess},
};

/// Where the templates of a generation stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Templates<'a> {
    Running,
    Completed,
    Failing(&'a str),
}

pub fn of_controller(
    controller: &ControllerConfig,
    state: Templates,
    now: Timestamp,
) -> ControllerConfigStatus {
    use ControllerConfigStatus as Status;
    let (holding, reason, message) = match state {
        Templates::Running => (Status::RUNNING, "Syncing", "publishing the templates"),
        Templates::Completed => (Status::COMPLETED, "Synced", "the templates are published"),
        Templates::Failing(cause) => (Status::FAILING, "TemplateError", cause),
    };
    let previous = controller
        .status
        .as_ref()
        .map_or(&[][..], |status| &status.conditions);
    let conditions = [Status::RUNNING, Status::COMPLETED, Status::FAILING].map(|kind| {
        let message = if kind == holding { message } else { "" };
        Condition::new(kind, kind == holding, reason, message).since(previous, now)
    });
    Status {
        observed_generation: controller.metadata.generation,
        conditions: conditions.into(),
    }
}

pub fn of_machine_config(
    source: &SourceRef,
    generation: Option<i64>,
    previous: Option<&MachineConfigStatus>,
    pools: &[Rendering],
    now: Timestamp,
) -> MachineConfigStatus {
    let current = previous.filter(|status| status.observed_generation == generation);
    let (readiness, rolled_out_in) = assess(
        source,
        pools,
        current.map_or(&[], |status| &status.rolled_out_in),
    );
    let previous = previous.map_or(&[][..], |status| &status.conditions);
    MachineConfigStatus {
        observed_generation: generation,
        conditions: readiness
            .conditions()
            .map(|condition| condition.since(previous, now))
            .into(),
        rolled_out_in,
    }
}

/// Upstream's clients read only the last condition, so that one is `Success` or `Failure`.
pub fn of_settings(
    source: &SourceRef,
    generation: Option<i64>,
    previous: Option<&SettingsStatus>,
    verdict: &Verdict,
    pools: &[Rendering],
    now: Timestamp,
) -> SettingsStatus {
    use SettingsStatus as Status;
    let (accepted, message) = (verdict.accepted(), verdict.message());
    let (last, reason) = if accepted {
        (Status::SUCCESS, "Valid")
    } else {
        (Status::FAILURE, "Refused")
    };
    let overridden = match verdict.overridden_message() {
        Some(lost) => Condition::new(Status::OVERRIDDEN, true, "LaterObjectWins", lost),
        None => Condition::new(Status::OVERRIDDEN, false, "NoOverlap", ""),
    };
    let current = previous.filter(|status| status.observed_generation == generation);
    let (readiness, rolled_out_in) = if accepted {
        assess(
            source,
            pools,
            current.map_or(&[], |status| &status.rolled_out_in),
        )
    } else {
        (Readiness::stalled(reason, &message), Vec::new())
    };
    let first = [
        Condition::new(Status::ACCEPTED, accepted, reason, &message),
        overridden,
    ];
    let conditions = first.into_iter().chain(readiness.conditions());
    let conditions = conditions.chain([Condition::new(last, true, reason, message)]);
    let previous = previous.map_or(&[][..], |status| &status.conditions);
    Status {
        observed_generation: generation,
        conditions: conditions
            .map(|condition| condition.since(previous, now))
            .collect(),
        rolled_out_in,
    }
}
