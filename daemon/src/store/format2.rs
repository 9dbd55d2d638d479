//! Reading the journal of format 2. Its objects are those of the present format.
//!
//! That format kept the update back to the last config that booted in the journal's own
//! `update`, and the update that it had interrupted in the fallback.

use serde::Deserialize;

use super::{
    self as store, AttemptResult, Current, Ended, Recovery, RecoveryState, SecretValues, Update,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    current: Option<Current>,
    update: Option<Update>,
    last: Option<Ended>,
    rollbacks: u64,
    failed_reboots: u64,
    answered_reboot: Option<String>,
    fallback: Option<Fallback>,
}

#[derive(Deserialize)]
struct Fallback {
    errors: u32,
    attempt: Option<Attempt>,
    #[serde(flatten)]
    unchanged: store::Fallback,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attempt {
    check: String,
    reason: String,
    failed_too: bool,
    interrupted: Option<Update>,
}

impl From<Journal> for store::Journal {
    fn from(old: Journal) -> Self {
        let mut update = old.update;
        let fallback = old.fallback.map(
            |Fallback {
                 errors,
                 attempt,
                 unchanged,
             }| {
                let recovery = attempt.and_then(|attempt| {
                    let going_back = std::mem::replace(&mut update, attempt.interrupted)?;
                    Some(Recovery {
                        check: attempt.check,
                        reason: attempt.reason,
                        // The running attempt has the whole old config. Any further attempt follows the present rules.
                        secrets: SecretValues::Present,
                        has_helped_before: false,
                        errors,
                        state: RecoveryState::GoingBack {
                            update: Box::new(going_back),
                            result: attempt.failed_too.then_some(AttemptResult::DidNotHelp),
                        },
                    })
                });
                store::Fallback {
                    recovery,
                    ..unchanged
                }
            },
        );
        Self {
            current: old.current,
            update,
            last: old.last,
            rollbacks: old.rollbacks,
            failed_reboots: old.failed_reboots,
            answered_reboot: old.answered_reboot,
            fallback,
            ..Self::default()
        }
    }
}
