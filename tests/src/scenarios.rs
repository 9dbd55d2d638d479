//! Several scenarios in one test, so that they can share a lab. A failure,
//! whether an error or a panic, is reported under its scenario's name.

use std::panic::AssertUnwindSafe;

use anyhow::{Result, anyhow, bail, ensure};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};

/// Makes [`Scenarios`] from calls of async functions, each named after its function.
///
/// ```no_run
/// # use refit_tests::{Lab, scenarios};
/// # async fn pauses(_: &Lab) -> anyhow::Result<()> { Ok(()) }
/// # async fn retries(_: &Lab) -> anyhow::Result<()> { Ok(()) }
/// # async fn test(lab: &Lab) -> anyhow::Result<()> {
/// scenarios![pauses(lab), retries(lab)].sequentially().await
/// # }
/// ```
#[macro_export]
macro_rules! scenarios {
    ($($name:ident($($argument:expr),* $(,)?)),+ $(,)?) => {
        $crate::Scenarios::default()$(.with(stringify!($name), $name($($argument),*)))+
    };
}

/// Scenarios that have yet to run.
#[derive(Default)]
#[must_use]
pub struct Scenarios<'a>(Vec<Scenario<'a>>);

struct Scenario<'a> {
    name: &'a str,
    body: LocalBoxFuture<'a, Result<()>>,
}

impl Scenario<'_> {
    /// Returns the description of its failure, if it fails.
    async fn run(self) -> Option<String> {
        let error = catch_panic(self.body).await.err()?;
        Some(format!("{} failed: {error:#}", self.name))
    }
}

impl<'a> Scenarios<'a> {
    pub fn with(mut self, name: &'a str, body: impl Future<Output = Result<()>> + 'a) -> Self {
        let body = body.boxed_local();
        self.0.push(Scenario { name, body });
        self
    }

    /// The environment variable with which `cargo xtask test --scenario` names the only scenario to run.
    pub const VARIABLE: &'static str = "REFIT_SCENARIO";

    /// The scenario that is asked for, with those before it if it needs them.
    /// A list that lacks the name runs whole, since it may lead to the scenario or be a part of it.
    fn chosen(mut self, name: Option<&str>, needs_earlier: bool) -> Vec<Scenario<'a>> {
        if let Some(at) = self
            .0
            .iter()
            .position(|scenario| Some(scenario.name) == name)
        {
            self.0.truncate(at + 1);
            self.0.drain(..if needs_earlier { 0 } else { at });
        }
        self.0
    }

    fn asked_for(self, needs_earlier: bool) -> impl Iterator<Item = Scenario<'a>> {
        let name = std::env::var(Self::VARIABLE).ok();
        self.chosen(name.as_deref(), needs_earlier).into_iter()
    }

    /// Runs them all at once.
    pub async fn concurrently(self) -> Result<()> {
        report(join_all(self.asked_for(false).map(Scenario::run)).await)
    }

    /// Runs them all in order, whichever fail.
    pub async fn sequentially(self) -> Result<()> {
        let mut failures = Vec::new();
        for scenario in self.asked_for(false) {
            failures.push(scenario.run().await);
        }
        report(failures)
    }

    /// Runs steps that each need the one before. A failure lists those that did not run.
    pub async fn until_failure(self) -> Result<()> {
        let mut steps = self.asked_for(true);
        while let Some(step) = steps.next() {
            if let Some(failure) = step.run().await {
                let rest: Vec<_> = steps.map(|step| step.name).collect();
                bail!("{failure}\n\nnot run: {rest:?}");
            }
        }
        Ok(())
    }
}

fn report(failures: Vec<Option<String>>) -> Result<()> {
    let failures: Vec<_> = failures.into_iter().flatten().collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

/// Turns a panic, such as a failed `assert!`, into an error, so that a cleanup can follow.
pub async fn catch_panic<T>(body: impl Future<Output = Result<T>>) -> Result<T> {
    let result = AssertUnwindSafe(body).catch_unwind().await;
    result.unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied());
        Err(anyhow!("{}", message.unwrap_or("it panicked")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn passes() -> Result<()> {
        Ok(())
    }

    async fn returns(error: &str) -> Result<()> {
        bail!("{error}")
    }

    async fn panics(number: u8) -> Result<()> {
        panic!("at {number}")
    }

    #[test]
    fn a_scenario_runs_alone_or_after_the_steps_that_it_needs() {
        let names = |name, needs_earlier| {
            let chosen = scenarios![panics(1), passes(), returns("")].chosen(name, needs_earlier);
            chosen
                .iter()
                .map(|scenario| scenario.name)
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(names(Some("passes"), false), "passes");
        assert_eq!(names(Some("passes"), true), "panics passes");
        assert_eq!(names(None, false), "panics passes returns");
    }

    #[tokio::test]
    async fn each_failure_is_named() {
        let all = || scenarios![panics(1), passes(), returns("an error")];
        let both = "panics failed: at 1\n\nreturns failed: an error";
        assert_eq!(all().sequentially().await.unwrap_err().to_string(), both);
        assert_eq!(all().concurrently().await.unwrap_err().to_string(), both);
        assert_eq!(
            all().until_failure().await.unwrap_err().to_string(),
            "panics failed: at 1\n\nnot run: [\"passes\", \"returns\"]"
        );
    }
}
