//! When a fault that shows after the trial is put down to the config, and when the node may act on that.
//!
//! A fault must first last. The node then goes back as an experiment. If the fault stays, the config
//! is acquitted and returns. If the fault ends, that may be chance, so the node takes the config again,
//! and goes back for good only if the fault returns.

use std::{collections::BTreeSet, time::Duration};

use refit_proto::{
    api::{CheckId, Fault, Trial},
    node::GoBack,
};

use crate::{
    health::{CATCH_UP, Finding, Level, server_is_reachable},
    store::{FailingCheck, Watch},
};

/// How long a dead kubelet or runtime, or a fault that has returned, is given. Kubernetes
/// evicts a node's pods after five minutes, and the experiment needs some of that time.
const SHORT_PATIENCE: Duration = Duration::from_secs(45);
/// A node cannot tell an outage of the API server from its own firewall. The first node of
/// the rollout finds out after this long, and few outages last until the others do.
const FIRST_NODE_ALONE_AFTER: Duration = Duration::from_secs(15 * 60);
pub const ALONE_AFTER: Duration = Duration::from_secs(60 * 60);
/// How often a node makes the checks that cost the cluster nothing.
pub const INTERVAL: Duration = Duration::from_secs(5);
/// How often the first node, and a node in a soak, make all checks.
pub const PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// How often the other nodes ask the API server and make the pool's checks. There may be thousands of them.
const CLUSTER_INTERVAL: Duration = Duration::from_secs(60);

/// A check that fails. Times count from the start of the watch.
#[derive(Clone, Debug)]
pub struct Problem {
    pub finding: Finding,
    pub since: Duration,
    /// When the check was last made.
    pub seen: Duration,
}

impl Problem {
    /// Whether the node runs no pods as it should, so that going back disrupts nothing more.
    pub fn is_down(&self) -> bool {
        matches!(self.finding.id, CheckId::Kubelet | CheckId::Runtime)
    }

    /// Whether going back has ended a failure of this check before.
    pub fn is_repeat(&self, watch: &Watch) -> bool {
        let suspicion = watch.suspicion.as_ref();
        suspicion.is_some_and(|suspicion| suspicion.checks.contains(&self.finding.id))
    }

    fn has_lasted(&self, timeout: Duration, is_repeat: bool) -> bool {
        let patience = if is_repeat || self.is_down() {
            timeout.min(SHORT_PATIENCE)
        } else {
            timeout
        };
        let is_certain =
            self.finding.level == Level::Failed && self.finding.id == CheckId::Conditions;
        is_certain || self.seen.saturating_sub(self.since) >= patience
    }
}

impl From<&Problem> for FailingCheck {
    fn from(Problem { finding, since, .. }: &Problem) -> Self {
        Self {
            id: finding.id,
            check: finding.check.clone(),
            detail: finding.detail.clone(),
            since: *since,
        }
    }
}

impl From<&FailingCheck> for Problem {
    fn from(stored: &FailingCheck) -> Self {
        Self {
            finding: Finding::named(stored.id, &stored.check).with(Level::Failing, &stored.detail),
            since: stored.since,
            seen: stored.since,
        }
    }
}

/// What fails now, the most basic first.
#[derive(Debug, Default)]
pub struct Problems {
    pub open: Vec<Problem>,
    pub is_cut_off: bool,
    /// Until when the node may still be recovering from an outage of the API server.
    recovers_until: Duration,
}

impl Problems {
    pub fn remembered(failing: &[FailingCheck]) -> Self {
        Self {
            open: failing.iter().map(Problem::from).collect(),
            ..Self::default()
        }
    }

