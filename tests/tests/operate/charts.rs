//! The Helm chart and the kustomize base, with the real `helm` and `kubectl`.

use std::{collections::BTreeMap, os::unix::fs::symlink};

use anyhow::{Result, ensure};
use refit_tests::{
    Lab, Node, NodeOptions, eventually,
    lab::{Command, checkout, tools},
    manifests,
};
use serde_json::{Value, json};

use crate::{
    get,
    install::{CONTROL_PLANE, add_node, agent_placement, on_control_plane, placement},
    names, refused,
};

async fn helm(lab: &Lab, line: &str) -> Result<Command> {
    let program =
        tokio::task::spawn_blocking(|| tools::conda("kubernetes-helm=4", "helm")).await??;
    let chart = checkout().join("deploy/helm");
    let words = line
        .split(' ')
        .map(|word| word.replace("CHART", &chart.to_string_lossy()));
    Ok(lab
        .command(program)
        .args(words)
        .arg("--namespace=kube-system"))
}

/// Writes an overlay of the base into the lab's directory.
fn overlay(lab: &Lab, mut fields: Value) -> Result<()> {
    let base = lab.dir().join("refit");
    if !base.exists() {
        symlink(checkout().join("deploy"), base)?;
    }
    fields["resources"] = json!(["refit"]);
    lab.write("kustomization.yaml", fields.to_string())
        .map(drop)
}

/// Go writes a schema's `0.0` as `0`.
fn numbers_as_floats(value: &mut Value) {
    match value {
        Value::Number(number) => *value = json!(number.as_f64()),
        Value::Array(all) => all.iter_mut().for_each(numbers_as_floats),
        Value::Object(all) => all.values_mut().for_each(numbers_as_floats),
        _ => {}
    }
}

/// By kind and name, without what each tool does for its own sake.
async fn objects(command: Command) -> Result<BTreeMap<String, Value>> {
    let all: Vec<Value> = serde_saphyr::from_multiple(&command.run().await?)?;
    let each = all.into_iter().map(|mut object| {
        if object["kind"] == "Job" {
            (
                object["metadata"]["name"],
                object["spec"]["ttlSecondsAfterFinished"],
            ) = (json!("refit-setup"), json!(0));
        }
        object["metadata"]["annotations"].take();
        numbers_as_floats(&mut object);
        object.as_object_mut().unwrap().remove("status");
        (
            format!("{}/{}", object["kind"], object["metadata"]["name"]).replace('"', ""),
            object,
        )
    });
    Ok(each.collect())
}

fn assert_same(found: &BTreeMap<String, Value>, expected: &BTreeMap<String, Value>) {
    assert_eq!(
        found.keys().collect::<Vec<_>>(),
        expected.keys().collect::<Vec<_>>()
    );
    for (name, object) in found {
        assert_eq!(*object, expected[name], "{name}");
    }
}

