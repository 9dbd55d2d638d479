//! `refit install` and `refit manifests`, with no kubelet to run their pods.

use anyhow::Result;
use refit_tests::{Lab, scenarios};
use serde_json::{Value, json};

use crate::{get, names, patch, refused};

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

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

/// Registers a worker, or a control-plane node with this taint.
pub async fn add_node(lab: &Lab, name: &str, taint: Option<&str>) -> Result<()> {
    let mut node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux"}},
    });
    if let Some(key) = taint {
        node["metadata"]["labels"][CONTROL_PLANE] = json!("");
        node["spec"] = json!({"taints": [{"key": key, "effect": "NoSchedule"}]});
    }
    lab.apply(&node.to_string()).await
}

/// The replicas of the agent's Deployment, and the nodes that it requires.
pub fn placement(agent: &Value) -> Value {
    let affinity = &agent["spec"]["template"]["spec"]["affinity"]["nodeAffinity"];
    let required = &affinity["requiredDuringSchedulingIgnoredDuringExecution"];
    let replicas = agent["spec"]["replicas"].as_f64().map(|count| count as u32);
    json!({"replicas": replicas, "required": required})
}

pub async fn agent_placement(lab: &Lab) -> Result<Value> {
    Ok(placement(
        &get(lab, "deploy refit-agent -n refit-system").await?,
    ))
}

pub fn on_control_plane(replicas: u32) -> Value {
    let term = json!({"matchExpressions": [{"key": CONTROL_PLANE, "operator": "Exists"}]});
    json!({"replicas": replicas, "required": {"nodeSelectorTerms": [term]}})
}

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
    lab.install().await?;
    the_agent_stays_on_a_control_plane_that_can_run_it(&lab).await
}

async fn the_agent_stays_on_a_control_plane_that_can_run_it(lab: &Lab) -> Result<()> {
    // With no kubelet, it applies the Deployment and then times out.
    let install = async |words: &[&str]| {
        refused(lab.refit(&["install", "--timeout=0s"]), words).await?;
        agent_placement(lab).await
    };
    let anywhere = json!({"replicas": 2, "required": null});
    for name in ["worker-1", "worker-2"] {
        add_node(lab, name, None).await?;
    }
    assert_eq!(install(&[]).await?, anywhere);
    add_node(lab, "reserved", Some("example.com/reserved")).await?;
    assert_eq!(install(&["warning", "does not tolerate"]).await?, anywhere);
    add_node(lab, "control-1", Some(CONTROL_PLANE)).await?;
    assert_eq!(install(&["one replica"]).await?, on_control_plane(1));
    add_node(lab, "control-2", Some(CONTROL_PLANE)).await?;
    assert_eq!(install(&[]).await?, on_control_plane(2));

    let delete = ["delete", "node", "control-1", "control-2"];
    lab.kubectl(&delete).run().await?;
    assert_eq!(install(&[]).await?, anywhere);

    add_node(lab, "control-3", Some(CONTROL_PLANE)).await?;
    let own =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "Exists"}]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": own}});
    let change = json!({"spec": {"template": {"spec": {"affinity": affinity}}}});
    patch(lab, "deploy refit-agent -n refit-system", change)
        .run()
        .await?;
    assert_eq!(install(&[]).await?, json!({"replicas": 2, "required": own}));
    Ok(())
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
