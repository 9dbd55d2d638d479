//! A plan as text: for each pool the diff, and last what it costs.

use std::collections::BTreeMap;

use console::{Style, style};
use refit_proto::{
    plan::Disruption,
    text::{printable, some_of},
};

use super::report::{ChangeReport, Cost, Outcome, PoolPlan};
use crate::{
    input::counted,
    layout::{Layout, join},
};

pub fn text(pools: &[PoolPlan]) -> String {
    let blocks: Vec<_> = pools
        .iter()
        .map(|plan| join(&pool(plan, Layout::detect())))
        .collect();
    blocks.join("\n")
}

fn pool(plan: &PoolPlan, layout: Layout) -> Vec<String> {
    let name = |config: &Option<String>| config.clone().unwrap_or("no config".to_owned());
    let headline = match plan.outcome {
        Outcome::Unchanged => "no change".to_owned(),
        Outcome::Refused if plan.is_for_node => {
            format!("this node would stay on {}", name(&plan.from))
        }
        Outcome::Refused => format!("does not render, and would stay on {}", name(&plan.from)),
        Outcome::Deleted => "deleted".to_owned(),
        Outcome::Changed if plan.from == plan.to && !plan.changes.is_empty() => {
            format!("new values for {}", name(&plan.to))
        }
        Outcome::Changed if plan.from == plan.to => {
            format!("new members move to {}", name(&plan.to))
        }
        Outcome::Changed => format!("{} -> {}", name(&plan.from), name(&plan.to)),
    };
    let title = style(format!("Pool {}:", printable(&plan.name))).bold();
    let mut lines = vec![format!("{title} {}", printable(&headline))];
    lines.extend(
        plan.changes
            .iter()
            .flat_map(|change| change_lines(change.verb(), change)),
    );
    lines.extend(
        plan.outputs
            .iter()
            .flat_map(|change| change_lines("output for", change)),
    );
    lines.extend((lines.len() > 1).then(String::new));

    let mut row =
        |label, style: Style, text: &str| lines.extend(layout.row(label, &style.bold(), text));
    if plan.outcome == Outcome::Changed {
        row("Action", colour(plan.cost.action), &cost(&plan.cost));
        for (reason, changes) in reasons(&plan.cost) {
            row(
                "Reboot",
                Style::new().red(),
                &format!("{}: {reason}", changes.join(", ")),
            );
        }
        let nodes = match plan.node_count {
            0 => "none would update".to_owned(),
            count => {
                let (count, pace) = (counted(count, "node"), plan.max_unavailable);
                let first = if plan.one_node_first {
                    "one first and then "
                } else {
                    ""
                };
                format!(
                    "{count}, {first}{pace} at a time: {}",
                    some_of(&plan.nodes, 5)
                )
            }
        };
        row("Nodes", Style::new(), &nodes);
    }
    for group in plan
        .groups
        .iter()
        .filter(|g| plan.groups.len() > 1 || g.from != plan.from)
    {
        let (nodes, from) = (some_of(&group.nodes, 3), name(&group.from));
        row(
            "",
            Style::new(),
            &format!("{nodes}, now on {from}: {}", cost(&group.cost)),
        );
    }
    for budget in &plan.blocking_budgets {
        let pods = budget
            .pods
            .iter()
            .map(|pod| format!("{} on {}", pod.name, pod.node));
        let (namespace, name, reason) = (&budget.namespace, &budget.name, budget.reason);
        let text = format!(
            "PodDisruptionBudget {namespace}/{name} holds {}: {reason}",
            some_of(pods, 3)
        );
        row("Blocked", Style::new().red(), &text);
    }
    for note in &plan.notes {
        row("Note", Style::new().cyan(), note);
    }
    lines
}

fn cost(cost: &Cost) -> String {
    let changes: Vec<_> = cost.causes.iter().map(|cause| &*cause.change).collect();
    if !changes.is_empty() {
        let steps = cost.steps.join(", then ");
        format!("{steps}, forced by {}", changes.join(", "))
    } else if cost.runs_package_scripts {
        "no drain, but a package's scripts may restart its services".to_owned()
    } else {
        "nothing is restarted".to_owned()
    }
}

/// Each reason for the reboot, with the changes that it holds for.
fn reasons(cost: &Cost) -> BTreeMap<&str, Vec<&str>> {
    let mut reasons = BTreeMap::<_, Vec<_>>::new();
    for cause in &cost.causes {
        if let Some(reason) = &cause.reason {
            reasons.entry(&**reason).or_default().push(&*cause.change);
        }
    }
    reasons
}

fn colour(action: Disruption) -> Style {
    match action {
        Disruption::None | Disruption::Reload => Style::new().green(),
        Disruption::Restart => Style::new().yellow(),
        Disruption::Drain | Disruption::Reboot => Style::new().red(),
    }
}

pub fn change_lines(kind: &str, change: &ChangeReport) -> Vec<String> {
    let title = style(format!("{kind} {}", printable(&change.subject.to_string()))).bold();
    let action = match change.action {
        Disruption::None => String::new(),
        action => format!(" ({})", colour(action).apply_to(action)),
    };
    let detail = change.software.and_then(|software| software.detail);
    let detail = detail.map(|detail| format!("# {detail}"));
    let diff = change.diff.iter().chain(&detail).map(|line| {
        let colour = match line.chars().next() {
            Some('+') => Style::new().green(),
            Some('-') => Style::new().red(),
            Some('@' | '#') => Style::new().cyan(),
            _ => Style::new(),
        };
        let cells: Vec<_> = line.split('\t').map(printable).collect();
        format!("    {}", colour.apply_to(cells.join("\t")))
    });
    [String::new(), format!("  {title}{action}")]
        .into_iter()
        .chain(diff)
        .collect()
}
