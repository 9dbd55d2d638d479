//! Which checks protect a node, for `refit check`. Pure.

use refit_proto::{
    api::CheckId,
    node::{CheckResult, CheckState},
    text,
};

use super::{Finding, Level};
use crate::store::Trial;

/// Keeps the annotation small.
const DETAIL_LIMIT: usize = 300;

/// Why a check has no finding. `None` for the checks that only an update gives something to look at.
fn why_absent(id: CheckId) -> Option<&'static str> {
    use CheckId::*;
    Some(match id {
        Files | Units | Daemon => return None,
        StaticPods => "the node has no static pods",
        PoolChecks => "the pool has no rollout.trial.checks",
        NameResolution => "the node uses no name for its API server or a registry",
        ImagePull => "the node has no image that it pulled from a registry",
        Service | Dns | KubeletReached | PodReached => "it needs a probe pod, and none runs",
        OldPod => "it needs a probe pod that reaches a Service",
        LargeAnswer => "it needs an agent that reaches the probe pod",
        Boot | Runtime | Kubelet | ApiServer | Node | HostService | Conditions | Room | NewPod
        | Pods => "a more basic check has failed",
    })
}

fn result(id: CheckId, findings: &[Finding], trial: &Trial) -> (CheckState, String) {
    let findings: Vec<_> = findings.iter().filter(|finding| finding.id == id).collect();
    let describe = |finding: &&Finding| {
        if finding.check == id.label() {
            finding.detail.clone()
        } else {
            finding.to_string()
        }
    };
    let others = findings
        .iter()
        .filter(|finding| finding.level != Level::Good);
    let problems = text::some_of(others.map(describe), 2);
    if trial.skip.contains(&id) {
        (
            CheckState::Skipped,
            "the pool's rollout.trial turns it off".into(),
        )
    } else if findings.iter().any(|finding| finding.level.is_unhealthy()) {
        (CheckState::Fails, problems)
    } else if findings.iter().any(|finding| finding.level == Level::Good) {
        let exceptions = (!problems.is_empty()).then(|| format!("not checked: {problems}"));
        (CheckState::Protects, exceptions.unwrap_or_default())
    } else if !findings.is_empty() {
        (CheckState::Unavailable, problems)
    } else {
        why_absent(id).map_or((CheckState::Protects, String::new()), |why| {
            (CheckState::Unavailable, why.into())
        })
    }
}

/// `findings` are those of the trial's baseline.
pub fn summarize(findings: &[Finding], trial: &Trial) -> Vec<CheckResult> {
    let summary = |&name| {
        let (state, detail) = result(name, findings, trial);
        let detail = text::truncate(&detail, DETAIL_LIMIT);
        CheckResult {
            name,
            state,
            detail,
        }
    };
    CheckId::ALL.iter().map(summary).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_check_that_passes_protects() {
        use CheckId::*;
        let findings = [
            Finding::about(ImagePull, "a.example"),
            Finding::about(ImagePull, "b.example").with(Level::Unknown, "no route"),
            Finding::good(Dns).with(Level::Failing, "no answer"),
            Finding::about(PoolChecks, "disk").with(Level::Unknown, "this node has no df"),
            Finding::good(Room),
        ];
        let trial = Trial {
            skip: [Room].into(),
            ..Trial::default()
        };
        for (id, state, detail) in [
            (
                ImagePull,
                CheckState::Protects,
                "not checked: image pull b.example: no route",
            ),
            (Dns, CheckState::Fails, "no answer"),
            (
                PoolChecks,
                CheckState::Unavailable,
                "check disk: this node has no df",
            ),
            (
                StaticPods,
                CheckState::Unavailable,
                "the node has no static pods",
            ),
            (
                Room,
                CheckState::Skipped,
                "the pool's rollout.trial turns it off",
            ),
            (Files, CheckState::Protects, ""),
        ] {
            assert_eq!(result(id, &findings, &trial), (state, detail.into()));
        }
    }
}
