//! The programs are static, so they must not load the host's name-service modules.

use anyhow::Result;
use refit_tests::{Lab, lab::binary};

/// With these rules, no name resolves for a program that heeds them.
const RULES: &str = "hosts: absent [UNAVAIL=return] files\n";

pub async fn names_resolve_whatever_modules_the_host_asks_for(lab: &Lab) -> Result<()> {
    let by_address = std::fs::read_to_string(lab.admin().kubeconfig())?;
    let mut by_name: serde_json::Value = serde_json::from_str(&by_address)?;
    by_name["clusters"][0]["cluster"]["server"] = "https://localhost:1".into();
    let script = r#"mount --bind "$1" /etc/nsswitch.conf && exec "$0" status"#;
    let status = lab.command("unshare").args(["--mount", "sh", "-c", script]);
    let status = status
        .arg(binary("refit"))
        .arg(lab.write("nsswitch.conf", RULES)?);
    let kubeconfig = lab.write("by-name.conf", by_name.to_string())?;
    let output = status.env("KUBECONFIG", kubeconfig).output().await?;
    assert!(output.stderr.contains("Connection refused"), "{output:?}");
    Ok(())
}
