//! Where the agent is to work.

use refit_proto::{api::ControllerConfig, text};

/// The value of `--platforms`. Empty, it allows every platform.
#[derive(Clone, Debug, Default)]
pub struct Platforms(pub Vec<String>);

impl Platforms {
    /// Why the agent must leave this cluster alone, if it must.
    pub fn refusal(&self, controller: &ControllerConfig) -> Option<String> {
        let platform = controller
            .spec
            .platform
            .as_deref()
            .unwrap_or_default()
            .trim();
        let listed = |name: &String| name.to_lowercase() == platform.to_lowercase();
        (!self.0.is_empty() && !self.0.iter().any(listed)).then(|| {
            format!(
                "Nothing to do on this platform: the ControllerConfig's spec.platform is {:?}, and the agent's --platforms lists {}",
                text::truncate(platform, 64),
                self.0.join(", "),
            )
        })
    }
}
