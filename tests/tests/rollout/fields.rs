//! The budget, and the fields of `spec.rollout` that order and pace a rollout.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jiff::{Timestamp, ToSpan};
use refit_proto::{
    api::{Condition, RolloutOutcome},
    node::{Outcome, Transition},
    simulated::Disruption,
};
use refit_tests::{lab::Options, scenarios};
use serde_json::{Value, json};

use crate::simulated::{SimCluster, all_at_once, eventually, rolled_back};

const ZONE: &str = "topology.kubernetes.io/zone";

#[tokio::test]
async fn each_field_controls_the_rollout() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    scenarios![
        the_budget_holds_and_the_pool_counts(&cluster),
        an_unhealthy_node_takes_budget_and_zero_acts_as_one(&cluster),
        a_second_config_keeps_to_the_budget(&cluster),
        a_wave_waits_for_the_soak(&cluster),
        a_node_that_becomes_unhealthy_in_the_soak_halts(&cluster),
        max_failures_are_tolerated(&cluster),
        a_failed_undo_stays_cordoned(&cluster),
        updates_start_only_in_a_window(&cluster),
        one_zone_goes_at_a_time(&cluster),
        a_label_gives_the_order(&cluster),
        a_node_that_asks_is_rebooted_once(&cluster),
        the_api_server_refuses_malformed_fields(&cluster),
        the_api_server_takes_the_recipes_of_the_manual(&cluster),
    ]
    .concurrently()
    .await
}

