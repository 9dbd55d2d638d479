//! Rollouts by the real agent on the real API server, over simulated nodes.
//!
//! Starting a lab takes longer than most scenarios do. So each test runs
//! several at once, each in a pool of its own.

#![cfg(test)]

/// Runs the scenarios side by side, and names each that fails.
macro_rules! side_by_side {
    ($stage:expr; $($scenario:ident),+ $(,)?) => {{
        let runs = [$((
            stringify!($scenario),
            futures::FutureExt::boxed_local($scenario($stage)),
        )),+];
        let runs = runs.map(|(name, run)| async move {
            run.await.err().map(|error| format!("{name}: {error:#}"))
        });
        let failures: Vec<_> = futures::future::join_all(runs).await.into_iter().flatten().collect();
        anyhow::ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
        anyhow::Ok(())
    }};
}

mod commands;
mod drains;
mod faults;
mod fields;
mod gates;
mod membership;
mod relay;
mod stage;
