//! The alert rules.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use refit_tests::lab::{checkout, tools};

const RULES: &str = "deploy/monitoring/alerts.yaml";

#[test]
fn promtool_accepts_the_rules_and_they_fire() -> Result<()> {
    let promtool = tools::debian("prometheus", "promtool")?;
    for args in [
        &["check", "rules", "--lint-fatal", RULES][..],
        &["test", "rules", "tests/tests/agent/alerts.yaml"],
    ] {
        let output = Command::new(&promtool)
            .args(args)
            .current_dir(checkout())
            .output()?;
        let printed = [output.stdout, output.stderr].concat();
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&printed)
        );
    }
    Ok(())
}

#[test]
fn the_rules_use_only_metrics_that_exist() -> Result<()> {
    let rules = fs::read_to_string(checkout().join(RULES))?;
    let reference = fs::read_to_string(checkout().join("docs/reference-metrics.md"))?;
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let metrics: Vec<_> = words.filter(|word| word.contains('_')).collect();
    assert!(!metrics.is_empty());
    for metric in metrics {
        assert!(reference.contains(&format!("`{metric}`")), "{metric}");
    }
    Ok(())
}
