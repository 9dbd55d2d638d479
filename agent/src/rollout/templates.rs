//! Expanding the targets' templates for each node. That runs beside the loop, so a slow one holds up only its pool.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use kube::{Api, Client};
use refit_proto::{
    api::MachineConfig,
    node::Feature,
    render,
    rollout::Expansion,
    template::{NodeValues, Templates},
};
use tokio::{task, time::sleep};

use super::{Controller, Job, node::Tracked, pass::listed_features, pool::Pool};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What is known of a rendered config that has templates.
pub enum Compiled {
    Loading,
    Unusable(String),
    Ready {
        templates: Arc<Templates>,
        is_expanding: bool,
    },
}

/// What one node's values came to.
pub struct Expanded {
    node: String,
    /// The resource version at which the node got those values.
    values_version: u64,
    expansion: Expansion,
}

/// The configs that a member may be given. A new node gets the last good one while the target is held back.
fn candidates<'a>(pool: &'a Pool, node: &Tracked) -> impl Iterator<Item = &'a str> + use<'a> {
    let last_good =
        Some(&*pool.status.configuration.name).filter(|_| node.state.unconfigured.is_some());
    pool.object.target().into_iter().chain(last_good)
}

/// `None` if loading should be tried again.
async fn load(client: Client, name: &str) -> Option<Result<Arc<Templates>, String>> {
    let config = match Api::<MachineConfig>::all(client).get(name).await {
        Ok(config) => config,
        Err(error) => {
            tracing::warn!(%error, "cannot read the templates of {name}");
            sleep(RETRY_PAUSE).await;
            return None;
        }
    };
    let compile = move || -> Result<_, String> {
        let config = render::decode(&config).map_err(|problems| problems.to_string())?;
        let templates = Templates::of(&config).map_err(|error| error.to_string())?;
        Ok(Arc::new(templates))
    };
    task::spawn_blocking(compile).await.ok()
}

/// Stops early once the config is nobody's target.
fn expand(
    config: &str,
    templates: &Weak<Templates>,
    nodes: Vec<(u64, NodeValues)>,
) -> Vec<Expanded> {
    let each = nodes.into_iter().map_while(|(values_version, values)| {
        let node = values.name.clone();
        let expansion = Expansion::of(config, templates.upgrade()?.fingerprint(values));
        Some(Expanded {
            node,
            values_version,
            expansion,
        })
    });
    each.collect()
}

impl Controller {
    /// Gives each node an entry for each config with templates that it may get, and starts on those that are pending.
    pub(super) fn update_expansions(&mut self) {
        self.load_templates();
        let mut pending = BTreeMap::<Arc<str>, Vec<_>>::new();
        for node in self.nodes.values_mut() {
            let pool = node.pool(&self.pools);
            let configs: Vec<_> = pool
                .into_iter()
                .flat_map(|pool| candidates(pool, node))
                .collect();
            node.state
                .expansions
                .retain(|(config, _)| configs.contains(&&**config));
            for (config, compiled) in self
                .templates
                .iter()
                .filter(|(name, _)| configs.contains(&&***name))
            {
                if node.state.expansion(config).is_none() {
                    node.state.expansions.reserve_exact(1);
                    node.state
                        .expansions
                        .push((config.clone(), Expansion::Pending));
                }
                match compiled {
                    _ if node.state.expansion(config) != Some(&Expansion::Pending) => {}
                    Compiled::Unusable(why) => {
                        node.set_expansion(config, Expansion::Failed(why.clone()))
                    }
                    Compiled::Ready {
                        templates,
                        is_expanding: false,
                    } => {
                        let values = (node.values_version, node.values(templates.inputs()));
                        pending.entry(config.clone()).or_default().push(values);
                    }
                    Compiled::Loading | Compiled::Ready { .. } => {}
                }
            }
        }
        for (config, nodes) in pending {
            if let Some(Compiled::Ready {
                templates,
                is_expanding,
            }) = self.templates.get_mut(&config)
            {
                *is_expanding = true;
                let templates = Arc::downgrade(templates);
                self.pool_jobs.spawn_blocking(move || {
                    let nodes = expand(&config, &templates, nodes);
                    Job::Expanded { config, nodes }
                });
            }
        }
    }

    fn load_templates(&mut self) {
        let each = self
            .pools
            .values()
            .flat_map(|pool| [pool.object.target(), Some(&*pool.status.configuration.name)]);
        let wanted: BTreeSet<_> = each.flatten().collect();
        self.templates
            .retain(|config, _| wanted.contains(&**config));
        for config in wanted {
            let features = listed_features(&self.context.published, config);
            if !self.templates.contains_key(config)
                && features.is_some_and(|features| features.has(Feature::Templates))
            {
                let (client, config) = (self.context.client.clone(), Arc::<str>::from(config));
                self.templates.insert(config.clone(), Compiled::Loading);
                self.pool_jobs.spawn(async move {
                    let result = load(client, &config).await;
                    Job::TemplatesLoaded { config, result }
                });
            }
        }
    }

    pub(super) fn templates_loaded(
        &mut self,
        config: Arc<str>,
        result: Option<Result<Arc<Templates>, String>>,
    ) {
        let compiled = match result {
            _ if !matches!(self.templates.get(&config), Some(Compiled::Loading)) => return,
            None => return drop(self.templates.remove(&config)),
            Some(Err(why)) => Compiled::Unusable(why),
            Some(Ok(templates)) => {
                // Of all annotations, only those that a template reads are kept.
                if self.annotations.add(&templates.inputs().annotations) {
                    (self.must_list_nodes, self.nodes_synced) = (true, false);
                }
                Compiled::Ready {
                    templates,
                    is_expanding: false,
                }
            }
        };
        self.templates.insert(config, compiled);
        self.decide_first = true;
    }

    pub(super) fn expanded(&mut self, config: &str, nodes: Vec<Expanded>) {
        if let Some(Compiled::Ready { is_expanding, .. }) = self.templates.get_mut(config) {
            *is_expanding = false;
        }
        for Expanded {
            node,
            values_version,
            expansion,
        } in nodes
        {
            if let Some(node) = self
                .nodes
                .get_mut(&node)
                .filter(|node| node.values_version == values_version)
            {
                node.set_expansion(config, expansion);
            }
        }
    }
}
