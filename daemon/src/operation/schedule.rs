//! The order of the operations' work: stop, change, reload, start. Pure.
//!
//! Jobs are merged over all operations, so a unit is stopped once and started
//! once, whichever operations ask for it.

use super::{Direction, Kind};
use crate::store::operations::{Job, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task<'a> {
    Job(Job, &'a str),
    WhileStopped(&'a Operation),
    Activate(&'a Operation),
    BeforeReboot(&'a Operation),
}

fn jobs(operations: &[Operation], direction: Direction) -> impl Iterator<Item = (Job, &str)> {
    operations.iter().flat_map(move |o| o.jobs(direction))
}

/// Files are restored in the opposite order of their writing. Packages come first,
/// so that a config's files have the last word. An undo writes the files before the
/// packages too, because their scripts restart services.
pub fn writes(operations: &[Operation], direction: Direction) -> Vec<&Operation> {
    let (first, mut rest): (Vec<_>, Vec<_>) = operations
        .iter()
        .partition(|operation| operation.changes_packages());
    if direction == Direction::Apply {
        return [first, rest].concat();
    }
    rest.reverse();
    if first.is_empty() {
        rest
    } else {
        [rest.clone(), first, rest].concat()
    }
}

/// What starts last stops first.
fn stops(operations: &[Operation], direction: Direction) -> Vec<Task<'_>> {
    let mut stops = Vec::new();
    for (job, unit) in jobs(operations, direction).filter(|(job, _)| *job == Job::Stop) {
        stops.retain(|task| *task != Task::Job(job, unit));
        stops.insert(0, Task::Job(job, unit));
    }
    stops
}

/// One job for each unit, in the place of the last operation that asks for one.
pub fn starts(operations: &[Operation], direction: Direction) -> Vec<(Job, &str)> {
    let mut starts: Vec<(Job, &str)> = Vec::new();
    for (job, unit) in jobs(operations, direction).filter(|(job, _)| *job != Job::Stop) {
        let earlier = starts.iter().position(|(_, other)| *other == unit);
        let earlier = earlier.map_or(job, |at| starts.remove(at).0);
        starts.push((job.max(earlier), unit));
    }
    starts
}

/// The stops of units that do not start again. They come before the files are
/// written, because a unit may need its files in order to stop. All other units
/// stop and start within one step, so no failure of the disk can come between.
pub fn removals(operations: &[Operation], direction: Direction) -> Vec<Task<'_>> {
    let mut stops = stops(operations, direction);
    for (_, unit) in starts(operations, direction) {
        stops.retain(|task| *task != Task::Job(Job::Stop, unit));
    }
    stops
}

/// Puts written files into effect with no reboot. The removals are repeated,
/// because a boot since then may have started those units again.
pub fn activation(operations: &[Operation], direction: Direction) -> Vec<Task<'_>> {
    let starts = starts(operations, direction).into_iter();
    let mut tasks = stops(operations, direction);
    tasks.extend(operations.iter().map(Task::WhileStopped));
    tasks.extend(operations.iter().map(Task::Activate));
    tasks.extend(starts.map(|(job, unit)| Task::Job(job, unit)));
    tasks
}

/// The undo of an update whose files no service has read. It disturbs nothing
/// that runs, and starts only what the update may have stopped.
pub fn cancellation(operations: &[Operation]) -> Vec<Task<'_>> {
    let stopped = stops(operations, Direction::Apply);
    let starts = starts(operations, Direction::Undo).into_iter();
    let starts = starts
        .filter(|(job, unit)| *job == Job::Start || stopped.contains(&Task::Job(Job::Stop, unit)));
    let activate = operations.iter().map(Task::Activate);
    activate
        .chain(starts.map(|(_, unit)| Task::Job(Job::Start, unit)))
        .collect()
}

pub fn before_reboot(operations: &[Operation]) -> Vec<Task<'_>> {
    operations.iter().map(Task::BeforeReboot).collect()
}

/// The units that are stopped for a moment, and then started again.
pub fn interrupted(operations: &[Operation], direction: Direction) -> Vec<&str> {
    let stops = stops(operations, direction);
    let units = starts(operations, direction)
        .into_iter()
        .map(|(_, unit)| unit);
    units
        .filter(|unit| stops.contains(&Task::Job(Job::Stop, unit)))
        .collect()
}