#[tokio::test]
async fn the_chart_and_the_base_have_the_objects_of_refit_manifests() -> Result<()> {
    let lab = &Lab::api().await?;
    let expected = objects(lab.refit(&["manifests"])).await?;
    assert_same(
        &objects(helm(lab, "template refit CHART").await?).await?,
        &expected,
    );
    overlay(lab, json!({}))?;
    assert_same(&objects(lab.kubectl(&["kustomize"])).await?, &expected);

    let monitored =
        "template refit CHART --set podMonitor.enabled=true,prometheusRule.enabled=true";
    let mut monitoring = objects(helm(lab, monitored).await?).await?;
    monitoring.retain(|name, _| !expected.contains_key(name));
    assert_eq!(
        monitoring.keys().collect::<Vec<_>>(),
        ["PodMonitor/refit", "PrometheusRule/refit"]
    );
    monitoring.extend(objects(lab.refit(&["manifests", "--inline-defaults"])).await?);
    overlay(
        lab,
        json!({"components": ["refit/inline-defaults", "refit/monitoring"]}),
    )?;
    assert_same(&objects(lab.kubectl(&["kustomize"])).await?, &monitoring);

    for (value, named) in [
        ("agent.replica=1", "replica"),
        ("image.repository=a/b:1", "repository"),
    ] {
        refused(
            helm(lab, &format!("template refit CHART --set {value}")).await?,
            &[named],
        )
        .await?;
    }
    helm(lab, "install refit CHART").await?.run().await?;
    let values = json!({
        "image": {"repository": "example.com:5000/refit", "tag": "2"},
        "imagePullSecrets": [{"name": "pull"}],
        "agent": {"replicas": 1, "resources": {"requests": {"memory": "99Mi"}}, "tolerations": [{"key": "a", "operator": "Exists"}]},
        "daemon": {"resources": {"limits": {"memory": "1Gi"}}, "tolerations": [{"key": "b", "operator": "Exists"}]},
    });
    lab.write("values.json", values.to_string())?;
    helm(lab, "upgrade refit CHART --values=values.json")
        .await?
        .run()
        .await?;
    let workloads = get(lab, "deploy,ds,jobs -n refit-system").await?;
    let pods: Vec<_> = workloads["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|workload| &workload["spec"]["template"]["spec"])
        .collect();
    let [agent, daemon, _setup] = *pods else {
        panic!("{workloads}")
    };
    for pod in &pods {
        assert_eq!(pod["containers"][0]["image"], "example.com:5000/refit:2");
        assert_eq!(pod["imagePullSecrets"], values["imagePullSecrets"]);
    }
    assert_eq!(
        agent["containers"][0]["resources"],
        json!({"requests": {"cpu": "20m", "memory": "99Mi"}})
    );
    let tolerations = agent["tolerations"].as_array().unwrap();
    assert!(tolerations.len() > 1 && tolerations.contains(&values["agent"]["tolerations"][0]));
    assert_eq!(daemon["tolerations"], values["daemon"]["tolerations"]);
    assert_eq!(
        daemon["containers"][0]["resources"]["limits"]["memory"],
        "1Gi"
    );

    the_agent_is_kept_on_the_control_plane(lab).await?;

    lab.apply(&manifests::files("50-mine", &[("/etc/mine", "a")]))
        .await?;
    lab.refit(&["uninstall"]).run().await?;
    helm(lab, "uninstall refit").await?.run().await?;
    assert_eq!(names(lab, "mc").await?, ["50-mine"]);
    Ok(())
}

async fn the_agent_is_kept_on_the_control_plane(lab: &Lab) -> Result<()> {
    // Neither of these two can see the nodes.
    let pinned = helm(
        lab,
        "template refit CHART --set agent.controlPlaneOnly=true",
    )
    .await?;
    let pinned = objects(pinned).await?;
    assert_eq!(
        placement(&pinned["Deployment/refit-agent"]),
        on_control_plane(2)
    );
    overlay(lab, json!({"components": ["refit/control-plane"]}))?;
    assert_same(&objects(lab.kubectl(&["kustomize"])).await?, &pinned);

    let upgrade = async |values: &str| {
        helm(lab, &format!("upgrade refit CHART --reset-values{values}")).await
    };
    let placed = async |values: &str| {
        upgrade(values).await?.run().await?;
        agent_placement(lab).await
    };
    let anywhere = json!({"replicas": 2, "required": null});
    add_node(lab, "worker", None).await?;
    add_node(lab, "reserved", Some("reserved")).await?;
    assert_eq!(placed("").await?, anywhere);
    let required = upgrade(" --set agent.controlPlaneOnly=true").await?;
    refused(required, &["no control-plane node can run the agent"]).await?;
    add_node(lab, "control", Some(CONTROL_PLANE)).await?;
    assert_eq!(placed("").await?, on_control_plane(1));
    let tolerant = " --set agent.tolerations[0].key=reserved";
    assert_eq!(placed(tolerant).await?, on_control_plane(2));
    assert_eq!(
        placed(" --set agent.controlPlaneOnly=false").await?,
        anywhere
    );
    Ok(())
}

/// Installs with the tag `dev`, upgrades to `next`, and rolls a change out under each.
async fn installs_and_upgrades(apply: impl AsyncFn(&Lab, &str) -> Result<()>) -> Result<()> {
    let lab = &Lab::cluster().await?;
    let images = vec![lab.refit_image()?];
    let node: Node = lab
        .node(&NodeOptions {
            images,
            ..NodeOptions::default()
        })
        .await?;
    node.sh("ctr -n k8s.io images tag localhost/refit:dev localhost/refit:next")
        .await?;
    let kubelet = node.unit("kubelet", "InvocationID").await?;
    for tag in ["dev", "next"] {
        apply(lab, tag).await?;
        for workload in ["deploy/refit-agent", "ds/refit-daemon"] {
            lab.kubectl(&[
                "rollout",
                "status",
                "-n=refit-system",
                "--timeout=3m",
                workload,
            ])
            .run()
            .await?;
            let pod =
                get(lab, &format!("{workload} -n refit-system")).await?["spec"]["template"]["spec"]
                    .take();
            assert_eq!(
                pod["containers"][0]["image"],
                format!("localhost/refit:{tag}")
            );
        }
        eventually("the setup Job", async || {
            let jobs = get(lab, "jobs -n refit-system").await?;
            let has_ended = |job: &Value| {
                job["status"]["succeeded"] == 1 && job["spec"]["ttlSecondsAfterFinished"].is_null()
            };
            ensure!(
                jobs["items"].as_array().unwrap().iter().all(has_ended),
                "{jobs}"
            );
            Ok(())
        })
        .await?;
        lab.apply(&manifests::files("50-motd", &[("/etc/motd", tag)]))
            .await?;
        lab.kubectl(&[
            "wait",
            "--for=condition=Ready",
            "--timeout=3m",
            "mc/50-motd",
        ])
        .run()
        .await?;
        assert_eq!(node.read("/etc/motd").await?, tag);
    }
    assert_eq!(node.unit("kubelet", "InvocationID").await?, kubelet);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn helm_installs_and_upgrades() -> Result<()> {
    installs_and_upgrades(async |lab, tag| {
        let line = format!("upgrade --install refit CHART --set agent.replicas=1,image.tag={tag}");
        helm(lab, &line).await?.run().await.map(drop)
    })
    .await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn kustomize_installs_and_upgrades() -> Result<()> {
    installs_and_upgrades(async |lab, tag| {
        let images = json!([{"name": "localhost/refit", "newTag": tag}]);
        overlay(
            lab,
            json!({"images": images, "replicas": [{"name": "refit-agent", "count": 1}]}),
        )?;
        lab.kubectl(&["apply", "--kustomize=."])
            .run()
            .await
            .map(drop)
    })
    .await
}
