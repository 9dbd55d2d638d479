//! `refit install` and `refit manifests`, with no kubelet to run their pods.

use anyhow::Result;
use refit_tests::{Lab, scenarios};
use serde_json::{Value, json};

use crate::{get, names, patch, refused};

const INSTALLED: &str = "crd,ns,sa,clusterroles,clusterrolebindings,roles,rolebindings,\
    validatingadmissionpolicies,validatingadmissionpolicybindings,deploy,ds \
    -A -l app.kubernetes.io/name=refit";

const UPSTREAM: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: machine-config-operator, namespace: default}
spec:
  selector: {matchLabels: {a: b}}
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}
";

const FOREIGN_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusteroperators.config.openshift.io}
spec:
  group: config.openshift.io
  scope: Cluster
  names: {kind: ClusterOperator, plural: clusteroperators, shortNames: [co]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

/// The objects without what the API server adds to them.
async fn contents(lab: &Lab, what: &str) -> Result<Value> {
    let mut items = get(lab, what).await?["items"].take();
    for item in items.as_array_mut().into_iter().flatten() {
        let metadata = &item["metadata"];
        item["metadata"] = json!([metadata["name"], metadata["labels"], metadata["generation"]]);
        item["status"].take();
    }
    Ok(items)
}

#[tokio::test]
async fn install_refuses_to_run_beside_the_machine_config_operator() -> Result<()> {
    let lab = Lab::api().await?;
    refused(lab.refit(&["status"]), &["not installed", "refit install"]).await?;

    lab.apply(UPSTREAM).await?;
    let beside_upstream = ["Machine Config Operator", "default/machine-config-operator"];
    refused(lab.refit(&["install", "--no-workloads"]), &beside_upstream).await?;
    assert_eq!(names(&lab, "crd").await?, [""; 0]);
    lab.delete(UPSTREAM).await?;
    lab.install().await
}

#[tokio::test]
async fn installing_again_keeps_what_others_wrote() -> Result<()> {
    let lab = Lab::api().await?;
    lab.apply(FOREIGN_CRD).await?;
    lab.install().await?;
    assert_eq!(names(&lab, "mcp").await?, ["master", "worker"]);
    assert_eq!(names(&lab, "deploy,ds -A").await?, [""; 0]);
    let foreign = get(&lab, "crd clusteroperators.config.openshift.io").await?;
    assert_eq!(foreign["metadata"]["generation"], 1);
    let related = json!({"relatedObjects": refit_proto::api::related_objects()});
    assert_eq!(get(&lab, "co machine-config").await?["status"], related);

    let status = json!({"status": {"relatedObjects": [{"resource": "pods"}]}});
    for (what, change) in [
        (
            "mcp worker",
            json!({"spec": {"nodeSelector": {"matchLabels": {"a": "b"}}}}),
        ),
        (
            "controllerconfig machine-config-controller",
            json!({"spec": {"platform": "None"}}),
        ),
        ("co machine-config --subresource=status", status),
    ] {
        patch(&lab, what, change).run().await?;
    }
    let users = "mcp,controllerconfig,co";
    let before = (get(&lab, users).await?, contents(&lab, INSTALLED).await?);
    lab.install().await?;
    assert_eq!(
        (get(&lab, users).await?, contents(&lab, INSTALLED).await?),
        before
    );
    Ok(())
}

#[tokio::test]
async fn one_kubectl_apply_accepts_the_manifests() -> Result<()> {
    let lab = &Lab::api().await?;
    for image in ["localhost/refit:1", "localhost/refit:2"] {
        let manifests = lab.refit(&["manifests", "--image", image]).run().await?;
        let apply = lab.kubectl(&["apply", "-f", "-"]).stdin(manifests);
        let output = apply.output().await?;
        assert_eq!((output.code, output.stderr.as_str()), (0, ""));
    }
    scenarios![
        the_setup_job_creates_the_pools(lab),
        install_then_changes_nothing(lab),
        a_server_side_apply_takes_over(lab),
    ]
    .sequentially()
    .await
}

/// Runs the Job's command, with the Job's rights.
async fn the_setup_job_creates_the_pools(lab: &Lab) -> Result<()> {
    let jobs = get(lab, "jobs -n refit-system").await?;
    let pod = &jobs["items"][0]["spec"]["template"]["spec"];
    let account = pod["serviceAccountName"].as_str().unwrap();
    let command: Vec<String> = serde_json::from_value(pod["containers"][0]["command"].clone())?;
    let account = lab.service_account("refit-system", account).await?;
    let setup = lab.refit(&[]).args(&command[1..]).identity(&account);
    let output = setup.output().await?;
    assert_eq!((output.code, output.stderr.as_str()), (0, ""));
    assert_eq!(names(lab, "mcp").await?, ["master", "worker"]);
    assert!(get(lab, "co machine-config").await?["status"]["relatedObjects"].is_array());
    Ok(())
}

async fn install_then_changes_nothing(lab: &Lab) -> Result<()> {
    // The additions that the docs suggest.
    let pinned = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
        {"matchExpressions": [{"key": "a", "operator": "Exists"}]},
    ]}});
    let added = json!({"spec": {"template": {"spec": {
        "affinity": {"nodeAffinity": pinned},
        "containers": [{"name": "agent", "args": ["--log-format=json"]}],
    }}}});
    let secrets = json!({"imagePullSecrets": [{"name": "pull"}]});
    for (kind, change) in [("deploy", added), ("sa", secrets)] {
        let patch = [
            "patch",
            "-n=refit-system",
            kind,
            "refit-agent",
            "-p",
            &change.to_string(),
        ];
        lab.kubectl(&patch).run().await?;
    }

    // `install` finds nothing to change, and keeps those and the image that it finds.
    let everything = async || {
        anyhow::Ok([
            contents(lab, INSTALLED).await?,
            contents(lab, "mcp,controllerconfig").await?,
        ])
    };
    let before = everything().await?;
    let stuck = [
        "timed out after 0s",
        "Deployment refit-agent",
        "ControllerConfig",
    ];
    refused(lab.refit(&["install", "--timeout=0s"]), &stuck).await?;
    lab.apply(
        &lab.refit(&["manifests", "--no-workloads", "--inline-defaults"])
            .run()
            .await?,
    )
    .await?;
    assert_eq!(everything().await?, before);
    Ok(())
}

/// A tool that applies on the server has no conflict with `install`.
async fn a_server_side_apply_takes_over(lab: &Lab) -> Result<()> {
    let manifests = lab.refit(&["manifests", "--image=localhost/refit:2"]);
    let apply = lab.kubectl(&[
        "apply",
        "--server-side",
        "--field-manager=gitops",
        "-f",
        "-",
    ]);
    apply.stdin(manifests.run().await?).run().await.map(drop)
}
