//! A pool's configs as they are on one node, with its values filled in.

use refit_proto::{
    config::NodeConfig,
    node::{keys, with_template_hash},
    plan::{ChangeKind, Subject, plan},
    resolve,
    rollout::describe_missing_values,
    template::Templates,
};

use super::{diff::Differ, live::Member, report::ChangeReport};

/// The nodes that have the values for the config, each with the config's name there, and a note on the others.
pub fn partition_by_values<'a>(
    nodes: &[&'a Member],
    name: &str,
    config: &NodeConfig,
) -> (Vec<(&'a Member, String)>, Vec<String>) {
    let templates = Templates::of(config)
        .ok()
        .filter(|templates| !templates.is_empty());
    let (mut able, mut unable) = (Vec::new(), Vec::new());
    for &node in nodes {
        let result = templates
            .as_ref()
            .map(|templates| templates.fingerprint(node.values.clone()));
        match result.transpose() {
            Ok(result) => able.push((
                node,
                with_template_hash(name, result.as_ref().map(|fingerprint| &*fingerprint.hash)),
            )),
            Err(error) => unable.push((&*node.state.name, error.to_string())),
        }
    }
    let reasons = unable.iter().map(|(node, why)| (*node, &**why));
    (able, describe_missing_values(reasons))
}

/// The config with the values that the node has now.
pub fn expanded(config: &NodeConfig, node: &Member) -> Result<NodeConfig, resolve::Error> {
    let mut config = config.clone();
    config
        .expand_templates(node.values.clone())
        .map(|()| config)
}

/// The config that the node runs, with the values that it was given if those are still known.
pub fn as_running(config: &NodeConfig, node: &Member) -> NodeConfig {
    let view = &node.state.view;
    let given = node.values.annotations.get(keys::TEMPLATE_VALUES);
    let given = given.filter(|_| view.desired() == view.current.as_deref());
    let values = given.and_then(|json| serde_json::from_str(json).ok());
    let mut running = config.clone();
    match running.expand_templates(values.unwrap_or_else(|| node.values.clone())) {
        Ok(()) => running,
        Err(_) => config.clone(),
    }
}

/// The whole output of each template that `changes` do not show whole.
pub fn outputs(
    declared: &NodeConfig,
    expanded: &NodeConfig,
    changes: &[ChangeReport],
    show_secrets: bool,
) -> Vec<ChangeReport> {
    let mut without = declared.clone();
    without.drop_unresolved();
    let differ = Differ::new(&without, expanded, show_secrets);
    let is_no_template = |subject: &Subject| match subject {
        Subject::Path(path) => {
            let secrets = declared.secrets().map(|(path, _)| path);
            secrets
                .chain(declared.downloads().map(|(path, _)| path))
                .any(|other| other == path)
        }
        Subject::Package(_) | Subject::Extension(_) | Subject::KernelType => true,
        _ => false,
    };
    let is_shown = |subject: &Subject| {
        changes
            .iter()
            .any(|change| change.subject == *subject && change.kind == ChangeKind::Added)
    };
    let mut all = plan(&without, expanded, &Default::default()).changes;
    all.retain(|change| !is_no_template(&change.subject) && !is_shown(&change.subject));
    all.iter_mut().for_each(|change| change.actions.clear());
    all.iter().map(|change| differ.describe(change)).collect()
}
