//! The second stage: the tree as the new config wants it.

use anyhow::Result;

use super::inputs::Inputs;
use crate::{
    layout::{self, Layout},
    machine::Machine,
    platform::kubernetes::{Launch, drop_ins},
    view::View,
};

pub struct Desired<'a> {
    pub view: View<'a>,
    pub layout: Layout,
    /// How the kubelet is started, before Refit adds the flag for its own drop-ins.
    pub launch: Option<Launch>,
}

impl<'a> Desired<'a> {
    pub async fn lay_out(inputs: &'a Inputs<'a, impl Machine>) -> Result<Self> {
        let fetched = inputs.fetched;
        let mut view = View::new(inputs.store, &inputs.old.paths);
        view.objects = fetched.resolved.contents.clone();
        view.packaged = fetched.packages.files.clone();
        view.beneath_blocks = fetched.originals.beneath_blocks.clone();
        let mut layout = layout::lay_out(
            &mut view,
            inputs.machine,
            &inputs.config,
            &inputs.old,
            inputs.repairs(),
        )
        .await?;

        let launch = inputs.launch_in(&view)?;
        let ([_, config], size) = (
            inputs.configs(),
            inputs.facts.as_ref().map(|facts| facts.size),
        );
        let notes = drop_ins::lay_out(
            &mut view,
            config,
            launch.as_ref(),
            &inputs.settings.kubelet,
            size,
        )?;
        layout.notes.extend(notes);
        Ok(Self {
            view,
            layout,
            launch,
        })
    }
}
