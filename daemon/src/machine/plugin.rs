//! A kubeconfig's credential plugin. kube would run it three times for each
//! client, with no deadline, and hold up the guard's one thread meanwhile.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::AuthInfo;
use serde::Deserialize;
use serde_json::json;

use crate::sys::program;

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
struct ExecCredential {
    status: Credentials,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credentials {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

/// Replaces the user's plugin, if it has one, with what the plugin answers.
pub async fn run(user: &mut AuthInfo) -> Result<()> {
    let Some(plugin) = user.exec.take() else {
        return Ok(());
    };
    let name = plugin.command.context("its exec plugin has no command")?;
    let mut request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": false},
    });
    if let Some(cluster) = plugin.cluster {
        request["spec"]["cluster"] = serde_json::to_value(cluster)?;
    }
    let request = request.to_string();
    let arguments: Vec<_> = plugin.args.iter().flatten().map(String::as_str).collect();
    let given = plugin.env.iter().flatten();
    let given = given.filter_map(|pair| Some((&**pair.get("name")?, &**pair.get("value")?)));
    let variables: Vec<_> = given.chain([("KUBERNETES_EXEC_INFO", &*request)]).collect();
    let output = program::output(&name, &arguments, &variables, TIMEOUT).await?;
    // Neither error quotes the output, which may hold a credential.
    ensure!(
        output.status.success(),
        "the credential plugin {name} ended with {}",
        output.status
    );
    let answer = serde_json::from_slice(&output.stdout).ok();
    let ExecCredential { status } =
        answer.with_context(|| format!("the credential plugin {name} gave no ExecCredential"))?;
    let encoded = |pem: Option<String>| pem.map(|pem| BASE64_STANDARD.encode(pem));
    user.token = status.token.map(Into::into);
    if status.client_certificate_data.is_some() {
        user.client_certificate_data = encoded(status.client_certificate_data);
        user.client_key_data = encoded(status.client_key_data).map(Into::into);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_plugin_runs_once_for_a_client() {
        let runs = tempfile::NamedTempFile::new().unwrap();
        let script = r#"echo "$WHO" >>"$0"; echo '{"status": {"token": "t"}}'"#;
        let plugin = json!({
            "command": "/bin/sh",
            "args": ["-c", script, runs.path()],
            "env": [{"name": "WHO", "value": "kubelet"}],
        });
        let mut config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        config.auth_info = serde_json::from_value(json!({"exec": plugin})).unwrap();
        run(&mut config.auth_info).await.unwrap();
        assert!(config.auth_info.token.is_some());
        kube::Client::try_from(config).unwrap();
        assert_eq!(std::fs::read_to_string(runs.path()).unwrap(), "kubelet\n");
    }
}
