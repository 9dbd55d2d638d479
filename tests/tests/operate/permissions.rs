//! What the roles and the admission policy let each identity do.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, api::Patch};
use refit_proto::node::keys;
use refit_tests::{Lab, eventually, lab::Identity, scenarios};
use serde_json::{Value, json};

use crate::refused;

const CLUSTER: &str = "
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: own}}
  - {apiVersion: v1, kind: Node, metadata: {name: other}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: daemon, namespace: refit-system}
    spec: {nodeName: own, serviceAccountName: refit-daemon, containers: [{name: a, image: a}]}
";

const NOT_ITS_NODE: &str = "only the Node that its pod runs on";
const NOT_ITS_FIELD: &str = "only the daemon's annotations";
const THE_AGENTS: &str = "the annotations of Refit's agent";

fn annotation(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

async fn write(who: &Identity, node: &str, patch: Value) -> Result<Node> {
    let nodes = Api::<Node>::all(who.client()?);
    Ok(nodes
        .patch(node, &Default::default(), &Patch::Merge(patch))
        .await?)
}

fn denied(result: Result<Node>, why: &str) -> Result<()> {
    let result = result
        .map(|node| node.metadata)
        .map_err(|error| error.to_string());
    ensure!(
        result.as_ref().is_err_and(|error| error.contains(why)),
        "expected {why:?}: {result:?}"
    );
    Ok(())
}

#[tokio::test]
async fn each_identity_has_only_the_rights_that_it_needs() -> Result<()> {
    let lab = Lab::api().await?;
    lab.install().await?;
    lab.apply(CLUSTER).await?;
    let pod = lab
        .pod_identity("refit-system", "refit-daemon", "daemon")
        .await?;
    // The API server takes up a new policy within a second or so.
    eventually("the policy", async || {
        denied(
            write(&pod, "other", annotation(keys::STATE, "Done")).await,
            NOT_ITS_NODE,
        )
    })
    .await?;

    scenarios![
        a_daemon_pod(&lab, &pod),
        a_kubelet(&lab),
        the_roles(&lab, &pod)
    ]
    .sequentially()
    .await
}

async fn a_daemon_pod(lab: &Lab, pod: &Identity) -> Result<()> {
    for key in keys::DAEMON {
        for value in [json!("a"), json!("b"), Value::Null] {
            write(pod, "own", annotation(key.name, value)).await?;
        }
    }
    write(lab.admin(), "own", annotation("example.com/note", "kept")).await?;
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "other", "uid": "1"});
    let others = [
        annotation("example.com/note", "changed"),
        annotation("example.com/note", Value::Null),
        json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}),
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
        json!({"metadata": {"ownerReferences": [owner]}}),
        json!({"spec": {"unschedulable": true}}),
        json!({"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}),
    ];
    let agents = keys::AGENT.iter().map(|key| annotation(key.name, "a"));
    for patch in agents.chain(others) {
        denied(write(pod, "own", patch).await, NOT_ITS_FIELD)?;
    }

    let unbound = lab.service_account("refit-system", "refit-daemon").await?;
    denied(
        write(&unbound, "own", annotation(keys::STATE, "Done")).await,
        NOT_ITS_NODE,
    )
}

async fn a_kubelet(lab: &Lab) -> Result<()> {
    let kubelet = lab.kubelet_identity("own").await?;
    let nodes = Api::<Node>::all(kubelet.client()?);
    let status = async |patch: Value| {
        anyhow::Ok(
            nodes
                .patch_status("own", &Default::default(), &Patch::Merge(patch))
                .await?,
        )
    };
    for key in keys::AGENT {
        denied(
            write(&kubelet, "own", annotation(key.name, "a")).await,
            THE_AGENTS,
        )?;
        write(lab.admin(), "own", annotation(key.name, "a")).await?;
        denied(
            write(&kubelet, "own", annotation(key.name, Value::Null)).await,
            THE_AGENTS,
        )?;
        denied(status(annotation(key.name, "b")).await, THE_AGENTS)?;
    }

    // Its ordinary work goes on, and a host daemon's with it.
    write(&kubelet, "own", annotation(keys::STATE, "Working")).await?;
    write(&kubelet, "own", json!({"metadata": {"labels": {"a": "b"}}})).await?;
    status(json!({"status": {"capacity": {"pods": "9"}}})).await?;

    let newcomer = Api::<Node>::all(lab.kubelet_identity("new").await?.client()?);
    let register = async |annotations: Value| {
        let node = json!({"metadata": {"name": "new", "annotations": annotations}});
        anyhow::Ok(
            newcomer
                .create(&Default::default(), &serde_json::from_value(node)?)
                .await?,
        )
    };
    denied(
        register(json!({keys::DESIRED_CONFIG: "a"})).await,
        THE_AGENTS,
    )?;
    register(Value::Null).await.map(drop)
}

async fn the_roles(lab: &Lab, pod: &Identity) -> Result<()> {
    let kubelet = lab.kubelet_identity("own").await?;
    let agent = lab.service_account("refit-system", "refit-agent").await?;
    for daemon in [pod, &kubelet] {
        lab.kubectl(&["get", "mcp", "worker"])
            .identity(daemon)
            .run()
            .await?;
        refused(lab.kubectl(&["get", "mc"]).identity(daemon), &["forbidden"]).await?;
    }
    let probe = [
        "--namespace=refit-probe",
        "create",
        "pods",
        "--subresource=portforward",
    ];
    for (who, right, expected) in [
        (&agent, &probe[..], "yes"),
        (&agent, &probe[1..], "no"),
        (&agent, &["get", "nodes", "--subresource=proxy"], "no"),
        (&kubelet, &probe, "no"),
        (pod, &probe, "no"),
    ] {
        let asked = lab.kubectl(&["auth", "can-i"]).args(right).identity(who);
        let answer = asked.output().await?.stdout;
        ensure!(answer.starts_with(expected), "{right:?}: {answer}");
    }
    for who in [pod, &agent] {
        refused(
            lab.kubectl(&["get", "secrets", "-A"]).identity(who),
            &["forbidden"],
        )
        .await?;
        refused(
            lab.kubectl(&["delete", "node", "own"]).identity(who),
            &["forbidden"],
        )
        .await?;
    }
    Ok(())
}
