//! `refit must-gather`, where no agent has ever run.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::Result;
use refit_tests::Lab;
use serde_json::json;

use crate::{patch, refused};

/// Everything that must stay out of a report holds the word HIDDEN.
const OBJECTS: &str = r#"
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata: {name: 50-secrets, labels: {machineconfiguration.openshift.io/role: worker}}
spec:
  config:
    ignition: {version: 3.4.0}
    storage: {files: [{path: /etc/token, contents: {source: "data:,HIDDEN"}}]}
    systemd: {units: [{name: a.service, contents: "[Service]\nEnvironment=A=HIDDEN"}]}
    passwd: {users: [{name: core, passwordHash: $6$HIDDEN}]}
---
apiVersion: v1
kind: Node
metadata:
  name: broken
  annotations:
    machineconfiguration.openshift.io/state: Degraded
    machineconfiguration.openshift.io/reason: a.service failed
---
{apiVersion: v1, kind: Secret, metadata: {name: key, namespace: default}, stringData: {a: HIDDEN}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: default}, data: {a: HIDDEN}}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPoolHistory
metadata: {name: worker}
spec:
  sources: MachineConfig/50-secrets HIDDEN
  changes:
    - {id: 1, time: "2027-01-01T00:00:00Z", source: MachineConfig/50-secrets, action: Edited, by: helm, before: HIDDEN, result: Completed}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: SourceRevision
metadata: {name: earlier}
spec: {source: MachineConfig/50-secrets, contents: {files: [{path: /etc/token, text: HIDDEN}]}}
---
{apiVersion: config.openshift.io/v1, kind: ClusterOperator, metadata: {name: other}, spec: {}}
"#;

/// Each file of a report, by its path in there.
pub fn read(root: &Path) -> Result<BTreeMap<String, String>> {
    let (mut files, mut pending) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                pending.push(entry?.path());
            }
        } else {
            let name = path.strip_prefix(root)?.display().to_string();
            files.insert(name, fs::read_to_string(&path)?);
        }
    }
    Ok(files)
}

#[tokio::test]
async fn follows_every_operator_and_keeps_secrets_out() -> Result<()> {
    let lab = &Lab::api().await?;
    lab.install().await?;
    lab.apply(OBJECTS).await?;
    let proxy = json!({"spec": {"proxy": {"httpProxy": "http://me:HIDDEN@proxy.example:3128"}}});
    patch(lab, "controllerconfig machine-config-controller", proxy)
        .run()
        .await?;
    let related = json!({"status": {"relatedObjects": [
        {"resource": "secrets", "namespace": "default", "name": "key"},
        {"resource": "configmaps", "namespace": "default", "name": "settings"},
        {"group": "machineconfiguration.openshift.io", "resource": "sourcerevisions"},
        {"group": "example.com", "resource": "gadgets"},
    ]}});
    patch(lab, "co other --subresource=status", related)
        .run()
        .await?;

    let gather = lab.refit(&["must-gather", "--dest-dir", "report"]);
    let printed = gather.clone().run().await?;
    let report = read(&lab.dir().join("report"))?;
    assert!(printed.starts_with(&report["summary.txt"]));
    for finding in [
        "ControllerConfig machine-config-controller has not been completed by an agent",
        "ClusterOperator machine-config: its operator has never reported",
        "Node broken: its update failed: a.service failed",
        "secrets/default/key: secrets are never collected",
        "gadgets: ",
    ] {
        assert!(printed.contains(finding), "{finding} in {printed}");
    }
    let config = "cluster/machineconfigs.machineconfiguration.openshift.io/50-secrets.yaml";
    assert!(report[config].contains("/etc/token"));
    let history =
        "cluster/machineconfigpoolhistories.machineconfiguration.openshift.io/worker.yaml";
    assert!(report[history].contains("by: helm"));
    assert!(report["cluster/nodes/broken.yaml"].contains("a.service failed"));
    assert!(report.contains_key("namespaces/default/configmaps/settings.yaml"));
    for (name, text) in &report {
        // The second is the first in base64, as a Secret holds it.
        assert!(
            !text.contains("HIDDEN") && !text.contains("SElEREVO"),
            "{name}: {text}"
        );
    }
    refused(gather, &["not empty"]).await
}
