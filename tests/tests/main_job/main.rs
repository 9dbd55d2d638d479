//! Refit's main job, a rollout over real nodes, and what can get in its way.

mod drains;
mod rollouts;

use refit_tests::manifests;

/// No rule covers this path, so a change to it drains and reboots.
const PATH: &str = "/etc/version";

fn version(text: &str) -> String {
    manifests::files("50-version", &[(PATH, text)])
}
