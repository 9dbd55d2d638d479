//! What to say when the election cannot go on: each cause once. Pure.

use std::time::Duration;

use refit_proto::api::names;
use tokio::time::Instant;

/// An API server that is starting refuses everyone, until it has read its roles.
const STARTING: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Away,
    Refused,
}

#[derive(Default)]
pub(super) struct Trouble {
    told: Option<Cause>,
    last_away: Option<Instant>,
}

impl Trouble {
    pub fn new_message(&mut self, error: &anyhow::Error, now: Instant) -> Option<String> {
        let cause = match error.downcast_ref() {
            Some(kube::Error::Api(status)) if matches!(status.code, 401 | 403 | 404) => {
                Cause::Refused
            }
            _ => Cause::Away,
        };
        match cause {
            Cause::Away => self.last_away = Some(now),
            Cause::Refused if self.last_away.is_some_and(|then| now < then + STARTING) => {
                return None;
            }
            Cause::Refused => {}
        }
        let (namespace, name) = (names::NAMESPACE, names::AGENT);
        (self.told.replace(cause) != Some(cause)).then(|| match cause {
            Cause::Away => format!("waiting for the API server: {}", error.root_cause()),
            Cause::Refused => format!(
                "cannot take part in the election for the Lease {namespace}/{name}; \
                 if Refit is not installed, run `refit install`: {error:#}"
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn an_outage_is_one_line_and_a_lasting_refusal_another() {
        let away = anyhow::anyhow!("connection refused");
        let refused = kube::Error::Api(Status::failure("no", "").with_code(403).boxed()).into();
        let (mut trouble, start) = (Trouble::default(), Instant::now());
        let seen = [
            (&away, 0),
            (&away, 60),
            (&refused, 61),
            (&refused, 95),
            (&refused, 99),
        ];
        let lines =
            seen.map(|(error, at)| trouble.new_message(error, start + Duration::from_secs(at)));
        let [Some(first), None, None, Some(second), None] = lines else {
            panic!("{lines:#?}");
        };
        assert_eq!(first, "waiting for the API server: connection refused");
        assert!(second.contains("refit install"), "{second}");
    }
}
