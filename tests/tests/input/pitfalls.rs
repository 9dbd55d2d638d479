//! Inputs that go wrong in the field, through kubectl, the API server and the agent.

use anyhow::{Context, Result, ensure};
use kube::Api;
use refit_proto::{
    api::{Condition, MachineConfig, pool_condition},
    render,
};
use refit_tests::{Lab, eventually};

use super::{
    common::{
        butane::repository,
        pitfalls::{Expected::*, in_pools},
    },
    *,
};

async fn condition(lab: &Lab, pool: &str, kind: &str) -> Result<String> {
    eventually(&format!("{kind} on {pool}"), async || {
        let status = lab.pool(pool).await?.status.unwrap_or_default();
        let holding = Condition::holding(&status.conditions, kind);
        Ok(holding
            .with_context(|| format!("{status:#?}"))?
            .message
            .clone())
    })
    .await
}

#[tokio::test]
async fn through_the_api_server() -> Result<()> {
    let lab = Lab::api().await?;
    lab.install().await?;
    let (rejected, taken): (Vec<_>, Vec<_>) =
        in_pools().partition(|case| matches!(case.2, Rejected(..)));
    lab.apply(&taken.iter().map(|case| &*case.1).collect::<String>())
        .await?;
    let agent = lab.start_agent(&[]).await?;

    for (name, manifests, expected) in rejected.into_iter().chain(taken) {
        println!("{manifests}");
        match expected {
            Renders(is_right, _) => {
                let target = eventually("a target", async || {
                    let pool = lab.pool(&name).await?;
                    Ok(pool
                        .target()
                        .with_context(|| format!("{pool:#?}"))?
                        .to_owned())
                });
                let target = target.await?;
                let rendered = Api::<MachineConfig>::all(lab.client()).get(&target).await?;
                ensure!(is_right(&render::decode(&rendered)?), "{rendered:#?}");
                let (offline, _) =
                    Repository::with(manifests).render(&format!("-f . --pool {name}"));
                assert_eq!(target, offline);
            }
            Degrades(words) => {
                assert_says(
                    &condition(&lab, &name, pool_condition::RENDER_DEGRADED).await?,
                    words,
                );
                assert_eq!(lab.pool(&name).await?.target(), None);
            }
            // As Helm and Argo CD send it, with unknown keys left to be pruned.
            Rejected(_, words) => {
                let apply = lab.kubectl(&["apply", "--validate=false", "-f", "-"]);
                let output = apply.stdin(manifests).output().await?;
                assert_eq!(output.code, 1);
                assert_says(&output.stderr, &[words]);
            }
        }
    }

    let labels = "{node-role.kubernetes.io/left: '', node-role.kubernetes.io/right: ''}";
    let node =
        format!("---\napiVersion: v1\nkind: Node\nmetadata: {{name: torn, labels: {labels}}}\n");
    lab.apply(&[pool("left", "maxUnavailable: 0"), pool("right", ""), node].concat())
        .await?;
    assert_says(
        &condition(&lab, "left", pool_condition::BUDGET_ADJUSTED).await?,
        &["1"],
    );
    for pool in ["left", "right"] {
        assert_says(
            &condition(&lab, pool, pool_condition::NODES_EXCLUDED).await?,
            &["torn"],
        );
    }

    // The agent would publish the rendered config that kubectl is to create.
    agent.terminate().await?;
    kubectl_reads_what_refit_prints(&lab).await
}

/// kubectl has a YAML parser of its own, to which `on` and `0644` are no text.
async fn kubectl_reads_what_refit_prints(lab: &Lab) -> Result<()> {
    let repository = repository();
    let (rendered, expected) = repository.render("-f node");
    for (command, name) in [("convert", "50-all"), ("render", &rendered)] {
        lab.apply(&repository.refit(&format!("{command} -f node")).stdout)
            .await?;
        let stored = Api::<MachineConfig>::all(lab.client()).get(name).await?;
        assert_eq!(render::decode(&stored)?, expected);
    }
    Ok(())
}
