//! Having the node's own systemd plan the next boot and reboot, on a copy of the units.
//!
//! A boot whose jobs cannot be planned starts nothing, not even the guard. In an
//! ordering cycle systemd drops a job of its choice, which may differ at each boot.

use anyhow::{Result, bail, ensure};
use refit_proto::text;

use crate::{
    machine::{COPY, CopyRun, Machine},
    platform::systemd::Units,
    view::View,
};

const TARGETS: [&str; 2] = ["default.target", "reboot.target"];

/// The milder problem comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Problem {
    Cycle,
    NoPlan,
}

/// What `systemd-analyze verify` says about starting these units, if the node had this tree.
pub async fn verify(machine: &impl Machine, view: &View<'_>, units: &[&str]) -> Result<String> {
    let mut arguments = vec!["verify".into(), "--man=no".into()];
    arguments.extend(units.iter().map(|unit| format!("{COPY}/{unit}")));
    let run = CopyRun {
        program: "systemd-analyze",
        arguments,
        variables: &[("SYSTEMD_UNIT_PATH", COPY)],
        ..CopyRun::default()
    };
    let output = machine
        .run_on_copy(&Units::of(view)?.merged()?, &run)
        .await?;
    let kinds = units
        .iter()
        .filter_map(|unit| Some(&unit[unit.rfind('.')?..]));
    ensure!(
        output.succeeded || kinds.into_iter().any(|kind| output.printed.contains(kind)),
        "systemd-analyze failed: {}",
        text::excerpt(output.printed.trim(), 300)
    );
    Ok(output.printed)
}

/// Fails if `after` is worse than `before`. Returns a note if systemd could not be
/// asked, since a refusal would keep a fix from an unhealthy node.
pub async fn check(
    machine: &impl Machine,
    before: &View<'_>,
    after: &View<'_>,
) -> Result<Vec<String>> {
    let ask = async |view: &View| {
        let printed = verify(machine, view, &TARGETS).await?;
        anyhow::Ok(problem(&printed))
    };
    let (found, words) = match ask(after).await {
        Ok(Some(found)) => found,
        Ok(None) => return Ok(Vec::new()),
        Err(error) => return Ok(vec![format!("the next boot was not checked: {error:#}")]),
    };
    if matches!(ask(before).await, Ok(Some((already, _))) if already >= found) {
        return Ok(Vec::new());
    }
    let words = text::excerpt(&words, 600);
    match found {
        Problem::Cycle => bail!(
            "the units would have an ordering cycle, so a boot would drop some of them; correct \
             Before= or After=, and give a unit that runs before basic.target \
             DefaultDependencies=no. systemd says: {words}"
        ),
        Problem::NoPlan => bail!(
            "the node could not boot or reboot to roll back; correct the unit, or use Wants= and \
             WantedBy= in place of Requires= and RequiredBy=. systemd says: {words}"
        ),
    }
}

/// The worst problem in the output of `systemd-analyze verify`, with the lines about it.
fn problem(printed: &str) -> Option<(Problem, String)> {
    let from_cycle = printed
        .lines()
        .skip_while(|l| !l.contains(": Found ordering cycle"));
    let cycle: Vec<_> = from_cycle
        .take_while(|line| line.contains(": Found "))
        .collect();
    let failures = printed
        .lines()
        .filter(|l| l.contains(": Failed to create "));
    let mut failures = failures.filter_map(|line| Some(line.split_once("/start: ")?.1));
    // A generator may make the unit in that boot. `requirements` knows which ones can.
    let Some(failure) = failures.find(|failure| !failure.ends_with(" not found.")) else {
        return (!cycle.is_empty()).then(|| (Problem::Cycle, cycle.join("; ")));
    };
    let unit = failure
        .strip_prefix("Unit ")
        .and_then(|f| f.split(' ').next());
    let mut lines = match unit {
        Some(unit) => printed
            .lines()
            .filter(|line| line.starts_with(unit))
            .collect::<Vec<_>>(),
        None => cycle,
    };
    lines.insert(0, failure);
    Some((Problem::NoPlan, lines.join("; ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CYCLE: &str = "a.service: Found ordering cycle on basic.target/start
a.service: Found dependency on a.service/start
";

    #[test]
    fn a_bad_unit_counts_only_if_the_boot_requires_it() {
        let cause = "a.service:2: Neither a valid executable name nor an absolute path: bin/a";
        let bad = "Unit a.service has a bad unit file setting.";
        let wanted = format!("{cause}\na.service: Cannot add dependency job, ignoring: {bad}\n");
        assert_eq!(problem(&wanted), None);
        let required = format!(
            "b.service:1: Unknown key\n{cause}\nx.target: Failed to create x.target/start: {bad}\n"
        );
        assert_eq!(
            problem(&required),
            Some((Problem::NoPlan, format!("{bad}; {cause}")))
        );
    }

    #[test]
    fn a_unit_that_a_generator_has_yet_to_make_does_not_count() {
        let printed = "x.target: Failed to create x.target/start: Unit data.mount not found.\n";
        assert_eq!(problem(printed), None);
    }

    #[test]
    fn a_cycle_that_cannot_be_broken_is_worse() {
        let kind = |rest: &str| problem(&format!("{CYCLE}{rest}\n")).map(|found| found.0);
        let broken = "a.service: Job a.service/start deleted to break ordering cycle";
        assert_eq!(kind(broken), Some(Problem::Cycle));
        let fatal = "x.target: Failed to create x.target/start: Transaction order is cyclic.";
        assert_eq!(kind(fatal), Some(Problem::NoPlan));
    }
}
