//! Which part goes away when.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use refit_tests::{Lab, lab::Outage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// A node has begun to apply the change.
    Trial,
    /// All nodes have just kept the change.
    Watch,
}

/// Each part goes away once at each moment, evenly over the changes.
pub struct Outages {
    /// Each with the number of the first change that it may hit.
    left: VecDeque<(u32, Moment, Outage)>,
    length: Duration,
    pub made: u32,
}

impl Outages {
    pub fn plan(changes: u32, length: Duration) -> Self {
        let both = |part| [(Moment::Trial, part), (Moment::Watch, part)];
        let all = Outage::ALL.map(both).concat();
        let count = if length.is_zero() {
            0
        } else {
            all.len() as u32
        };
        let place = |(index, (moment, part))| (index * changes / count, moment, part);
        Self {
            left: (0..count).zip(all).map(place).collect(),
            length,
            made: 0,
        }
    }

    pub fn are_over(&self) -> bool {
        self.left.is_empty()
    }

    pub fn is_due(&self, change: u32, now: Moment) -> bool {
        let next = self.left.front();
        next.is_some_and(|&(first, moment, _)| first <= change && moment == now)
    }

    /// Takes the next part away, and brings it back.
    pub async fn make_next(&mut self, lab: &Lab) -> Result<()> {
        let Some((_, moment, part)) = self.left.pop_front() else {
            return Ok(());
        };
        lab.begin_outage(part).await?;
        let during = match moment {
            Moment::Trial => "a trial",
            Moment::Watch => "the watch",
        };
        println!(
            "    {part} is away for {:.0?}, during {during}",
            self.length
        );
        tokio::time::sleep(self.length).await;
        self.made += 1;
        lab.end_outage(part).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outages_are_spread_over_the_changes() {
        let plan = Outages::plan(12, Duration::from_secs(1));
        let firsts: Vec<_> = plan.left.iter().map(|outage| outage.0).collect();
        assert_eq!(firsts, [0, 1, 3, 4, 6, 7, 9, 10]);
        assert!(Outages::plan(12, Duration::ZERO).are_over());
    }
}
