//! The stored forms of the node protocol's values, for `#[serde(with)]`. A
//! change to the protocol's types fails to compile here, and does not reach the disk.

use refit_proto::node::{Attempt, Outcome};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Outcome", tag = "result", rename_all = "camelCase")]
pub enum StoredOutcome {
    Done,
    Refused { reason: String },
    RolledBack { reason: String },
    UndoFailed { reason: String },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Attempt", rename_all = "camelCase")]
enum StoredAttempt {
    Retry(String),
    Reboot(String),
}

#[derive(Serialize, Deserialize)]
struct OneAttempt(#[serde(with = "StoredAttempt")] Attempt);

#[derive(Serialize, Deserialize)]
struct StoredAssignment {
    config: String,
    attempt: Option<OneAttempt>,
}

pub mod assignment {
    use refit_proto::node::Assignment;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{OneAttempt, StoredAssignment};

    pub fn serialize<S: Serializer>(value: &Assignment, serializer: S) -> Result<S::Ok, S::Error> {
        let Assignment { config, attempt } = value.clone();
        let attempt = attempt.map(OneAttempt);
        StoredAssignment { config, attempt }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Assignment, D::Error> {
        let StoredAssignment { config, attempt } = Deserialize::deserialize(from)?;
        let attempt = attempt.map(|attempt| attempt.0);
        Ok(Assignment { config, attempt })
    }
}
