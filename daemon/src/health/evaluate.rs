//! From a series of findings to a verdict. Pure: the time is passed in.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Finding, Level};

/// So many restarts are a crash loop.
const CRASHES: u32 = 3;
/// In a boot, services also crash while they wait for each other.
const CRASHES_IN_A_BOOT: u32 = 5;
/// How long a kubelet may need to report once the API server is back. Its watches pause for up to a minute.
pub const CATCH_UP: Duration = Duration::from_secs(90);
/// With etcd away the kubelet waits 34 s for the API server before each start, so fewer restarts count as a loop.
const CRASHES_IN_AN_OUTAGE: u32 = 2;
/// How long a changed static pod may lack its sandbox while the API server is away: two such waits, and more.
const SANDBOX_IN_AN_OUTAGE: Duration = Duration::from_secs(90);
/// How long the pod may then lack a container.
const CONTAINER_IN_AN_OUTAGE: Duration = Duration::from_secs(45);

/// How far past its timeout a trial goes on only to watch.
const LONGEST_OBSERVATION: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Healthy,
    Undecided,
    Unhealthy(Finding),
}

/// The terms of one trial, and what has been seen of it.
#[derive(Clone, Debug, Default)]
pub struct Evaluator {
    pub timeout: Duration,
    pub stable_for: Duration,
    pub after_boot: bool,
    /// Whether to fail only at the timeout, whatever is seen, as after an undo.
    pub wait_for_timeout: bool,
    pub excused: BTreeSet<String>,
    /// By check, the version of a static pod that must be replaced.
    pub replaced: BTreeMap<String, String>,
    seen: Seen,
}

#[derive(Clone, Debug, Default)]
struct Seen {
    good_since: Option<Duration>,
    last_unreachable: Option<Duration>,
    /// By check, the restarts at first sight and at the last.
    restarts: BTreeMap<String, (u32, u32)>,
    /// By check, since when a changed static pod has run nothing, and with which version.
    idle: BTreeMap<String, (Duration, Option<String>)>,
}

impl Evaluator {
    pub fn new(timeout: Duration, stable_for: Duration) -> Self {
        Self {
            timeout,
            stable_for,
            ..Self::default()
        }
    }

    /// Evaluates the findings made `elapsed` into the trial.
    pub fn evaluate(&mut self, findings: &[Finding], elapsed: Duration) -> Verdict {
        let counted = findings.iter().filter(|f| !self.excused.contains(&f.check));
        let counted: Vec<_> = counted.cloned().collect();
        let findings: Vec<_> = counted
            .into_iter()
            .map(|f| self.with_history(f, elapsed))
            .collect();
        let first = |levels: &[Level]| findings.iter().find(|f| levels.contains(&f.level));
        if let Some(failed) = first(&[Level::Failed]).filter(|_| !self.wait_for_timeout) {
            return Verdict::Unhealthy(failed.clone());
        }
        if first(&[Level::Unreachable]).is_some() {
            self.seen.last_unreachable = Some(elapsed);
        }
        let late = elapsed >= self.timeout;
        let is_unstable = first(&[Level::Failed, Level::Failing, Level::Unreachable]).is_some()
            || !late && first(&[Level::Starting]).is_some();
        let failing = first(&[
            Level::Failed,
            Level::Failing,
            Level::Unreachable,
            Level::Pending,
        ]);
        if is_unstable {
            self.seen.good_since = None;
        } else if elapsed >= *self.seen.good_since.get_or_insert(elapsed) + self.stable_for
            && first(&[Level::Pending]).is_none()
            && (first(&[Level::Observing]).is_none()
                || elapsed >= self.timeout + LONGEST_OBSERVATION)
        {
            return Verdict::Healthy;
        }
        let catching_up = self
            .seen
            .last_unreachable
            .is_some_and(|then| then < elapsed && elapsed < then + CATCH_UP.min(self.timeout))
            && elapsed < self.timeout * 2;
        match failing {
            Some(failing) if late && !catching_up => Verdict::Unhealthy(failing.clone()),
            _ => Verdict::Undecided,
        }
    }

    /// How much longer the checks must go on passing. `None` if they fail, or have passed for long enough.
    pub fn left_to_hold(&self, elapsed: Duration) -> Option<Duration> {
        (self.seen.good_since? + self.stable_for).checked_sub(elapsed)
    }

