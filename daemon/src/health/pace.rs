//! How often to repeat a check that costs others something, such as a request to a registry. Pure.

use std::time::{Duration, Instant};

use super::Finding;

const SHORTEST: Duration = Duration::from_secs(2);
/// A failure must be seen to end well within a trial's timeout.
const LONGEST_WHILE_FAILING: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(120);

/// The last findings of such a check. The longer the check has been made, the longer they stay valid.
#[derive(Default)]
pub struct Paced {
    first: Option<Instant>,
    last: Option<(Instant, Vec<Finding>)>,
}

impl Paced {
    pub fn valid(&self, now: Instant) -> Option<&[Finding]> {
        let (made, findings) = self.last.as_ref()?;
        let longest = if findings.iter().any(|finding| finding.level.is_unhealthy()) {
            LONGEST_WHILE_FAILING
        } else {
            LONGEST
        };
        let lifetime = (made.duration_since(self.first?) / 2).clamp(SHORTEST, longest);
        (now.duration_since(*made) < lifetime).then_some(findings)
    }

    pub fn latest(&self) -> Option<&[Finding]> {
        self.last.as_ref().map(|(_, findings)| &findings[..])
    }

    pub fn store(&mut self, findings: Vec<Finding>, now: Instant) -> &[Finding] {
        self.first.get_or_insert(now);
        &self.last.insert((now, findings)).1
    }
}

#[cfg(test)]
mod tests {
    use refit_proto::api::CheckId;

    use super::*;
    use crate::health::Level;

    #[test]
    fn ten_minutes_of_good_answers_cost_few_requests_and_a_failure_is_asked_about_often() {
        let requests = |level| {
            let (mut paced, began) = (Paced::default(), Instant::now());
            let seconds = (0..600).map(|second| began + Duration::from_secs(second));
            let asks = |now: &Instant| {
                let is_due = paced.valid(*now).is_none();
                if is_due {
                    paced.store(
                        vec![Finding::good(CheckId::ImagePull).with(level, "")],
                        *now,
                    );
                }
                is_due
            };
            seconds.filter(asks).count()
        };
        assert_eq!([Level::Good, Level::Failing].map(requests), [15, 123]);
    }
}
