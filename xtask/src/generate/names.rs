//! Annotations and metrics, from the tables that the programs use.

use refit_proto::{node::keys, rollout::commands};
use refit_support::metrics::Registry;

use super::markdown::{Page, code};

pub fn annotations() -> Page {
    let mut page = Page::new("Annotation reference");
    for (title, keys) in [
        ("On a Node, from the agent", keys::AGENT),
        ("On a Node, from the daemon", keys::DAEMON),
        ("On a Node, from `refit`", keys::USER),
        (
            "On a MachineConfigPool, from `refit`",
            commands::ANNOTATIONS,
        ),
    ] {
        page.heading(2, title);
        let rows = keys
            .iter()
            .map(|key| [code([key.name]), key.meaning.to_owned()]);
        page.table(["Annotation", "Meaning"], rows);
    }
    page
}

pub fn metrics() -> Page {
    let mut page = Page::new("Metric reference");
    page.paragraph(
        "`--listen ADDR` serves these at `/metrics`. Names that begin with `mc` are those of the \
         Machine Config Operator. Only the leading agent reports on pools and nodes.",
    );
    add_metrics(
        &mut page,
        "refit-agent",
        refit_agent::metrics::Metrics::register,
    );
    add_metrics(&mut page, "refitd", refitd::metrics::Metrics::register);
    page
}

fn add_metrics<M>(page: &mut Page, program: &str, register: fn(&mut Registry) -> M) {
    let mut registry = Registry::default();
    register(&mut registry);
    page.heading(2, &code([program]));
    let rows = registry.descriptions().iter().map(|metric| {
        [
            code([&metric.name]),
            metric.kind.clone(),
            code(&metric.labels),
            format!("{}.", metric.help),
        ]
    });
    page.table(["Metric", "Type", "Labels", "Meaning"], rows);
}