    /// Adds what only the earlier findings of the same check can show.
    fn with_history(&mut self, finding: Finding, elapsed: Duration) -> Finding {
        let replaced = self.replaced.get(&finding.check);
        if finding.version.is_some() && finding.version.as_ref() == replaced {
            return finding.with(Level::Starting, "the old pod still runs");
        }
        let (is_changed, now) = (replaced.is_some(), finding.restarts);
        let in_outage = is_changed && finding.level == Level::Unreachable;
        if self.never_starts(&finding, in_outage && now == 0, elapsed) {
            let level = Level::Failed;
            return Finding { level, ..finding };
        }
        let entry = self.seen.restarts.entry(finding.check.clone());
        let (first, last) = entry.or_insert((now, now));
        // The count starts anew with a new pod, or a restart by hand.
        *first = now.min(*first);
        let (crashes, crashed_again) = (now - *first, now > std::mem::replace(last, now));
        // Control-plane pods crash for others' reasons, such as a lost election.
        let is_our_change = finding.version.is_none() || is_changed;
        let limit = if self.after_boot {
            CRASHES_IN_A_BOOT
        } else if in_outage {
            CRASHES_IN_AN_OUTAGE
        } else {
            CRASHES
        };
        if crashes >= limit && is_our_change && !self.wait_for_timeout {
            finding.with(Level::Failed, format!("crash loop, {crashes} restarts"))
        } else if crashed_again && !finding.level.is_unhealthy() {
            finding.with(Level::Failing, "it crashed and was started again")
        } else {
            finding
        }
    }

    /// The pod may be the API server itself, with an image that does not exist.
    fn never_starts(&mut self, finding: &Finding, is_idle: bool, elapsed: Duration) -> bool {
        let earlier = self.seen.idle.remove(&finding.check);
        if !is_idle || self.after_boot || self.wait_for_timeout {
            return false;
        }
        let earlier = earlier.filter(|(_, version)| *version == finding.version);
        let since = earlier.map_or(elapsed, |(since, _)| since);
        let seen = (since, finding.version.clone());
        self.seen.idle.insert(finding.check.clone(), seen);
        let limit = match finding.version {
            Some(_) => CONTAINER_IN_AN_OUTAGE,
            None => SANDBOX_IN_AN_OUTAGE,
        };
        elapsed >= since + limit
    }
}

#[cfg(test)]
mod tests {
    use refit_proto::api::CheckId;

    use super::{Level::*, *};

    /// Feeds one finding a second, the last for ever, and returns the verdict with its time.
    fn trial(mut evaluator: Evaluator, series: &[(Level, u32)]) -> (Option<Level>, u64) {
        for second in 0..1000 {
            let (level, restarts) = series[second.min(series.len() - 1)];
            let finding = Finding {
                restarts,
                ..Finding::named(CheckId::Units, "it").with(level, "")
            };
            match evaluator.evaluate(&[finding], Duration::from_secs(second as u64)) {
                Verdict::Undecided => {}
                Verdict::Healthy => return (None, second as u64),
                Verdict::Unhealthy(finding) => return (Some(finding.level), second as u64),
            }
        }
        panic!("no verdict");
    }

    fn evaluator() -> Evaluator {
        Evaluator::new(Duration::from_secs(10), Duration::from_secs(3))
    }

    #[test]
    fn verdicts_come_when_they_should() {
        let outage = [
            vec![(Unreachable, 0); 10],
            vec![(Failing, 0); 4],
            vec![(Good, 0)],
        ]
        .concat();
        for (series, expected) in [
            (vec![(Good, 7)], (None, 3)),
            (vec![(Unknown, 0)], (None, 3)),
            (vec![(Failing, 0), (Failing, 0), (Good, 0)], (None, 5)),
            (vec![(Good, 0), (Good, 0), (Good, 1)], (None, 6)),
            (vec![(Starting, 0)], (None, 13)),
            (vec![(Pending, 0), (Pending, 0), (Good, 0)], (None, 3)),
            (vec![(Pending, 0)], (Some(Pending), 10)),
            (vec![(Observing, 0)], (None, 40)),
            (
                [vec![(Observing, 0); 15], vec![(Good, 0)]].concat(),
                (None, 15),
            ),
            (vec![(Failing, 0)], (Some(Failing), 10)),
            (vec![(Unreachable, 0)], (Some(Unreachable), 10)),
            (outage, (None, 17)),
            (vec![(Good, 0), (Failed, 0)], (Some(Failed), 1)),
            ((0..9).map(|n| (Good, n)).collect(), (Some(Failed), 3)),
        ] {
            assert_eq!(trial(evaluator(), &series), expected, "{series:?}");
        }
    }

    #[test]
    fn a_changed_static_pod_gets_little_time_to_start_while_the_api_server_is_away() {
        let mut evaluator = Evaluator::new(Duration::from_secs(300), Duration::ZERO);
        let absent = [(Unreachable, 0)];
        assert_eq!(trial(evaluator.clone(), &absent), (Some(Unreachable), 300));
        evaluator.replaced.insert("it".into(), "old".into());
        assert_eq!(trial(evaluator.clone(), &absent), (Some(Failed), 90));
        let crashing = [(Unreachable, 0), (Unreachable, 1), (Unreachable, 2)];
        assert_eq!(trial(evaluator, &crashing), (Some(Failed), 2));
    }

    #[test]
    fn what_failed_before_does_not_count() {
        let mut evaluator = evaluator();
        evaluator.excused.insert("it".into());
        assert_eq!(trial(evaluator, &[(Failed, 0)]), (None, 3));
    }

    #[test]
    fn an_undo_gets_its_whole_timeout() {
        let mut evaluator = evaluator();
        evaluator.wait_for_timeout = true;
        assert_eq!(trial(evaluator, &[(Failed, 0), (Good, 0)]), (None, 4));
    }
}
