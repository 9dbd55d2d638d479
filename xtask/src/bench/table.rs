//! The results as a Markdown table, with a column for each run.

use std::time::Duration;

use super::{
    floor::Floor,
    rollout::{Change, Rollout},
};

pub struct Measurements {
    pub nodes: usize,
    pub change: Change,
    pub rollout: Rollout,
    pub floor: Floor,
}

impl Measurements {
    fn per_node(&self, time: Duration) -> String {
        format!("{:.1} ms", time.as_secs_f64() * 1e3 / self.nodes as f64)
    }
}

fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f64())
}

pub fn print(all: &[Measurements]) {
    let row = |title: &str, cell: fn(&Measurements) -> String| {
        let cells = all
            .iter()
            .map(|measurements| format!(" {:>9} |", cell(measurements)));
        println!("| {title:<38} |{}", cells.collect::<String>());
    };
    row("Nodes", |f| f.nodes.to_string());
    println!("|{}|{}", "-".repeat(40), "----------:|".repeat(all.len()));
    row("With a secret and a template", |f| match f.change {
        Change::File => "no".into(),
        Change::SecretAndTemplate => "yes".into(),
    });
    row("Change applied to first node assigned", |f| {
        seconds(f.rollout.first)
    });
    row("Whole rollout", |f| seconds(f.rollout.whole));
    row("Floor", |f| seconds(f.floor.time));
    row("Whole rollout / floor", |f| {
        format!("{:.2}", f.rollout.whole.div_duration_f64(f.floor.time))
    });
    row("The same, from the first assignment", |f| {
        let moving = f.rollout.whole - f.rollout.first;
        format!("{:.2}", moving.div_duration_f64(f.floor.time))
    });
    row("Agent's API requests a node", |f| {
        format!("{:.1}", f.rollout.requests / f.nodes as f64)
    });
    row("Agent's peak memory", |f| {
        format!("{:.1} MiB", f.rollout.peak_kib as f64 / 1024.0)
    });
    row("Most nodes out at once", |f| {
        f.rollout.most_unavailable.to_string()
    });
    row("CPU a node: agent", |f| f.per_node(f.rollout.agent_cpu));
    row("CPU a node: API server", |f| {
        f.per_node(f.rollout.others.api_server)
    });
    row("CPU a node: API server, in the floor", |f| {
        f.per_node(f.floor.cpu.api_server)
    });
    row("CPU a node: etcd", |f| f.per_node(f.rollout.others.etcd));
    row("CPU a node: simulated nodes", |f| {
        f.per_node(f.rollout.others.nodes)
    });
}
