//! The steps from a failed boot to a verdict on the config.
//!
//! A config is blamed only if the fault repeats with it and ends without it. The node first
//! reboots on the same config. If that boot fails too, it tries the last config that booted.
//! A fault that an outage can cause may have ended by itself meanwhile, so the node then
//! boots its current config once more, and goes back for good only if the fault returns.

use crate::store::{AttemptResult, Recovery, RecoveryState, SecretValues};

/// How often going back may end in an error, before it could show anything.
const MAX_ERRORS: u32 = 3;

/// A boot that did not pass its check.
pub struct FailedBoot {
    pub boot: String,
    pub check: String,
    pub reason: String,
}

/// What a node does about a failed boot.
#[derive(Debug, PartialEq, Eq)]
pub enum Response {
    RepeatBoot(Recovery),
    GoBack(Recovery),
}

pub fn respond(earlier: Option<Recovery>, failed: FailedBoot) -> Response {
    let FailedBoot {
        boot,
        check,
        reason,
    } = failed;
    match earlier {
        Some(earlier) => Response::GoBack(Recovery {
            check,
            reason,
            state: RecoveryState::Checking,
            ..earlier
        }),
        None => Response::RepeatBoot(Recovery {
            check,
            reason,
            secrets: SecretValues::Present,
            has_helped_before: false,
            errors: 0,
            state: RecoveryState::Repeating { boot },
        }),
    }
}

impl Recovery {
    /// Whether a good boot on the old config shows that the current config is at fault.
    pub fn is_proved(&self, may_be_outage: bool) -> bool {
        self.has_helped_before || !may_be_outage
    }

    /// What follows once the node has its current config's files again. `None` is the end of the attempts.
    /// `result` is `None` if an error ended the attempt.
    pub fn after_return(
        self,
        result: Option<AttemptResult>,
        boot: String,
        secrets_have_changed: bool,
    ) -> Option<Self> {
        let state = RecoveryState::Checking;
        match result {
            Some(AttemptResult::Helped) => Some(Self {
                has_helped_before: true,
                state: RecoveryState::Repeating { boot },
                ..self
            }),
            None if self.errors < MAX_ERRORS => Some(Self {
                errors: self.errors + 1,
                state,
                ..self
            }),
            // The old values need evidence of their own.
            Some(AttemptResult::DidNotHelp)
                if self.secrets == SecretValues::Present && secrets_have_changed =>
            {
                Some(Self {
                    secrets: SecretValues::Old,
                    has_helped_before: false,
                    state,
                    ..self
                })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most reboots that can follow from this point, whatever each attempt comes to.
    fn most_reboots(earlier: Option<Recovery>) -> u32 {
        let failed = FailedBoot {
            boot: String::new(),
            check: String::new(),
            reason: String::new(),
        };
        let recovery = match respond(earlier, failed) {
            Response::RepeatBoot(recovery) => return 1 + most_reboots(Some(recovery)),
            Response::GoBack(recovery) => recovery,
        };
        let after = |result| match result {
            Some(AttemptResult::Helped) if recovery.is_proved(true) => 0,
            _ => recovery
                .clone()
                .after_return(result, String::new(), true)
                .map_or(0, |next| {
                    u32::from(next.state != RecoveryState::Checking) + most_reboots(Some(next))
                }),
        };
        let results = [
            None,
            Some(AttemptResult::Helped),
            Some(AttemptResult::DidNotHelp),
        ];
        1 + results.map(after).into_iter().max().unwrap()
    }

    #[test]
    fn one_failed_boot_leads_to_at_most_ten_reboots() {
        assert_eq!(most_reboots(None), 10);
    }
}