    /// A round that is not full leaves out the checks that cost the cluster something.
    pub fn update(&mut self, findings: Vec<Finding>, is_full: bool, now: Duration) {
        if is_full {
            self.is_cut_off = !server_is_reachable(&findings);
        }
        if self.is_cut_off {
            self.recovers_until = now + CATCH_UP;
        }
        // A probe pod that is starting has yet to say anything about the checks that need it.
        let is_undecided = findings
            .iter()
            .any(|finding| finding.level == Level::Observing);
        let mut earlier = std::mem::take(&mut self.open);
        for finding in findings {
            let at = earlier
                .iter()
                .position(|old| old.finding.check == finding.check);
            if finding.level == Level::Observing {
                continue;
            }
            let since = at.map_or(now, |at| earlier.remove(at).since);
            // Much else fails for as long as the API server is away, and a while longer.
            let counts_time = now >= self.recovers_until
                || finding.fault == Fault::OnNode
                || finding.id == CheckId::ApiServer;
            if finding.level.is_unhealthy() && finding.level != Level::Starting {
                self.open.push(Problem {
                    finding,
                    since: if counts_time { since } else { now },
                    seen: now,
                });
            }
        }
        if is_undecided || !is_full {
            self.open.extend(earlier);
        }
    }

    /// Someone who pauses a node may stop its kubelet on purpose, so that time is no evidence.
    pub fn restart_clocks(&mut self, now: Duration) {
        for problem in &mut self.open {
            problem.since = now;
        }
    }

    /// The first problem that has lasted, among those for which the config has not been acquitted.
    pub fn lasting(
        &self,
        acquitted: &BTreeSet<String>,
        timeout: Duration,
        is_repeat: impl Fn(&Problem) -> bool,
    ) -> Option<&Problem> {
        self.open.iter().find(|problem| {
            !acquitted.contains(&problem.finding.check)
                && problem.has_lasted(timeout, is_repeat(problem))
        })
    }

    /// How long a node waits between two full rounds. It looks again soon after a check has begun
    /// to fail, and then ever less often, since an outage makes a whole fleet do the same.
    pub fn pause(&self, starts_pods: bool, now: Duration) -> Duration {
        let usual = if starts_pods {
            PROBE_INTERVAL
        } else {
            CLUSTER_INTERVAL
        };
        let ages = self
            .open
            .iter()
            .map(|problem| now.saturating_sub(problem.since));
        match ages.max() {
            None => usual,
            Some(_) if starts_pods => INTERVAL,
            Some(age) => (age / 4).clamp(INTERVAL, usual),
        }
    }
}

/// Whether a watch of this length has ended. It does not end on a fault, unless that lasts for hours.
pub fn is_over(length: Duration, is_troubled: bool, now: Duration) -> bool {
    let extension = if is_troubled {
        Trial::LONGEST_WATCH_EXTENSION
    } else {
        Duration::ZERO
    };
    now >= length.saturating_add(extension)
}

/// Whether a fault that once began so long after the trial could still be about to return.
pub fn may_yet_return(began_after: Duration, now: Duration) -> bool {
    now < began_after + SHORT_PATIENCE
}

/// What a node knows when it wants to go back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    pub permission: Option<GoBack>,
    pub is_paused: bool,
    pub is_cut_off: bool,
    pub is_first: bool,
    /// Whether going back has ended this fault before.
    pub is_repeat: bool,
    pub runs_control_plane: bool,
    /// Whether the node has been given another config, and waits for its drain or a download.
    pub has_order: bool,
}

/// How far a node may go in going back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Licence {
    WithoutDisruption,
    AfterDrain,
    WithoutDrain,
}

/// The agent's permission keeps the experiment to one node, and disruptions within the budget.
/// Only a node that is down or cut off acts without it.
pub fn licence(problem: &Problem, circumstances: Circumstances) -> Option<Licence> {
    let Circumstances {
        permission,
        is_paused,
        is_cut_off,
        is_first,
        is_repeat,
        runs_control_plane,
        has_order,
    } = circumstances;
    let alone_after = match (is_repeat && is_cut_off, is_first) {
        (true, _) => Duration::ZERO,
        (false, true) => FIRST_NODE_ALONE_AFTER,
        (false, false) => ALONE_AFTER,
    };
    let is_alone = (is_cut_off || problem.is_down())
        && problem.seen.saturating_sub(problem.since) >= alone_after;
    // A pause or an order counts only where the node can also hear of its end.
    if (is_paused || has_order) && !is_cut_off {
        None
    } else if permission.is_some() && !is_cut_off {
        Some(Licence::AfterDrain)
    } else if is_alone && !runs_control_plane {
        Some(Licence::WithoutDrain)
    } else {
        (is_alone || problem.is_down()).then_some(Licence::WithoutDisruption)
    }
}