async fn the_budget_holds_and_the_pool_counts(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("budget", 7, all_at_once("40%")).await?;
    pool.stall(true);
    let target = pool.change("a").await?;
    pool.stops_at(&[0, 1]).await?;
    pool.waits("Budget", &["allows 2", "budget-0 (Draining)", "budget-1"])
        .await?;
    let status = pool.condition("Updating", &["0 of 7"]).await?;
    ensure!(
        (
            status.updated_machine_count,
            status.unavailable_machine_count
        ) == (0, 2),
        "{status:?}"
    );
    ensure!(status.configuration.name != target);
    cluster
        .metric(r#"refit_pool_phase_nodes{pool="budget",phase="Draining"} 2"#)
        .await?;

    pool.stall(false);
    pool.updated().await?;
    ensure!(
        pool.record().most_unavailable == 2 && pool.started().len() == 7,
        "{:?}",
        pool.record()
    );
    let row = cluster
        .kubectl(&["get", "mcp", "budget", "--no-headers"])
        .run()
        .await?;
    let cells: Vec<_> = row.split_whitespace().take(9).collect();
    ensure!(
        cells
            == [
                "budget", &target, "True", "False", "False", "7", "7", "7", "0"
            ],
        "{row}"
    );
    cluster
        .event("budget-6", "ConfigAssigned", &[&target])
        .await?;
    cluster
        .event("budget", "RolloutCompleted", &[&target])
        .await
}

async fn an_unhealthy_node_takes_budget_and_zero_acts_as_one(cluster: &SimCluster) -> Result<()> {
    let pool = cluster
        .pool_of("unhealthy", 3, json!({"maxUnavailable": 0}))
        .await?;
    pool.condition("BudgetAdjusted", &["acts as 1"]).await?;
    cluster.fleet.set_ready("unhealthy-2", false).await?;
    pool.change("a").await?;
    pool.waits("Budget", &["unhealthy-2 (not Ready)"]).await?;
    pool.stops_at(&[2]).await?;
    cluster.fleet.set_ready("unhealthy-2", true).await?;
    pool.updated().await?;
    ensure!(pool.record().most_unavailable == 1);
    Ok(())
}

/// The first node reads Ready and schedulable throughout, as one does that has just begun to reboot.
async fn a_second_config_keeps_to_the_budget(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("second", 3, json!({})).await?;
    cluster.fleet.set_behaviour("second-", |daemon| {
        (daemon.disruption, daemon.stalled) = (Disruption::None, true)
    });
    pool.change("a").await?;
    pool.waits("Budget", &["second-0 (Applying)"]).await?;
    let second = pool.change("b").await?;
    pool.stops_at(&[0, 0]).await?;
    ensure!(cluster.fleet.view("second-0").desired() == Some(second.as_str()));
    pool.stall(false);
    pool.updated().await?;
    ensure!(
        pool.started() == [0, 0, 1, 2] && pool.record().most_unavailable == 1,
        "{:?}",
        pool.record()
    );
    Ok(())
}

async fn a_wave_waits_for_the_soak(cluster: &SimCluster) -> Result<()> {
    let spec =
        json!({"maxUnavailable": "100%", "rollout": {"waves": [1, "50%", "100%"], "soak": "1h"}});
    let pool = cluster.pool_of("waves", 6, spec).await?;
    pool.change("a").await?;
    let wait = pool.waits("Soak", &["wave 1 soaks until"]).await?;
    ensure!(wait.until.unwrap().0 > Timestamp::now() + 55.minutes());
    pool.stops_at(&[0]).await?;

    pool.stall(true);
    pool.patch(json!({"rollout": {"soak": "2s"}})).await?;
    pool.waits("Soak", &["wave 2 waits for", "waves-1", "waves-2"])
        .await?;
    pool.stops_at(&[0, 1, 2]).await?;
    pool.stall(false);
    pool.updated().await?;
    cluster
        .event("waves", "WaveStarted", &["wave 3", "6 nodes"])
        .await
}

async fn a_node_that_becomes_unhealthy_in_the_soak_halts(cluster: &SimCluster) -> Result<()> {
    let spec = json!({"maxUnavailable": 3, "rollout": {"waves": [1], "soak": "1h"}});
    let pool = cluster.pool_of("soak", 3, spec).await?;
    pool.change("a").await?;
    pool.waits("Soak", &["soaks until"]).await?;
    cluster.fleet.set_ready("soak-0", false).await?;
    pool.condition("Degraded", &["soak-0", "not Ready during the soak"])
        .await?;
    cluster.fleet.set_ready("soak-0", true).await?;
    pool.patch(json!({"rollout": {"soak": "0s"}})).await?;
    pool.stops_at(&[0]).await?;
    pool.refit("retry", &[]).await?;
    pool.updated().await.map(drop)
}

async fn max_failures_are_tolerated(cluster: &SimCluster) -> Result<()> {
    let pool = cluster
        .pool_of("failures", 5, json!({"rollout": {"maxFailures": 1}}))
        .await?;
    for node in ["failures-0", "failures-2"] {
        cluster.fleet.set_behaviour(node, |daemon| {
            daemon.failure = rolled_back("the kubelet is down")
        });
    }
    pool.change("a").await?;
    pool.waits(
        "Halted",
        &[
            "failures-0, failures-2",
            "the kubelet is down",
            "refit retry failures",
        ],
    )
    .await?;
    pool.stops_at(&[0, 1, 2]).await?;
    let status = pool.condition("NodeDegraded", &["failures-0"]).await?;
    ensure!((status.degraded_machine_count, status.updated_machine_count) == (2, 1));
    ensure!(!pool.is_cordoned(0).await? && !pool.is_cordoned(2).await?);
    cluster
        .metric(r#"refit_pool_rollbacks_total{pool="failures"} 2"#)
        .await?;

    // The failure outlives its node, and deleting the source makes the pool healthy.
    cluster.fleet.remove("failures-0").await?;
    pool.stops_at(&[0, 1, 2]).await?;
    pool.revert().await?;
    pool.updated().await?;
    let status = pool.condition("Updated", &[]).await?;
    ensure!(Condition::holding(&status.conditions, "Degraded").is_none());
    ensure!(
        status.history[1].outcome == RolloutOutcome::Failed,
        "{:?}",
        status.history
    );
    Ok(())
}

async fn a_failed_undo_stays_cordoned(cluster: &SimCluster) -> Result<()> {
    let pool = cluster
        .pool_of("stuck", 2, json!({"rollout": {"maxFailures": 5}}))
        .await?;
    let failure = Outcome::UndoFailed {
        reason: "still down".to_owned(),
    };
    cluster
        .fleet
        .set_behaviour("stuck-0", |daemon| daemon.failure = Some(failure.clone()));
    pool.change("a").await?;
    pool.waits("Budget", &["stuck-0 (undo failed)"]).await?;
    pool.stops_at(&[0]).await?;
    ensure!(pool.is_cordoned(0).await?);
    cluster
        .metric(r#"refit_pool_phase_nodes{pool="stuck",phase="UndoFailed"} 1"#)
        .await?;
    cluster
        .fleet
        .set_behaviour("stuck-0", |daemon| daemon.failure = None);
    pool.change("b").await?;
    pool.updated().await.map(drop)
}

/// A window of two hours that opens at `moment`, in a zone that is never at UTC.
fn window(moment: Timestamp) -> Value {
    let local = moment.in_tz("Asia/Kolkata").unwrap();
    json!({"rollout": {"windows": [{
        "days": [local.strftime("%A").to_string().to_lowercase()],
        "start": local.strftime("%H:%M").to_string(),
        "end": (&local + 2.hours()).strftime("%H:%M").to_string(),
        "timeZone": "Asia/Kolkata",
    }]}})
}

async fn updates_start_only_in_a_window(cluster: &SimCluster) -> Result<()> {
    let opens = Timestamp::now() + 30.hours();
    let pool = cluster.pool_of("window", 2, window(opens)).await?;
    pool.change("a").await?;
    let wait = pool.waits("Window", &["Asia/Kolkata opens", "IST"]).await?;
    ensure!(wait.until.unwrap().0.as_second() == opens.as_second() / 60 * 60);
    pool.stops_at(&[]).await?;
    let shown = pool.refit("status", &[]).await?;
    ensure!(shown.contains("Asia/Kolkata"), "{shown}");

    // What has started may end, and be taken back, after the window has closed.
    pool.stall(true);
    pool.patch(window(Timestamp::now() - 1.hour())).await?;
    pool.drained(0).await?;
    pool.patch(window(opens)).await?;
    pool.revert().await?;
    pool.updated().await?;
    ensure!(pool.started() == [0]);
    Ok(())
}

async fn one_zone_goes_at_a_time(cluster: &SimCluster) -> Result<()> {
    let spec =
        json!({"maxUnavailable": "100%", "rollout": {"waves": ["100%"], "oneZoneAtATime": true}});
    let pool = cluster
        .pool_with("zones", 6, spec, |n, node| {
            node.label(ZONE, ["a", "b", "c"][n % 3])
        })
        .await?;
    pool.stall(true);
    pool.change("a").await?;
    pool.waits("Zone", &["zones-0", "zones-3"]).await?;
    pool.stops_at(&[0, 3]).await?;
    pool.stall(false);
    pool.updated().await?;
    for out in pool.record().unavailable_together {
        let zones: BTreeSet<_> = out
            .iter()
            .map(|name| name.as_bytes().last().unwrap() % 3)
            .collect();
        ensure!(zones.len() == 1, "{out:?}");
    }
    Ok(())
}

async fn a_label_gives_the_order(cluster: &SimCluster) -> Result<()> {
    let ranks = [None, Some("late"), Some("10"), Some("9")];
    let customize = |n: usize, node: refit_tests::fleet::SimNode| {
        ranks[n]
            .iter()
            .fold(node, |node, rank| node.label("rank", rank))
    };
    let pool = cluster.pool_with("order", 4, json!({}), customize).await?;
    pool.patch(json!({"rollout": {"orderBy": "rank"}})).await?;
    pool.change("a").await?;
    pool.updated().await?;
    ensure!(pool.started() == [3, 2, 1, 0], "{:?}", pool.started());
    Ok(())
}

async fn a_node_that_asks_is_rebooted_once(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("kured", 3, json!({})).await?;
    let ask = async |n, token: &str| {
        cluster
            .fleet
            .write(
                &pool.node(n),
                Transition::RebootRequired(Some(token.into())),
            )
            .await
    };
    ask(0, "1").await?;
    ask(2, "1").await?;
    pool.stops_at(&[]).await?;

    let policy = cluster.fleet.view("kured-1").pool;
    let mut spec = window(Timestamp::now() + 30.hours());
    spec["rollout"]["rebootWhen"] = json!({"fileExists": "/var/run/reboot-required"});
    pool.patch(spec).await?;
    pool.wait_view(1, "told of the new policy", |view| view.pool != policy)
        .await?;
    pool.waits("Window", &[]).await?;
    pool.patch(json!({"rollout": {"windows": null}})).await?;
    // The nodes go on asking, as they do when the file outlives a reboot.
    pool.stops_at(&[0, 2]).await?;
    ask(0, "2").await?;
    eventually("a second reboot", async || {
        ensure!(pool.started() == [0, 2, 0], "{:?}", pool.started());
        Ok(())
    })
    .await?;
    pool.updated().await?;
    ensure!(pool.record().most_unavailable == 1);
    Ok(())
}

async fn the_api_server_refuses_malformed_fields(cluster: &SimCluster) -> Result<()> {
    let window = |key: &str, value: Value| {
        let mut window = json!({"start": "22:00", "end": "04:00"});
        window[key] = value;
        json!({"rollout": {"windows": [window]}})
    };
    let cases = [
        (json!({"maxUnavailable": "abc"}), "maxUnavailable"),
        (json!({"maxUnavailable": -1}), "maxUnavailable"),
        (json!({"rollout": {"waves": ["half"]}}), "waves[0]"),
        (json!({"rollout": {"soak": "soon"}}), "soak"),
        (json!({"rollout": {"maxFailures": -1}}), "maxFailures"),
        (window("days", json!(["Caturday"])), "days[0]"),
        (window("start", json!("10pm")), "start"),
        (window("timeZone", json!("Mars/Olympus")), "timeZone"),
        (json!({"rollout": {"orderBy": "no label"}}), "orderBy"),
        (
            json!({"rollout": {"gates": [{"name": "empty"}]}}),
            "exactly one of",
        ),
        (
            json!({"rollout": {"gates": [{"pods": {"selector": {}}}]}}),
            "the selector is empty",
        ),
        (
            json!({"rollout": {"drain": {"onTimeout": "Panic"}}}),
            "onTimeout",
        ),
        (
            json!({"rollout": {"rebootWhen": {"fileExists": "relative"}}}),
            "fileExists",
        ),
    ];
    for (spec, named) in cases {
        let refusal = cluster.existing("worker").patch(spec.clone()).await.err();
        ensure!(
            refusal
                .as_ref()
                .is_some_and(|why| why.to_string().contains(named)),
            "{spec}: {refusal:?}"
        );
    }
    Ok(())
}

async fn the_api_server_takes_the_recipes_of_the_manual(cluster: &SimCluster) -> Result<()> {
    let manual = include_str!("../../../docs/rollouts.md");
    let blocks = manual.split("```yaml\n").skip(1);
    let recipes: Vec<_> = blocks
        .filter_map(|block| block.split("```").next())
        .filter(|block| !block.starts_with("apiVersion: karpenter.sh/"))
        .collect();
    ensure!(recipes.len() >= 8);
    let head = "apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfigPool";
    let pool = |(n, recipe)| format!("---\n{head}\nmetadata: {{name: recipe-{n}}}\n{recipe}");
    let pools: String = recipes.iter().enumerate().map(pool).collect();
    let create = cluster.kubectl(&["create", "--dry-run=server", "--validate=strict", "-f", "-"]);
    create.stdin(pools).run().await.map(drop)
}
