//! Refit's main job, on real nodes: the demo, and what gets in a rollout's way.

mod drains;
mod rollouts;

use anyhow::Result;
use refit_tests::{Lab, demo, manifests};

/// No rule covers this path, so a change to it drains and reboots.
const PATH: &str = "/etc/version";

fn version(text: &str) -> String {
    manifests::files("50-version", &[(PATH, text)])
}

#[tokio::test]
async fn the_demo() -> Result<()> {
    demo::tour(Lab::cluster()).await.map(drop)
}