#[cfg(test)]
mod tests {
    use CheckId::*;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// Gives the findings of one minute after another, with a timeout of 150 s.
    fn lasting(minutes: &[&[(CheckId, Level)]]) -> Option<CheckId> {
        let (mut problems, mut now) = (Problems::default(), Duration::ZERO);
        for found in minutes {
            now += MINUTE;
            let found = found
                .iter()
                .map(|(id, level)| Finding::good(*id).with(*level, ""));
            problems.update(found.collect(), true, now);
        }
        let acquitted = [Pods.label().to_owned()].into();
        let problem = problems.lasting(&acquitted, Duration::from_secs(150), |_| false);
        problem.map(|problem| problem.finding.id)
    }

    #[test]
    fn each_check_must_fail_for_its_own_timeout() {
        let [dns, pull, pods, kubelet] =
            [Dns, ImagePull, Pods, Kubelet].map(|id| (id, Level::Failing));
        assert_eq!(lasting(&[&[dns], &[dns], &[dns, pull], &[pull]]), None);
        assert_eq!(
            lasting(&[&[pull], &[pull], &[pull], &[dns, pull]]),
            Some(ImagePull)
        );
        assert_eq!(
            lasting(&[&[dns], &[(NewPod, Level::Observing)], &[dns], &[dns]]),
            Some(Dns)
        );
        assert_eq!(lasting(&[&[pods], &[pods], &[pods], &[pods]]), None);
        assert_eq!(lasting(&[&[kubelet], &[kubelet]]), Some(Kubelet));
    }

    #[test]
    fn the_time_without_an_api_server_counts_for_no_check_that_may_need_it() {
        let (check, away) = (
            (PoolChecks, Level::Failing),
            (ApiServer, Level::Unreachable),
        );
        assert_eq!(
            lasting(&[&[check], &[check, away], &[check], &[check], &[check]]),
            None
        );
    }

    #[test]
    fn an_hour_of_an_outage_costs_the_cluster_about_one_round_a_minute() {
        let (mut problems, mut now, mut rounds) = (Problems::default(), Duration::ZERO, 0);
        while now < MINUTE * 60 {
            let failing = Finding::good(PoolChecks).with(Level::Failing, "");
            problems.update(vec![failing], true, now);
            problems.update(vec![Finding::good(Kubelet)], false, now + INTERVAL);
            now += problems.pause(false, now);
            rounds += 1;
        }
        assert!((60..80).contains(&rounds), "{rounds}");
    }

    #[test]
    fn only_a_node_that_is_down_or_long_cut_off_goes_back_without_permission() {
        use Licence::*;
        let plain = Circumstances::default();
        let permitted = Circumstances {
            permission: Some(GoBack::Experiment),
            ..plain
        };
        let cut_off = Circumstances {
            is_cut_off: true,
            ..permitted
        };
        for (id, minutes, circumstances, expected) in [
            (ImagePull, 100, plain, None),
            (ImagePull, 3, permitted, Some(AfterDrain)),
            (Kubelet, 1, plain, Some(WithoutDisruption)),
            (
                Kubelet,
                1,
                Circumstances {
                    is_paused: true,
                    ..permitted
                },
                None,
            ),
            (Kubelet, 60, plain, Some(WithoutDrain)),
            (ApiServer, 59, cut_off, None),
            (ApiServer, 60, cut_off, Some(WithoutDrain)),
            (
                ApiServer,
                15,
                Circumstances {
                    is_first: true,
                    ..cut_off
                },
                Some(WithoutDrain),
            ),
            (
                ApiServer,
                1,
                Circumstances {
                    is_repeat: true,
                    ..cut_off
                },
                Some(WithoutDrain),
            ),
            (
                ApiServer,
                60,
                Circumstances {
                    runs_control_plane: true,
                    ..cut_off
                },
                Some(WithoutDisruption),
            ),
        ] {
            let problem = Problem {
                finding: Finding::good(id),
                since: Duration::ZERO,
                seen: MINUTE * minutes,
            };
            assert_eq!(
                licence(&problem, circumstances),
                expected,
                "{id} {circumstances:?}"
            );
        }
    }
}
