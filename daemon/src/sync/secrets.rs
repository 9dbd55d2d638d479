//! Reading the copies of Secrets. Only a node's kubelet may, since all daemon pods share one account.
//!
//! The kubelet's credentials name files and plugins of the host. So a child
//! process enters the host's root to use them, and answers through a pipe.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use refit_proto::{api::names, config::Bytes, secret::COPY_KEY};
use tokio::{process::Command, time::timeout};

use crate::{disk::RealDisk, machine::credentials};

const TIMEOUT: Duration = Duration::from_secs(30);

/// By the name of the copy.
type Values = BTreeMap<String, Bytes>;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long)]
    host_root: PathBuf,
    copies: Vec<String>,
}

pub async fn fetch(host_root: &Path, copies: &[String]) -> Result<Values> {
    if copies.is_empty() {
        return Ok(Values::new());
    }
    let mut child = Command::new("/proc/self/exe");
    child
        .arg0("refitd")
        .args(["read-secrets", "--host-root"])
        .arg(host_root)
        .args(copies);
    let output = child
        .env_clear()
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let output = timeout(TIMEOUT, output)
        .await
        .context("the API server does not answer")?;
    let output = output.context("cannot start refitd")?;
    let error = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}",
        error.trim().trim_start_matches("error: ")
    );
    // The parser's message could quote a value.
    serde_json::from_slice(&output.stdout).map_err(|_| anyhow!("the values cannot be read"))
}

/// The child's side.
pub async fn print(args: Args) -> Result<()> {
    if args.host_root != Path::new("/") {
        let entered = std::os::unix::fs::chroot(&args.host_root);
        entered
            .and_then(|()| std::env::set_current_dir("/"))
            .context("cannot enter the host's root")?;
    }
    let kubelet = super::kubelet(&RealDisk::open(Path::new("/"))?)?;
    let client = credentials::kubelet_client(&kubelet).await?;
    let api = Api::<Secret>::namespaced(client, names::NAMESPACE);
    let mut values = Values::new();
    for name in args.copies {
        let copy = api.get(&name).await.map_err(credentials::redact)?;
        let value = copy.data.unwrap_or_default().remove(COPY_KEY);
        let value = value.with_context(|| format!("{name} is not one of the agent's copies"))?;
        values.insert(name, value.0.into());
    }
    Ok(std::io::stdout().write_all(&serde_json::to_vec(&values)?)?)
}
