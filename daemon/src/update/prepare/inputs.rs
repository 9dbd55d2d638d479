//! The first stage: what is asked, and what the node has recorded.

use anyhow::Result;
use refit_proto::config::NodeConfig;

use super::obstructed::Obstructed;
use crate::{
    machine::{Facts, Machine},
    mailbox::Request,
    platform::{
        kubernetes::{self, Launch},
        os::Os,
    },
    settings::Settings,
    store::{Config, Journal, Kubelet, Record, Store},
    update::{Fetched, Host, Purpose},
    view::View,
};

pub struct Inputs<'a, M> {
    pub store: &'a Store<'a>,
    /// `None` under `--root`, as `facts` are.
    pub machine: Option<&'a M>,
    pub facts: Option<Facts>,
    pub os: Os,
    pub settings: Settings,
    pub request: &'a Request,
    pub purpose: Purpose,
    pub fetched: &'a Fetched,
    /// Whether the node has never had a config from Refit.
    pub is_first_config: bool,
    /// The paths that this update cannot reach. `old` and the configs are without them.
    pub obstructed: Obstructed,
    pub old: Record,
    pub config: Config,
    /// The old config and the new config, in the form that a plan compares.
    comparable: [NodeConfig; 2],
}

impl<'a, M: Machine> Inputs<'a, M> {
    pub fn read(
        host: &Host<'a, M>,
        journal: &Journal,
        request: &'a Request,
        purpose: Purpose,
        fetched: &'a Fetched,
    ) -> Result<Self> {
        let (store, contents) = (host.store, &fetched.resolved.contents);
        let mut old = store.record(journal)?;
        fetched.originals.apply_to(&mut old);
        let obstructed = Obstructed::take_from(store.tree, &mut old)?;
        let [old_config, config] = [store.config(&old)?, fetched.resolved.config.clone()]
            .map(|config| obstructed.leave_out(config));
        Ok(Self {
            store,
            machine: host.machine,
            facts: host.machine.map(Machine::facts).transpose()?,
            os: Os::of(store.tree)?,
            settings: Settings::load(store.tree)?,
            request,
            purpose,
            fetched,
            is_first_config: journal.current.is_none(),
            comparable: [
                old_config.comparable(store, contents)?,
                config.comparable(store, contents)?,
            ],
            obstructed,
            old,
            config,
        })
    }

    /// The old config and the new config.
    pub fn configs(&self) -> [&NodeConfig; 2] {
        self.comparable.each_ref()
    }

    /// Whether what has drifted is written again.
    pub fn repairs(&self) -> bool {
        self.purpose.is_local()
    }

    /// How the kubelet is started in a tree.
    pub fn launch_in(&self, view: &View) -> Result<Option<Launch>> {
        Launch::find(view, &self.settings.kubelet, |unit| {
            self.machine?.kubelet_arguments(unit)
        })
    }

    pub fn kubelet_in(&self, view: &View) -> Result<Option<Kubelet>> {
        kubernetes::present(view, &self.settings.kubelet, |unit| {
            self.machine?.kubelet_arguments(unit)
        })
    }
}
